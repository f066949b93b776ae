// Three rounds of 100 ms in working() and 300 ms asleep in napping().
// It prints when each nap began and ended, in nanoseconds of CLOCK_MONOTONIC.
// build: gcc -O2 -g -o timed_naps timed_naps.c
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

KEEP int working(void) {
    for (long end = now() + 100000000; now() < end;) {}
    return 0;
}

KEEP int napping(void) { return usleep(300000) + 1; }

int main(void) {
    for (int round = 0; round < 3; round++) {
        working();
        long began = now();
        napping();
        printf("%ld %ld\n", began, now());
    }
    return working();
}
