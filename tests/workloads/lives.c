// Each argument names one way for threads and processes to begin or end. Each calls `mark` a known number of times.
// build: gcc -O2 -g -pthread -o lives lives.c
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#define IS(name) !strcmp(argv[1], name)

__attribute__((noipa)) int mark(void *unused) { return 3; }

static void *sleeper(void *unused) {
    for (;;) usleep(100);
}
static void *replacer(void *unused) { return execl("/proc/self/exe", "lives", "replaced", NULL), NULL; }
static void *survivor(void *unused) { return usleep(50000), printf("%d\n", mark(NULL)), NULL; }
static void *member(void *barrier) { return mark(NULL), pthread_barrier_wait(barrier), NULL; }

static void start(void *(*run)(void *), void *argument) { pthread_create(&(pthread_t){0}, NULL, run, argument); }

static void report(pid_t child, int flags) {
    int status = -1;
    waitpid(child, &status, flags);
    printf("%x\n", status);
}

int main(int argc, char **argv) {
    static pthread_barrier_t barrier;
    if (IS("replaced")) return mark(NULL);
    if (IS("exec-in-thread")) start(sleeper, NULL), start(replacer, NULL), sleeper(NULL);
    if (IS("first-thread-exits")) start(survivor, NULL), pthread_exit(NULL);
    if (IS("shared-memory-child")) report(clone(mark, malloc(1 << 16) + (1 << 16), CLONE_VM | SIGCHLD, NULL), 0);
    if (IS("job-control")) {
        pid_t child = fork();
        if (!child) raise(SIGSTOP), _exit(mark(NULL));
        report(child, WUNTRACED), usleep(20000), report(child, WNOHANG), kill(child, SIGCONT), report(child, 0);
    }
    if (IS("crowd")) {
        pthread_barrier_init(&barrier, NULL, 301);
        for (int i = 0; i < 300; i++) start(member, &barrier);
        pthread_barrier_wait(&barrier);
    }
    if (IS("killed-children")) {
        for (int i = 0; i < 100; i++) {
            pid_t child = fork();
            if (!child && i % 2) execl("/proc/self/exe", "lives", "sleep", NULL);
            while (!child) start(sleeper, NULL);
            usleep(100 * i), kill(child, SIGKILL), report(child, 0);
        }
        mark(NULL);
    }
    if (IS("sleep")) sleeper(NULL);
    if (IS("orphan")) {
        if (mark(NULL) && !fork()) usleep(300000), puts("the child lives on");
    }
    return 0;
}
