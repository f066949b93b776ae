// Each thread is named after the one thing that it waits for, for ever. `left` and `right` are in a deadlock, and the
// first thread holds the other locks. It prints the port at which it listens, and ends with its standard input.
// build: gcc -O2 -g -pthread -o stuck stuck.c
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER, shared_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t *on_heap, queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both_hold_one;
static int ends[2], client, listener;

static void take_both(pthread_mutex_t *one, pthread_mutex_t *other) {
    pthread_mutex_lock(one);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(other);
}

static void *wait_for(void *name) {
    char byte;
    pthread_setname_np(pthread_self(), name);
#define IS(word) (!strcmp(name, word))
    if IS("left") take_both(&first, &second);
    if IS("right") take_both(&second, &first);
    if IS("heap") pthread_mutex_lock(on_heap);
    if IS("reader") pthread_rwlock_rdlock(&table_lock);
    if IS("writer") pthread_rwlock_wrlock(&shared_lock);
    if IS("flock") flock(open("lockfile", O_RDONLY), LOCK_EX);
    if IS("pipe") read(ends[0], &byte, 1);
    if IS("socket") read(client, &byte, 1);
    if IS("connection") accept(listener, NULL, NULL);
    if IS("sleep") sleep(1000);
    if IS("child") wait(NULL);
    if IS("condition") pthread_mutex_lock(&queue_lock), pthread_cond_wait(&has_work, &queue_lock);
    return NULL;
}

int main(void) {
    char byte;
    if (fork() == 0) return read(0, &byte, 1);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, &address, size) || listen(listener, 1) || getsockname(listener, &address, &size)) return 1;
    if (connect(client, &address, size) || accept(listener, NULL, NULL) < 0 || pipe(ends)) return 1;
    flock(open("lockfile", O_CREAT | O_RDWR, 0600), LOCK_EX);
    pthread_mutex_lock(on_heap = calloc(1, sizeof *on_heap));
    pthread_rwlock_wrlock(&table_lock);
    pthread_rwlock_rdlock(&shared_lock);
    pthread_barrier_init(&both_hold_one, NULL, 2);
    char *names[] = {"left", "right",  "heap",       "reader", "writer", "flock",
                     "pipe", "socket", "connection", "sleep",  "child",  "condition"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) pthread_create(&(pthread_t){0}, NULL, wait_for, names[i]);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return read(0, &byte, 1);
}
