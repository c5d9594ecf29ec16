/* Times functions that work for about 2 µs and call 100 empty ones, and prints each one's mean.
 *
 * This file is compiled twice into one program, with and without hooks, and the two take turns.
 * A machine whose speed drifts then slows both alike. */
#include "../../crates/taillight/tests/programs/fixture.h"

#ifdef TRACED
#define NAMED(name) name
#else
#define NAMED(name) plain_##name
#endif

enum { LEAVES = 100, ROUNDS = 400, CALLS = 100 };

static EMPTY(empty)

UNTRACED INLINED unsigned long work(unsigned long value, int steps) {
    while (steps--) {
        value = value * 6364136223846793005 + 1;
        __asm__ volatile("" : "+r"(value));
    }
    return value;
}

CALLED unsigned long NAMED(work_then_calls)(unsigned long value, int steps) {
    value = work(value, steps * LEAVES);
    for (int i = 0; i < LEAVES; i++)
        empty();
    return value;
}

CALLED unsigned long NAMED(work_between_calls)(unsigned long value, int steps) {
    for (int i = 0; i < LEAVES; i++) {
        value = work(value, steps);
        empty();
    }
    return value;
}

#ifndef TRACED
typedef unsigned long parent(unsigned long, int);
parent work_then_calls, work_between_calls;

static double mean_ns(parent *function, int steps) {
    static unsigned long value;
    double began = seconds();
    for (int i = 0; i < CALLS; i++)
        value = function(value, steps);
    return (seconds() - began) * 1e9 / CALLS;
}

int main(void) {
    double began = seconds();
    work(1, 10000000);
    int steps = 2e-6 / LEAVES / ((seconds() - began) / 1e7) + 0.5;
    double then = 0, between = 0;
    for (int round = 0; round < ROUNDS; round++) {
        then += mean_ns(plain_work_then_calls, steps) / ROUNDS;
        mean_ns(work_then_calls, steps);
        between += mean_ns(plain_work_between_calls, steps) / ROUNDS;
        mean_ns(work_between_calls, steps);
    }
    printf("%f %f\n", then, between);
}
#endif
