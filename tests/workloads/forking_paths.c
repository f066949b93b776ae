// Each call has a path of its own: left() is called 2^N times and right() once less, where N is the argument.
// build: gcc -O0 -o forking_paths forking_paths.c
#include <stdlib.h>

void right(int depth);

void left(int depth) {
    if (depth > 0) left(depth - 1), right(depth - 1);
}

void right(int depth) {
    if (depth > 0) left(depth - 1), right(depth - 1);
}

int main(int argc, char **argv) { left(argc > 1 ? atoi(argv[1]) : 20); }
