// Asks for a known number of bytes in each way that C has. Each function is named for what it does.
// With an argument it instead allocates and frees in several threads until its input ends.
// build: gcc -O2 -g -fno-builtin -pthread -o allocators allocators.c
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define SITE __attribute__((noipa)) void
/* Any processor's pages divide this one. */
enum { PAGE = 65536, MEGABYTE = 1 << 20, HANDED = 3000, THREADS = 4 };
void *volatile sink;
volatile size_t too_much = SIZE_MAX / 2;

static void *map(size_t size, int access) { return mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

SITE keeps_malloc(void) { sink = malloc(1000); }

// So large that malloc maps it, which must not count again.
SITE frees_huge(void) { free(sink = malloc(50 * MEGABYTE)); sink = NULL; }

SITE keeps_calloc(void) {
    for (int i = 0; i < 10; i++) sink = calloc(30, 100);
}

SITE grows(void) {
    void *block = NULL;
    for (int size = 1000; size <= 4000; size += 1000) block = realloc(block, size);
    sink = reallocarray(block, 5, 1000);
}

SITE aligns(void) {
    void *block;
    if (posix_memalign(&block, 256, 700) == 0) free(block);
    free(sink = aligned_alloc(64, 640));
    sink = memalign(128, 60);
}

SITE fails(void) {
    void *block;
    sink = malloc(too_much);
    sink = calloc(too_much, 4);
    if (posix_memalign(&block, 3, 100) == 0) abort();
    sink = map(too_much, PROT_READ);
}

SITE maps(void) {
    char *pages = map(10 * PAGE, PROT_READ | PROT_WRITE);
    munmap(pages + 2 * PAGE, 3 * PAGE);
    sink = mremap(map(PAGE, PROT_READ), PAGE, 2 * PAGE, MREMAP_MAYMOVE);
    sink = map(100 * MEGABYTE, PROT_NONE);
    sink = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0);
}

// An allocator of the program's own, which takes its memory from malloc.
struct pool { char *next; };

__attribute__((noipa)) void *pool_take(struct pool *pool, size_t size) {
    if (!pool->next) pool->next = malloc(MEGABYTE);
    return (pool->next += size) - size;
}

SITE pool_give(struct pool *pool, void *block) { sink = pool; sink = block; }

SITE uses_pool(void) {
    static struct pool pool;
    for (int i = 0; i < 10; i++) {
        void *block = pool_take(&pool, 500);
        if (i % 2) pool_give(&pool, block);
    }
}

SITE descends(int levels) {
    volatile char frame[200] = {0};
    if (levels > 0) descends(levels - 1); else sink = malloc(777);
    frame[1] = frame[0];
}

// The page above its stack cannot be read.
SITE in_coroutine(void) { sink = malloc(333); }

SITE switches(void) {
    static ucontext_t caller, coroutine;
    char *stack = map(17 * PAGE, PROT_NONE);
    mprotect(stack, 16 * PAGE, PROT_READ | PROT_WRITE);
    for (int i = 0; i < 10; i++) {
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 16 * PAGE};
        coroutine.uc_link = &caller;
        makecontext(&coroutine, in_coroutine, 0);
        swapcontext(&caller, &coroutine);
    }
}

static int channel[2];

static void *frees_handed(void *unused) {
    for (void *block; read(channel[0], &block, sizeof block) > 0;) free(block);
    return unused;
}

SITE hands_over(void) {
    for (int i = 0; i < HANDED; i++) {
        void *block = malloc(100);
        if (write(channel[1], &block, sizeof block) < 0) abort();
    }
}

SITE in_child(void) { sink = malloc(4444); }

static atomic_int done;

static void *churns(void *unused) {
    while (!done) {
        void *block;
        if (posix_memalign(&block, 64, 3000) == 0) free(realloc(block, 5000));
    }
    return unused;
}

int main(int count, char **arguments) {
    pthread_t threads[THREADS];
    if (count > 1) {
        puts("started");
        fflush(stdout);
        do {
            done = 0;
            for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, churns, NULL);
            count = getchar();
            done = 1;
            for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        } while (count != EOF);
        return puts("ended") < 0;
    }
    keeps_malloc(), frees_huge(), keeps_calloc(), grows(), aligns(), fails(), maps(), uses_pool();
    descends(3000), switches();
    if (pipe(channel) < 0) abort();
    pthread_create(threads, NULL, frees_handed, NULL);
    hands_over();
    close(channel[1]);
    pthread_join(threads[0], NULL);
    if (fork() == 0) in_child(), _exit(0);
    wait(NULL);
    return puts("ended") < 0;
}
