// Each argument names one way in which a program closes itself off, or is hard to borrow a thread from.
// Each but the last calls `mark` three times, and prints what it finds.
// build: gcc -O2 -g -pthread -o guarded guarded.c
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))
#define IS(name) !strcmp(argv[1], name)
#define KILL(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)

static volatile int confined, finished;

KEEP void *mark(void *unused) { return free(strdup("mark")), unused; }
KEEP int step(const char *text) { return text[0]; }

static void *busy(void *unused) {
    while (!confined) step("before");
    for (int i = 0; i < 200000; i++) step("after");
    mark(NULL);
    for (finished = 1;;) pause();
}

static void confine(struct sock_filter *filter, int length, int flags) {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){length, filter})) exit(9);
}

static void in_thread_and_child(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, mark, NULL), pthread_join(thread, NULL);
    if (!fork()) mark(NULL), _exit(7);
    int status;
    wait(&status), mark(NULL);
    printf("%x\n", status);
}

int main(int argc, char **argv) {
    if (IS("all-threads")) {
        struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), KILL(SYS_futex), KILL(SYS_rt_sigprocmask),
                                       BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        pthread_create(&(pthread_t){0}, NULL, busy, NULL), usleep(20000);
        confine(filter, 6, SECCOMP_FILTER_FLAG_TSYNC), confined = 1;
        while (!finished) usleep(1000);
        mark(NULL), mark(NULL);
    }
    if (IS("no-sharing")) {
        struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), KILL(SYS_memfd_create), KILL(SYS_shmat),
                                       BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        confine(filter, 6, 0);
        for (int i = 0; i < 20; i++) pthread_create(&(pthread_t){0}, NULL, (void *(*)(void *))pause, NULL);
        in_thread_and_child();
    }
    if (IS("strict")) {
        mark(NULL), mark(NULL), mark(NULL);
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
        for (int i = 0; i < 100000; i++) step("strict");
        syscall(SYS_exit, write(1, "strict\n", 7));
    }
    if (IS("undumpable")) prctl(PR_SET_DUMPABLE, 0), in_thread_and_child();
    if (IS("other-user")) printf("%d\n", setuid(65534)), fflush(stdout), in_thread_and_child();
    if (IS("debugger")) {
        int status;
        pid_t child = fork();
        if (!child) mark(NULL), ptrace(PTRACE_TRACEME, 0, 0, 0) ? _exit(1) : raise(SIGSTOP), mark(NULL), _exit(5);
        wait(&status), ptrace(PTRACE_CONT, child, 0, 0), wait(&status), mark(NULL);
        printf("%x\n", status);
    }
    if (IS("io-uring")) {
        // The kernel starts a thread that polls the ring.
        int ring = syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){.flags = IORING_SETUP_SQPOLL});
        fclose(fopen("ready", "w"));
        while (access("stop", F_OK)) mark(NULL), usleep(1000);
        puts(ring < 0 ? "no ring" : "ring");
    }
    return 0;
}
