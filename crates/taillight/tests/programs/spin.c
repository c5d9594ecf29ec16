/* spin N: under main and two more functions, and under a signal handler for the last tenth, runs a
 * loop of two AArch64 instructions N times. */
#include "fixture.h"

static long rounds;

CALLED void loop(long count) { __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(count) : : "cc"); }

CALLED void on_signal(int signal) {
    loop(rounds / 10 + signal);
    OPAQUE();
}

CALLED void inner(void) {
    loop(rounds - rounds / 10);
    CHECK(!raise(SIGUSR1));
}

CALLED void outer(void) {
    inner();
    OPAQUE();
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && signal(SIGUSR1, on_signal) != SIG_ERR);
    rounds = atol(argv[1]);
    outer();
}
