// Watches the clock until it has had half a second to itself, and prints how long a second of that took.
// Unlike the time of a computation, this does not depend on how fast the processor happens to be.
// The argument is the number of bytes of stack to do it under.
// build: gcc -O2 -g -o gaps gaps.c
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Two readings further apart than this many nanoseconds had an interruption between them.
enum { GAP = 1000 };

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noipa)) static double watch(long wanted) {
    long began = now(), last = began, had = 0;
    while (had < wanted) {
        long step = now() - last;
        last += step;
        had += step < GAP ? step : 0;
    }
    return (double)(last - began) / had;
}

int main(int argc, char **argv) {
    long depth = argc > 1 ? atol(argv[1]) : 0;
    volatile char *stack = alloca(depth + 1);
    for (long at = 0; at <= depth; at += 1000) stack[at] = 0;
    // The recorder's start, and its first holds, are not what is measured.
    watch(200000000);
    printf("%f\n", watch(500000000));
    return stack[0];
}
