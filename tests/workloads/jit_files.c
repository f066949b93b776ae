// A small JIT that describes its code. It runs `first` under run_first, moves it and runs it
// under run_moved, and then runs `second` under run_second, at the address that `first` had.
// build: gcc -O2 -g -fno-optimize-sibling-calls -o jit_files jit_files.c
// Run: ./jit_files MODE
//   dump  writes jit-PID.dump, in which the code is at line 7 of toy.src
//   map   writes the perf map as it goes
//   late  writes the perf map as it exits, and leaves out `second`
//   link  writes the map under another name, and puts a link in its place
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#define KEEP __attribute__((noipa))
#define PUT(...) fwrite((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}), 1, out)

/* again: imul rax, rdi; dec rdi; jnz again; ret */
static const unsigned char CODE[] = {0x48, 0x0f, 0xaf, 0xc7, 0x48, 0xff, 0xcf, 0x75, 0xf7, 0xc3};
static FILE *out;
static int is_dump, is_late;

static void run(void *code) { ((void (*)(long))code)(200000000); }
KEEP void run_first(void *code) { run(code); }
KEEP void run_moved(void *code) { run(code); }
KEEP void run_second(void *code) { run(code); }

static void record(uint64_t kind, uint64_t body_size) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    PUT(kind | (16 + body_size) << 32, now.tv_sec * 1000000000 + now.tv_nsec);
}

static void announce(const char *name, void *code, void *moved_from, int index) {
    uint64_t at = (uint64_t)memcpy(code, CODE, sizeof CODE);
    if (!is_dump) {
        fprintf(out, "%lx %zx %s\n", at, sizeof CODE, name);
    } else if (moved_from) {
        record(1, 48), PUT(getpid(), at, (uint64_t)moved_from, at, sizeof CODE, index);
    } else {
        record(2, 40), PUT(at, 1, at, 7), fwrite("toy.src", 8, 1, out);
        record(0, 41 + strlen(name) + sizeof CODE), PUT(getpid(), at, at, sizeof CODE, index);
        fwrite(name, strlen(name) + 1, 1, out), fwrite(CODE, sizeof CODE, 1, out);
    }
    if (!is_late) fflush(out);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    is_dump = !strcmp(argv[1], "dump"), is_late = !strcmp(argv[1], "late");
    char path[64], real[80];
    snprintf(path, sizeof path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    snprintf(real, sizeof real, strcmp(argv[1], "link") ? "%s" : "%s.real", path);
    if (strcmp(path, real) && symlink(real, path)) return 1;
    if (!(out = fopen(real, "w+"))) return 1;
    puts(path);
    if (is_dump) {
        PUT(0x14a695444, 40 | 62ul << 32, (uint64_t)getpid() << 32, 0, 0);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0);
    }
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    announce("first", page, NULL, 1), run_first(page);
    announce("first", page + 256, page, 1), run_moved(page + 256);
    if (!is_late) announce("second", page, NULL, 2), run_second(page);
    sleep(1); /* Lets a profiler on a busy machine read the code while it is there. */
    return 0;
}
