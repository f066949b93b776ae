// Threads make calls under a stream of signals, and check their own results.
// With a number they make that many rounds, and without one they go on until a file `stop` appears.
// A child that ends meanwhile, whose signal is ignored, must not interrupt a wait.
// build: gcc -O2 -g -pthread -o storm storm.c
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

enum { THREADS = 3 };
static atomic_long signals, wrong, interrupted;
static atomic_int stopped;
static long rounds;

KEEP long fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
KEEP long step(long n) { return fib(6) + n; }
KEEP void count(void) { signals++; }
KEEP void on_alarm(int number) { count(), wrong += number != SIGALRM; }

KEEP void *worker(void *mask) {
    pthread_sigmask(SIG_UNBLOCK, mask, NULL);
    for (long round = 0; rounds ? round < rounds : !stopped; round++) wrong += step(round) != round + 8;
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    sigset_t alarm, child;
    rounds = argc > 1 ? atol(argv[1]) : 0;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), sigprocmask(SIG_BLOCK, &alarm, NULL);
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    // Only this thread takes SIGCHLD: were it woken for one that another thread took, no tracer could tell.
    sigemptyset(&child), sigaddset(&child, SIGCHLD), sigprocmask(SIG_BLOCK, &child, NULL);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, worker, &alarm);
    sigprocmask(SIG_UNBLOCK, &child, NULL);
    fclose(fopen("ready", "w"));
    int poller = epoll_create1(0);
    do {
        if (!fork()) _exit(usleep(5000));
        interrupted += epoll_wait(poller, &(struct epoll_event){0}, 1, 20) != 0;
        wait(NULL);
    } while (!rounds && access("stop", F_OK));
    stopped = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%ld wrong\n", wrong);
    if (interrupted) printf("interrupted waits: %ld\n", interrupted);
    fprintf(stderr, "%ld\n", signals);
    return 0;
}
