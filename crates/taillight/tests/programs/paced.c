/* Calls a function 300,000 times, once in 3.5 µs: too often to time in 0.5% of the time.
 * It keeps that rate by the wall clock, as the budget does, even if it must share its CPU. */
#include "fixture.h"

static volatile int steps;

CALLED void step(void) { steps++; }

int main(void) {
    double start = seconds();
    for (int burst = 1; burst <= 3000; burst++) {
        for (int i = 0; i < 100; i++)
            step();
        while (seconds() < start + burst * 350e-6) {}
    }
}
