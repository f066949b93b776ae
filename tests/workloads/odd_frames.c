// Frames that unwind information alone does not get past. The time goes to pusher(), whose inline assembly moves the
// stack pointer without saying so. With an argument it waits in serve() instead, which needs its frame pointer.
// build: gcc -O2 -g -fno-omit-frame-pointer -o odd_frames odd_frames.c
#include <sys/epoll.h>
#define KEEP __attribute__((noipa))

KEEP __attribute__((optimize("omit-frame-pointer"))) long pusher(long rounds) {
    __asm__ volatile("push $1\n push $2\n 1: dec %0\n jnz 1b\n add $16, %%rsp" : "+r"(rounds));
    return rounds;
}

KEEP int serve(void) {
    struct epoll_event event;
    return epoll_wait(epoll_create1(0), &event, 1, 100000);
}

int main(int argc, char **argv) { return (argc > 1 ? serve() : pusher(600000000)) != 0; }
