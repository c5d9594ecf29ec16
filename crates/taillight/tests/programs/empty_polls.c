/* Polls an empty queue under a DPDK driver's name, and prints how often. */
#include "fixture.h"

static volatile int queued;

EMPTY(helper)

CALLED int eth_test_rx(void) { return queued; }

CALLED void forward(void) {
    helper();
    queued = eth_test_rx();
}

int main(void) {
    long rounds = 0;
    for (double end = seconds() + 0.5; seconds() < end;)
        for (int i = 0; i < 1000; i++, rounds++)
            forward();
    printf("%ld\n", rounds);
}
