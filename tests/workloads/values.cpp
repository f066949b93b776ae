// Functions with arguments and results of every kind, bad pointers among them.
// build: g++ -O2 -g -o values values.cpp
#include <cstdio>
#include <cstring>
#include <string>
#include <sys/mman.h>
#define KEEP extern "C" __attribute__((noipa))

enum Colour { RED, GREEN };
struct Point { double x, y; };
struct Large { long words[5]; };
volatile long sink;

KEEP int integers(signed char a, short b, int c, long d, unsigned e, bool f, char g, Colour h) { return c; }
KEEP double floats(float a, int b, double c) { return a * b + c; }
KEEP long double extended(long double a) { return -a; } // On aarch64, a product would be a call.
KEEP const char *text(const char *a) { return a; }
KEEP Large aggregates(Point a, Large b, double c, int d) { return sink = d, b; }
KEEP std::size_t strings(const std::string &a, std::string b, int c) { return a.size() + b.size() + c; }
KEEP void callback(const char *(*function)(const char *)) { sink = (long)function; }

int main() {
    integers(-1, -2, -3, -4, 5, true, 'g', GREEN);
    floats(0.1f, 2, 0.5);
    extended(1.25L);
    // The page after this one cannot be read, and the text runs up to it.
    char *page = (char *)mmap(nullptr, 2 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(page + 65536, 65536, PROT_NONE);
    std::memcpy(page + 65533, "end", 3);
    for (const char *each : {"hello, world", "", (const char *)nullptr, (const char *)16, (const char *)page + 65533}) text(each);
    aggregates({1, 2}, {}, 2.5, 7);
    strings("left", "right", 1);
    callback(text);
    std::puts("done");
}
