// Spends its time in main > sorting > qsort, in a thread's worker, and in the handler of a signal under raising.
// build: musl-gcc -O2 -g -o on_musl on_musl.c
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#define KEEP __attribute__((noipa))

static volatile unsigned long sink;

KEEP void spin(long rounds) {
    while (rounds--) sink = sink * 31 + 1;
}

KEEP int compare(const void *a, const void *b) { return spin(1), *(const int *)a - *(const int *)b; }

KEEP void sorting(void) {
    static int numbers[100000];
    for (int i = 0; i < 100000; i++) numbers[i] = rand();
    qsort(numbers, 100000, sizeof *numbers, compare);
    sink++;
}

KEEP void *worker(void *unused) { return spin(60000000), unused; }

KEEP void handler(int signal) { spin(60000000), sink += signal; }

KEEP void raising(void) { raise(SIGUSR1), sink++; }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    signal(SIGUSR1, handler);
    raising();
    sorting();
}
