// what: no unwind tables and no frame pointers, with a computed goto, a realigned stack and a main that never returns
// build: gcc -O2 -fomit-frame-pointer -fno-asynchronous-unwind-tables -o $OUT $SRC
// chain: main > interpret > aligned > hot
// calls: hot 500
// status: 3
#include <stdio.h>
#include <stdlib.h>
#define KEEP __attribute__((noipa))

typedef unsigned long word;

KEEP word hot(word x) {
    for (int i = 0; i < 350000; i++) x = (x ^ (x >> 29)) * 0x9e3779b97f4a7c15UL + i;
    return x;
}

KEEP word aligned(word x) {
    volatile word line[8] __attribute__((aligned(64))) = {x};
    return hot(x) + line[0];
}

KEEP word interpret(word x) {
    static void *const steps[] = {&&work, &&add, &&count};
    int round = 0;
work:
    x = aligned(x);
    goto *steps[1 + x % 2];
add:
    x += 3;
count:
    if (++round < 500) goto *steps[0];
    return x;
}

int main(void) {
    printf("%lx\n", interpret(1));
    exit(3);
}
