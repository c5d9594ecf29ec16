/* split [SECONDS [DEPTH]]: spends 75% of its CPU time in `heavy` and 25% in `light`, DEPTH calls down. */
#include "fixture.h"

static unsigned long state = 1;

INLINED void churn(long steps) {
    unsigned long value = state;
    while (steps--) {
        value = value * 6364136223846793005 + 1;
        __asm__ volatile("" : "+r"(value));
    }
    state = value;
}

CALLED void heavy(long steps) { churn(3 * steps); }
CALLED void light(long steps) { churn(steps); }

CALLED void descend(int depth, double until) {
    if (depth > 0)
        descend(depth - 1, until);
    else
        while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < until)
            for (int i = 0; i < 100; i++) {
                long steps = 10000 + (state >> 50);
                heavy(steps);
                light(steps);
            }
    OPAQUE();
}

int main(int argc, char **argv) {
    descend(argc > 2 ? atoi(argv[2]) : 0, argc > 1 ? atof(argv[1]) : 0.5);
    OPAQUE();
}
