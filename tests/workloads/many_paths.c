// Calls 1,024 functions along random paths, some far likelier than others, so that most samples have a stack of
// their own. The argument is its CPU time in milliseconds.
// build: gcc -O1 -g -fno-optimize-sibling-calls -o many_paths many_paths.c
#include <stdlib.h>
#include <time.h>

#define TIMES8(f, n) f(n##0) f(n##1) f(n##2) f(n##3) f(n##4) f(n##5) f(n##6) f(n##7)
#define TIMES64(f, n) TIMES8(f, n##0) TIMES8(f, n##1) TIMES8(f, n##2) TIMES8(f, n##3) \
                      TIMES8(f, n##4) TIMES8(f, n##5) TIMES8(f, n##6) TIMES8(f, n##7)
#define TIMES512(f, n) TIMES64(f, n##0) TIMES64(f, n##1) TIMES64(f, n##2) TIMES64(f, n##3) \
                       TIMES64(f, n##4) TIMES64(f, n##5) TIMES64(f, n##6) TIMES64(f, n##7)
#define EACH(f) TIMES512(f, 00) TIMES512(f, 01)

extern void (*const steps[1024])(int);
static unsigned long state = 1;

// Seven times in eight a function calls its first callee, and each further one is an eighth as likely.
__attribute__((noinline)) static unsigned callee_of(unsigned caller) {
    state = state * 6364136223846793005ul + 1442695040888963407ul;
    return (caller * 37 + 1 + __builtin_clzl(state | 1) / 3 * 101) % 1024;
}

#define DEFINE(n) \
    static void step_##n(int depth) { \
        for (volatile int i = 0; i < 20; i++) {} \
        if (depth > 0) steps[callee_of(n)](depth - 1); \
    }
#define NAME(n) step_##n,
EACH(DEFINE)
void (*const steps[1024])(int) = {EACH(NAME)};

int main(int argc, char **argv) {
    for (long end = (argc > 1 ? atol(argv[1]) : 1000) * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (int i = 0; i < 1000; i++) steps[0](60);
}
