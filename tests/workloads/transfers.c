// Makes large blocking transfers, each in one call, and counts those that come back short, which must stay 0.
// build: gcc -O2 -g -pthread -o transfers transfers.c
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SIZE = 4 << 20, ROUNDS = 25 };
static unsigned char sent[SIZE], received[SIZE];
static int ends[2];

// Reads what each round sends three times, and counts the reads that are short or wrong.
static void *receive(void *faults) {
    for (int i = 0; i < 3 * ROUNDS; i++) {
        int wrong = recv(ends[1], received, SIZE, MSG_WAITALL) != SIZE;
        for (int at = 0; at < SIZE; at += 509) wrong |= received[at] != sent[at];
        *(int *)faults += wrong;
    }
    return NULL;
}

int main(void) {
    static unsigned char scratch[4 * SIZE];
    int faults = 0, receiver_faults = 0, zero = open("/dev/zero", O_RDONLY);
    faults += getrandom(sent, SIZE, 0) != SIZE;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    pthread_t receiver;
    pthread_create(&receiver, NULL, receive, &receiver_faults);
    struct iovec pieces[] = {{sent, 1000}, {sent + 1000, SIZE / 2}, {sent + 1000 + SIZE / 2, SIZE / 2 - 1000}};
    for (int i = 0; i < ROUNDS; i++) {
        faults += write(ends[0], sent, SIZE) != SIZE;
        faults += writev(ends[0], pieces, 3) != SIZE;
        faults += sendmsg(ends[0], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 3}, 0) != SIZE;
        for (int j = 0; j < 10; j++) faults += read(zero, scratch, sizeof scratch) != sizeof scratch;
        faults += getrandom(scratch, SIZE / 4, 0) != SIZE / 4;
    }
    close(ends[0]);
    pthread_join(receiver, NULL);
    printf("short transfers %d\n", faults + receiver_faults);
    return 0;
}
