// Runs /bin/true the given number of times, one after another.
// build: gcc -O2 -o spawner spawner.c
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    for (int left = argc > 1 ? atoi(argv[1]) : 1000; left; left--) {
        pid_t child;
        if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, NULL)) return 1;
        waitpid(child, NULL, 0);
    }
    return 0;
}
