#include "fixture.h"

int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

CALLED int dive(int depth) {
    int below = depth ? dive(depth - 1) : 0;
    OPAQUE();
    return below + 1;
}

EMPTY(after)

int main(int argc, char **argv) {
    CHECK(argc == 3);
    printf("%d %d\n", fib(atoi(argv[1])), dive(atoi(argv[2])));
    after();
}
