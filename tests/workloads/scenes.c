// A short chain of calls, and after it what the argument's first letter chooses.
// build: gcc -O0 -g -pg -pthread -o scenes scenes.c
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int inner(int x)
{
    return getppid() > 0 ? x : 0;
}

int middle(int x) { return inner(x + 1) + inner(0) * 0 + 1; }
int outer(int x) { return middle(x + 1) - 1; }
void nap(void) { usleep(300000); }
void last(void) {}
__attribute__((no_instrument_function)) void unseen(void) { middle(3); }

void *worker(void *unused) {
    outer(1);
    return NULL;
}

void family(void) {
    pthread_t thread;
    if (!fork()) {
        middle(5);
        return;
    }
    wait(NULL);
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
}

void flags(void) {
    open("/absent", O_RDONLY);
    open("/absent/too", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    munmap(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    access("/", R_OK | X_OK);
    lseek(-1, 0, SEEK_END);
    socket(AF_UNIX, SOCK_DGRAM, -1);
    raise(SIGWINCH);
}

int
main(int argc, char **argv)
{
    atexit(last);
    outer(0);
    unseen();
    switch (argc > 1 ? argv[1][0] : 0) {
    case 'f': family(); break;
    case 'o': flags(); break;
    case 'n': nap(); break;
    case 's': raise(SIGUSR1), outer(2), raise(SIGUSR2); break;
    case 'w': while (access("stop", F_OK)) usleep(10000);
    }
    middle(7);
    return 0;
}
