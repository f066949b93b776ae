// Calls functions of the C library directly, and through each kind of pointer.
// build: gcc -O1 -fno-builtin -fno-optimize-sibling-calls -o pointers pointers.c
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define KEEP __attribute__((noinline))

int (*volatile sleeper)(useconds_t) = usleep;
int (*volatile comparer)(const char *, const char *) = strcmp;
void (*volatile sorter)(void *, size_t, size_t, int (*)(const void *, const void *)) = qsort;
struct methods {
    size_t (*length)(const char *);
    long (*size)(long);
} methods = {strlen, labs};
volatile long sink;

KEEP int own(useconds_t number) { return sink += number; }
int (*volatile mine)(useconds_t) = own;

KEEP void direct(void) { sink += usleep(1); }
KEEP void variable(void) { sink += sleeper(1); }
KEEP void argument(int (*first)(useconds_t), int (*second)(useconds_t)) { sink += first(1), sink += second(1); }
KEEP void table(struct methods *volatile of) { sink += of->length("four"), sink += of->size(-1); }
KEEP void looked_up(void) { sink += ((int (*)(const char *))dlsym(RTLD_DEFAULT, "atoi"))("1"); }
KEEP int compare(const void *one, const void *other) { return comparer(one, other) + (sink & 0); }
KEEP void sorts(void) { sorter((char[]){"b\0a"}, 2, 2, compare), sink++; }

int main(void) {
    direct(), variable(), argument(sleeper, mine), table(&methods), looked_up(), sorts(), mine(1);
    return 0;
}
