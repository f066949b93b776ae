// Four threads allocate 20,000 blocks of 40 bytes each and free one another's, while a signal handler maps pages.
// build: gcc -O2 -g -pthread -o exchanges exchanges.c
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { THREADS = 4, ROUNDS = 20000, SLOTS = 30000 };
static void *_Atomic slots[SLOTS];

static void on_tick(int signal) {
    (void)signal;
    void *volatile page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(page, 4096);
    page = NULL;
}

__attribute__((noipa)) void *takes(void *_Atomic *slot) { return atomic_exchange(slot, malloc(40)); }

static void *exchanges(void *number) {
    unsigned seed = (unsigned long)number;
    for (int i = 0; i < ROUNDS; i++) free(takes(&slots[rand_r(&seed) % SLOTS]));
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    signal(SIGPROF, on_tick);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, exchanges, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < SLOTS; i++) free(slots[i]);
    return 0;
}
