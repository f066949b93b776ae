// The time goes to spin(), assembly with no unwind information that uses the frame pointer for its count.
// build: gcc -O2 -g -o handwritten handwritten.c
#include <stdio.h>

long spin(long rounds);
#ifdef __aarch64__
__asm__(".text\n.globl spin\n.type spin, %function\n"
        "spin: stp x29, x30, [sp, -48]!\n mov x29, x0\n mov x30, 0\n"
        "1: madd x30, x30, x30, x29\n subs x29, x29, 1\n b.ne 1b\n"
        " mov x0, x30\n ldp x29, x30, [sp], 48\n ret\n"
        ".size spin, . - spin\n");
#else
__asm__(".text\n.globl spin\n.type spin, @function\n"
        "spin: push %rbp\n push %rbx\n sub $40, %rsp\n mov %rdi, %rbp\n xor %ebx, %ebx\n"
        "1: add %rbp, %rbx\n imul %rbx, %rbx\n dec %rbp\n jnz 1b\n"
        " mov %rbx, %rax\n add $40, %rsp\n pop %rbx\n pop %rbp\n ret\n"
        ".size spin, . - spin\n");
#endif

__attribute__((noipa)) static long caller(long rounds) { return spin(rounds) + 1; }

int main(void) {
    printf("%ld\n", caller(300000000));
    return 0;
}
