// Spends 100 ms in one call of early(), and then 100 ms in each of two calls of late().
// build: gcc -O0 -g -o phases phases.c
#include <unistd.h>

static void early(void) { usleep(100000); }
static void late(void) { usleep(100000); }

int main(void) {
    early();
    late();
    late();
}
