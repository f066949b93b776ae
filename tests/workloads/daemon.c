// Starts a daemon by forking twice, and waits until that has spent half a second of CPU time under a large frame.
// build: gcc -O2 -g -o daemon daemon.c
#include <string.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))

KEEP int grind(char *buffer) {
    while (clock() < CLOCKS_PER_SEC / 2)
        for (volatile int i = 0; i < 100000; i++) {}
    return buffer[0];
}

KEEP int serve(void) {
    char buffer[100000];
    return grind(memset(buffer, 0, sizeof buffer)) + 1;
}

int main(void) {
    int ends[2];
    if (pipe(ends)) return 1;
    if (!fork()) _exit(setsid() < 0 || (!fork() && !serve()));
    close(ends[1]);
    return read(ends[0], &(char){0}, 1);
}
