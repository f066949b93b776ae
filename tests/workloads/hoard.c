// keep() allocates 10 MB for good, hold() 35 MB for a while, and then pass() 20 MB for a moment.
// build: gcc -O0 -g -o hoard hoard.c
#include <stdlib.h>
#include <unistd.h>

static void *keep(void) { return malloc(10000000); }
static void *hold(void) { return malloc(35000000); }
static void *pass(void) { return malloc(20000000); }

int main(void) {
    void *kept = keep(), *held = hold();
    usleep(50000);
    free(held);
    usleep(50000);
    free(pass());
    return !kept;
}
