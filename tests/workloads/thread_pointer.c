// On aarch64: a second thread calls `leaf` 200 times. With an argument, it has another thread pointer for half of those.
// build: gcc -O1 -g -pthread -o thread_pointer thread_pointer.c
#include <pthread.h>
#include <stdio.h>

static int calls;
__attribute__((noipa)) void leaf(void) { calls++; }

static void *work(void *change) {
    static char other[256];
    void *own = __builtin_thread_pointer();
    for (int call = 0; call < 100; call++) leaf();
    __asm__ volatile("msr tpidr_el0, %0" ::"r"(change ? other : own) : "memory");
    for (int call = 0; call < 100; call++) leaf();
    __asm__ volatile("msr tpidr_el0, %0" ::"r"(own) : "memory");
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, argv[1]);
    pthread_join(thread, NULL);
    printf("%d\n", calls);
}
