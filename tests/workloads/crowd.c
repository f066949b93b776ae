// Many threads, all alive at once, that compute, call and allocate in step.
// The arguments are the number of threads (default 2000) and of rounds (default 5).
// Each round calls step() and malloc() 10 times in each thread.
// build: gcc -O2 -g -pthread -o crowd crowd.c
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_barrier_t together;
static int rounds;

__attribute__((noipa)) static unsigned long step(unsigned long x) {
    void *volatile block = malloc(100);
    free(block);
    for (int i = 0; i < 5000; i++) x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9UL + 1;
    return x;
}

__attribute__((noipa)) static void *work(void *seed) {
    unsigned long x = (unsigned long)seed;
    for (int round = 0; round < rounds; round++) {
        pthread_barrier_wait(&together);
        for (int i = 0; i < 10; i++) x = step(x);
    }
    return (void *)x;
}

int main(int argc, char **argv) {
    long count = argc > 1 ? atol(argv[1]) : 2000;
    rounds = argc > 2 ? atoi(argv[2]) : 5;
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&together, NULL, count);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, work, (void *)i)) return 1;
    unsigned long sum = 0;
    for (long i = 0; i < count; i++) {
        void *result;
        pthread_join(threads[i], &result);
        sum += (unsigned long)result;
    }
    printf("%lu\n", sum);
    return 0;
}
