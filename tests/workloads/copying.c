// Spends about as long in the kernel, which clears a buffer for it, as in computing(), in a thread that ends first and
// then in its first thread. Prints the share of its CPU time that the clearing took.
// build: gcc -O2 -g -pthread -o copying copying.c
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

static char buffer[1 << 20];
static double clearing;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

KEEP void computing(double until) {
    while (cpu_seconds() < until)
        for (volatile int i = 0; i < 300000; i++) {}
}

KEEP void *work(void *unused) {
    int zero = open("/dev/zero", O_RDONLY);
    for (int round = 0; round < 20; round++) {
        double start = cpu_seconds(), end;
        while ((end = cpu_seconds()) < start + 0.0173 && read(zero, buffer, sizeof buffer) > 0) {}
        clearing += end - start;
        computing(end + 0.0131);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0) || work(0)) return 1;
    printf("%f\n", clearing / cpu_seconds());
}
