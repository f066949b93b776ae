// On aarch64: fills every register, calls `leaf` 30,000 times in each of two threads under a stream of signals, and
// counts the registers that have changed. A compiler that sees `leaf` may assume that none does.
// With SVE it does the same for a scalable vector and a predicate, which any system call would clear.
// build: gcc -O1 -g -pthread -march=armv8-a+sve -fno-tree-vectorize -o registers registers.c
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/time.h>

#define GENERAL "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
#define FUNCTION(name, body) ".globl " name "\n.type " name ", %function\n" name ":\n" body ".size " name ", . - " name "\n"
enum { FLAGS = 30, VECTORS = 32, WORDS = VECTORS + 64 };

/* Loads the registers from `words`, calls, and stores them again. */
void exchange(unsigned long *words);
long scalable_lanes_kept(void);
__asm__(".text\n" FUNCTION("leaf", "ret\n") FUNCTION("scalable_leaf", "ret\n") FUNCTION("exchange",
    "sub sp, sp, 512\n stp x0, x30, [sp]\n"
    ".irp n, 19,20,21,22,23,24,25,26,27,28,29\n str x\\n, [sp, 8 * \\n]\n .endr\n"
    ".irp n, 8,9,10,11,12,13,14,15\n str d\\n, [sp, 8 * \\n]\n .endr\n"
    "mov x30, x0\n ldr x0, [x30, 240]\n msr nzcv, x0\n"
    ".irp n, " GENERAL ",30,31\n ldr q\\n, [x30, 256 + 16 * \\n]\n .endr\n"
    ".irp n, " GENERAL "\n ldr x\\n, [x30, 8 * \\n]\n .endr\n"
    "bl leaf\n ldr x30, [sp]\n"
    ".irp n, " GENERAL "\n str x\\n, [x30, 8 * \\n]\n .endr\n"
    ".irp n, " GENERAL ",30,31\n str q\\n, [x30, 256 + 16 * \\n]\n .endr\n"
    "mrs x0, nzcv\n str x0, [x30, 240]\n"
    ".irp n, 19,20,21,22,23,24,25,26,27,28,29\n ldr x\\n, [sp, 8 * \\n]\n .endr\n"
    ".irp n, 8,9,10,11,12,13,14,15\n ldr d\\n, [sp, 8 * \\n]\n .endr\n"
    "ldr x30, [sp, 8]\n add sp, sp, 512\n ret\n") FUNCTION("scalable_lanes_kept",
    "str x30, [sp, -16]!\n ptrue p1.b\n dup z1.b, 7\n bl scalable_leaf\n"
    "cmpeq p2.b, p1/z, z1.b, 7\n cntp x0, p1, p2.b\n cntb x1\n cmp x0, x1\n cset x0, eq\n ldr x30, [sp], 16\n ret\n"));

__attribute__((noipa)) static void tick(int signal) {}

static void *run(void *unused) {
    long wrong = 0;
    for (unsigned long round = 0; round < 30000; round++) {
        unsigned long before[WORDS], after[WORDS];
        for (int i = 0; i < WORDS; i++) before[i] = after[i] = (round + 1) * 0x9e3779b97f4a7c15 + i;
        before[FLAGS] = after[FLAGS] = round % 16 << 28;
        exchange(after);
        for (int i = 0; i < WORDS; i++) wrong += before[i] != after[i];
        wrong += getauxval(AT_HWCAP) & HWCAP_SVE && !scalable_lanes_kept();
    }
    return (void *)wrong;
}

int main(void) {
    pthread_t thread;
    void *wrong;
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    pthread_create(&thread, NULL, run, NULL);
    long own = (long)run(NULL);
    pthread_join(thread, &wrong);
    printf("%ld wrong\n", own + (long)wrong);
    return 0;
}
