// One loop, which the compiler vectorises in wide() and not in narrow(). Each gets about half of the time.
// build: gcc -O3 -g -o vectors vectors.c
#include <stdio.h>

float values[1024];

static inline void scale(void) {
    for (int i = 0; i < 1024; i++) values[i] = values[i] * 0.25f + 1;
}

__attribute__((noipa)) void wide(void) { scale(); }

__attribute__((noipa, optimize("no-tree-vectorize"))) void narrow(void) {
    for (int i = 0; i < 1024; i++) values[i] = values[i] * 0.25f + 1;
}

__attribute__((noipa)) void unused(void) { puts("never"); }

int main(void) {
    for (int round = 0; round < 400000; round++) {
        narrow();
        for (int again = 0; again < 4; again++) wide();
    }
    printf("%.2f\n", values[0]);
}
