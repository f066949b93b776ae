// The first thread naps beside two that spin on its processor, and which it may not preempt when it wakes. It prints
// the nanoseconds for which the scheduler says that it was queued.
// build: gcc -O2 -g -pthread -o woken woken.c
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static void *spin(void *unused) {
    pthread_setname_np(pthread_self(), "spinner");
    for (;;) {}
    return unused;
}

__attribute__((noipa)) int napping(void) { return usleep(2000) + 1; }

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    for (int i = 0; i < 2; i++) pthread_create(&(pthread_t){0}, NULL, spin, NULL);
    for (int i = 0; i < 150; i++) napping();
    unsigned long long queued;
    if (fscanf(fopen("/proc/thread-self/schedstat", "r"), "%*u %llu", &queued) != 1) return 1;
    printf("%llu\n", queued);
    return 0;
}
