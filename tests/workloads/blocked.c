// Writes more than a socket holds in one call, while a child signals it and only then reads.
// A signal that is ignored must leave the count whole, and one that is handled must cut it short.
// With an argument there are no signals, and the child reads once a file `stop` appears.
// build: gcc -O2 -g -o blocked blocked.c
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 4 << 20, PART = SIZE / 4 };
enum call { WRITE, WRITEV, SENDMSG };
enum plot { IGNORED, HANDLED, ABANDONED, AWAITED };
static char sent[SIZE], received[SIZE + 1];

static void on_signal(int number) {}

// Tells whether all that came was right.
static int reader(int end, enum plot plot) {
    long total = 0, count;
    poll(&(struct pollfd){end, POLLIN}, 1, -1);
    for (int i = 0; i < 3 && plot != AWAITED; i++) kill(getppid(), SIGWINCH), usleep(5000);
    if (plot == ABANDONED) return 1;
    if (plot == HANDLED) kill(getppid(), SIGUSR1), poll(&(struct pollfd){end, POLLRDHUP}, 1, 100000);
    if (plot == AWAITED) fclose(fopen("ready", "w"));
    while (plot == AWAITED && access("stop", F_OK)) usleep(5000);
    while ((count = read(end, received + total, sizeof received - total)) > 0) total += count;
    return (total == SIZE || plot == HANDLED) && !memcmp(sent, received, total);
}

static int is_wrong(enum call call, enum plot plot) {
    struct iovec pieces[] = {{sent, 1000}, {sent + 1000, PART - 1000}, {sent + PART, SIZE - PART}};
    int ends[2], status;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (!fork()) close(ends[0]), _exit(!reader(ends[1], plot));
    close(ends[1]);
    long count = call == WRITE    ? write(ends[0], sent, SIZE)
                 : call == WRITEV ? writev(ends[0], pieces, 3)
                                  : sendmsg(ends[0], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 3}, 0);
    close(ends[0]);
    wait(&status);
    return status || count <= 0 || (count == SIZE) != (plot == IGNORED || plot == AWAITED);
}

int main(int argc, char **argv) {
    int wrong = 0;
    for (int i = 0; i < SIZE; i++) sent[i] = i % 251;
    signal(SIGUSR1, on_signal);
    signal(SIGPIPE, SIG_IGN);
    if (argc > 1) wrong += is_wrong(WRITEV, AWAITED);
    for (int round = 0; round < 9 && argc == 1; round++) wrong += is_wrong(round % 3, round / 3);
    printf("%d wrong\n", wrong);
    return 0;
}
