/* Calls a function 300,000 times, once in 3.5 µs of CPU time or more: too often to time in 1% of the time. */
#include "fixture.h"

static volatile int steps;

CALLED void step(void) { steps++; }

int main(void) {
    for (int burst = 0; burst < 3000; burst++) {
        for (int i = 0; i < 100; i++)
            step();
        for (double until = seconds_on(CLOCK_THREAD_CPUTIME_ID) + 350e-6; seconds_on(CLOCK_THREAD_CPUTIME_ID) < until;) {}
    }
}
