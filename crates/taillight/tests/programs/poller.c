/* poller BUSY_EVERY: 4,000 polls, of which some find work. */
#include "fixture.h"

EMPTY(check_ring)
CALLED void process(void) { usleep(200); }

CALLED void poll_ring(int busy) {
    check_ring();
    if (busy)
        process();
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (int i = 1; i <= 4000; i++)
        poll_ring(i % atoi(argv[1]) == 0);
}
