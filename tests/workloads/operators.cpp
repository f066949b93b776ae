// Asks for a known number of bytes through operator new, also after it has thrown.
// build: g++ -O2 -g -std=c++17 -o operators operators.cpp
#include <cstdint>
#include <cstdio>
#include <new>

#define SITE extern "C" __attribute__((noipa)) void
void *volatile sink;
volatile std::size_t too_much = SIZE_MAX / 4;

struct alignas(256) Aligned { char bytes[512]; };

SITE keeps_array() { sink = new char[1000]; }

SITE frees_forms() {
    delete static_cast<Aligned *>(sink = new Aligned);
    delete[] static_cast<char *>(sink = new (std::nothrow) char[88]);
    sink = nullptr;
}

// Its frame is large, so that it allocates from below where the call that threw was.
SITE after_throw() {
    volatile char frame[2000] = {};
    sink = new char[300 + frame[0]];
}

int main() {
    keeps_array();
    frees_forms();
    try {
        sink = new char[too_much];
    } catch (const std::bad_alloc &) {
        std::puts("caught");
    }
    after_throw();
}
