// Reads the clock for two seconds under the given kilobytes of stack, and prints the part of that time in which it did
// not run. Unlike the time of a computation, that does not depend on the processor's speed.
// A second argument is the number of threads that sleep meanwhile.
// build: gcc -O2 -g -pthread -o stolen stolen.c
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

KEEP double watch(void) {
    long last = now(), end = last + 2000000000L, gaps = 0;
    for (long next; last < end; last = next)
        if ((next = now()) - last > 1500) gaps += next - last;
    return gaps / 2e9;
}

KEEP double dive(int kilobytes) {
    volatile char frame[1000] = {0};
    return (kilobytes ? dive(kilobytes - 1) : watch()) + frame[0];
}

KEEP void *doze(void *unused) { return pause(), unused; }

int main(int argc, char **argv) {
    pthread_t thread;
    for (int sleepers = argc > 2 ? atoi(argv[2]) : 0; sleepers; sleepers--) pthread_create(&thread, NULL, doze, NULL);
    return printf("%.5f\n", dive(argc > 1 ? atoi(argv[1]) : 0)) < 0;
}
