// Loads ./plugin.so as argv[1] says, and spends all time in main > exported > hidden, which is static there.
// `memfd` loads a copy in memory, `deleted` removes the file first, and `moved` copies its code to anonymous pages.
// build: gcc -O2 -DPLUGIN -shared -fPIC -o plugin.so nameless_library.c && gcc -O2 -o nameless_library nameless_library.c
#define _GNU_SOURCE
#ifdef PLUGIN
static volatile unsigned long sink;

static __attribute__((noipa)) void hidden(void) {
    for (long i = 0; i < 100000000; i++) sink = sink * 31 + i;
}

unsigned long exported(void) {
    hidden();
    return sink;
}
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int count, char **words) {
    int file = open("plugin.so", O_RDONLY);
    if (!strcmp(words[1], "memfd")) {
        int copy = memfd_create("plugin", 0);
        sendfile(copy, file, NULL, 1 << 20);
        file = copy;
    }
    if (!strcmp(words[1], "deleted")) unlink("plugin.so");
    char path[64];
    sprintf(path, "/proc/self/fd/%d", file);
    unsigned long (*exported)(void) = dlsym(dlopen(path, RTLD_NOW), "exported");
    if (!strcmp(words[1], "moved")) {
        char *code = (char *)((uintptr_t)exported & ~4095ul), saved[4096];
        memcpy(saved, code, sizeof saved);
        mmap(code, sizeof saved, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        memcpy(code, saved, sizeof saved);
    }
    // With a second argument it lets go of the file, says so, and runs until it is ended.
    if (count > 2) close(file), close(creat("ready", 0600));
    do exported();
    while (count > 2);
}
#endif
