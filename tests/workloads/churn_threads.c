// Three threads that allocate and free blocks of seeded sizes, from several functions and with pauses between.
// build: gcc -O0 -g -pthread -o churn_threads churn_threads.c
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *small(unsigned *seed) { return malloc(1 + rand_r(seed) % 1000); }
static void *large(unsigned *seed) { return malloc(1 + rand_r(seed) % 100000); }
static void *nested(unsigned *seed, int depth) { return depth ? nested(seed, depth - 1) : small(seed); }

static void *churn(void *number) {
    unsigned seed = (unsigned long)number;
    void *blocks[8] = {0};
    for (int round = 0; round < 40; round++) {
        void **slot = &blocks[rand_r(&seed) % 8];
        free(*slot);
        *slot = round % 3 ? nested(&seed, round % 4) : large(&seed);
        usleep(500);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    for (long i = 0; i < 2; i++) pthread_create(&threads[i], NULL, churn, (void *)(i + 1));
    churn((void *)3);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
