// One thread computes in busy() while many others sleep in doze() until it is done.
// The arguments are the number of sleepers (default 100) and the rounds of work (default 1000).
// build: gcc -O2 -g -pthread -o sleepers sleepers.c
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_barrier_t done;

__attribute__((noipa)) static void *doze(void *result) {
    pthread_barrier_wait(&done);
    return result;
}

__attribute__((noipa)) static unsigned long busy(long rounds) {
    unsigned long x = 1;
    for (long i = 0; i < rounds * 1000000; i++) x = (x ^ x >> 7) * 6364136223846793005UL + 1;
    return x;
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 100;
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&done, NULL, count + 1);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, doze, NULL)) return 1;
    printf("%lu\n", busy(argc > 2 ? atol(argv[2]) : 1000));
    pthread_barrier_wait(&done);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    return 0;
}
