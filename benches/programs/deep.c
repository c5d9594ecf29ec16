/* deep SECONDS: reads the clock 30 calls down, and prints how many nanoseconds of each second it was interrupted for. */
#include "../../crates/taillight/tests/programs/fixture.h"

/* Longer gaps are the scheduler's or the hypervisor's doing. */
static const double SHORTEST = 1e-6, LONGEST = 200e-6;

CALLED double descend(int depth, double length) {
    double stolen = 0;
    if (depth > 0) {
        stolen = descend(depth - 1, length);
    } else {
        for (double last = seconds(), until = last + length, now; last < until; last = now) {
            now = seconds();
            stolen += now - last > SHORTEST && now - last < LONGEST ? now - last : 0;
        }
    }
    OPAQUE();
    return stolen;
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    printf("%f\n", descend(28, atof(argv[1])) / atof(argv[1]) * 1e9);
}
