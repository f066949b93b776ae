// Each argument names one way of leaving a function or a stack, with a known nesting of calls.
// build: gcc -O2 -g -o nesting nesting.c
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#define KEEP __attribute__((noipa, aligned(16)))
/* Keeps the call before it from becoming a tail call. */
#define STAY __asm__ volatile("")

static volatile int sink;
KEEP void leaf(void) { sink++; }
KEEP void after(void) { sink--; }

KEEP void ping(int n);
KEEP void pong(int n) { n ? ping(n - 1) : leaf(); }
KEEP void ping(int n) { pong(n); }
KEEP void nap(void) { usleep(30000); }
KEEP void tail(void) { ping(2), nap(), after(); STAY; }

/* The library calls it from several depths, and never sees it return. */
KEEP int compare(const void *one, const void *other) { return strcoll(one, other); }
KEEP void callback(void) { qsort((char[][2]){"a", "b", "c", "d"}, 4, 2, compare), after(); STAY; }

static sigjmp_buf back;
KEEP void thrower(int depth) {
    depth ? thrower(depth - 1) : siglongjmp(back, 1);
    sink++;
}
KEEP void jump(void) {
    if (!sigsetjmp(back, 0)) thrower(1);
    after();
    STAY;
}

/* Its alternate stack lies above the frames that the signal interrupts. */
KEEP void handler(int number) { leaf(), sink += number; }
KEEP void raiser(void) { raise(SIGUSR1), after(); STAY; }
KEEP void alternate(void) {
    char stack[64 << 10];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raiser();
    STAY;
}

/* Its coroutine's stack is an array in its own frame. */
static ucontext_t outside, inside;
KEEP void body(void) { swapcontext(&inside, &outside), leaf(); STAY; }
KEEP void context(void) {
    char stack[16 << 10];
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    makecontext(&inside, body, 0);
    swapcontext(&outside, &inside), after(), swapcontext(&outside, &inside), after();
    STAY;
}

/* A switch in assembly that has no size, type or unwind entry, between two small stacks side by side. */
void transfer(void **from, void *to);
#ifdef __aarch64__
__asm__(".text\n.p2align 4\n.globl transfer\ntransfer: stp x19, x20, [sp, -32]!; stp x30, x29, [sp, 16]; mov x2, sp; str x2, [x0]\n"
        "mov sp, x1; ldp x30, x29, [sp, 16]; ldp x19, x20, [sp], 32; ret\n.p2align 4");
#else
__asm__(".text\n.p2align 4\n.globl transfer\ntransfer: push %rbp; push %rbx; mov %rsp, (%rdi); mov %rsi, %rsp; pop %rbx; pop %rbp; ret\n.p2align 4");
#endif
static void *saved[3], *stacks[2][1024] __attribute__((aligned(16)));
KEEP void first(void) { transfer(&saved[0], saved[1]), leaf(), transfer(&saved[0], saved[2]), abort(); }
KEEP void second(void) { transfer(&saved[1], saved[0]), abort(); }
KEEP void fibers(void) {
    stacks[0][1020] = first, saved[0] = &stacks[0][1018];
    stacks[1][1020] = second, saved[1] = &stacks[1][1018];
    transfer(&saved[2], saved[0]), after();
    STAY;
}

KEEP void forks(void) {
    fork() ? (void)wait(NULL) : leaf();
    STAY;
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } ways[] = {
        {"tail", tail}, {"callback", callback}, {"jump", jump}, {"alternate", alternate}, {"context", context},
        {"fibers", fibers}, {"forks", forks},
    };
    for (int way = 0; way < 7; way++)
        if (argc > 1 && !strcmp(argv[1], ways[way].name)) ways[way].run();
    return 0;
}
