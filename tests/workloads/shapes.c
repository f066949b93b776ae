// Runs the functions of the patcher's shapes.s 1,000 times each, with landing pads enforced where the processor can.
// build: gcc -O1 -g -o shapes shapes.c shapes.s
#include <stdio.h>
#include <sys/mman.h>

#define SHAPES(each) \
    each(lone_return) each(padded) each(signed_calls) each(signed_loop) each(page_first) each(table_inside) \
    each(literal_first) each(vector_literal_first) each(branch_first) each(counts) each(switches) \
    each(through_pointers) each(mended)
#define DECLARE(name) long name(long);
#define RUN(name) sum = sum * 31 + name(i);

SHAPES(DECLARE)
extern char shapes_start[], shapes_end[];

int main(void) {
    unsigned long sum = 0;
    mprotect(shapes_start, shapes_end - shapes_start, PROT_READ | PROT_EXEC | PROT_BTI);
    for (long i = 0; i < 1000; i++) { SHAPES(RUN) }
    printf("%lx\n", sum);
    return 0;
}
