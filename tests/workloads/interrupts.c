// Says that it is ready, works until SIGINT or SIGTERM has come and a little longer, and prints how many came.
// build: gcc -O2 -g -o interrupts interrupts.c
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t signals;

static void count(int signal) { signals += signal != 0; }

__attribute__((noipa)) static void work(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(void) {
    signal(SIGINT, count);
    signal(SIGTERM, count);
    work();
    printf("ready %d\n", getpid());
    fflush(stdout);
    for (int round = 0; round < 500 && !signals; round++) work();
    work();
    printf("signals %d\n", signals);
    return 7;
}
