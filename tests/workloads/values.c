// Calls with arguments of every kind, a thread, a longjmp and a child that runs another program.
// build: gcc -O0 -g -pg -pthread -o values values.c
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum colour { RED, GREEN = 5 };
struct pair { int first; long second; };

static jmp_buf back;

int leaf(int x) { return x + 1; }
double half(double whole, float extra) { return whole / 2 + extra; }
const char *greet(const char *text, char letter, void *where, enum colour colour, long big) { return text; }
long second(struct pair pair) { return pair.second; }
int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
void nap(void) { usleep(2000); }
void jump(void) { longjmp(back, 1); }
void quit(void) { exit(0); }

void *worker(void *unused) {
    leaf(2);
    return NULL;
}

// With an argument it does only what uftrace itself follows without losing track.
int main(int argc, char **argv) {
    leaf(-1);
    half(3, 1.5f);
    greet("two\nlines", 'c', leaf, GREEN, -5000000000);
    second((struct pair){1, 2});
    fib(4);
    nap();
    if (argc > 1) return 0;

    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    if (!setjmp(back)) jump();
    if (!fork()) {
        leaf(9);
        execl(argv[0], argv[0], "again", NULL);
    }
    wait(NULL);
    quit();
}
