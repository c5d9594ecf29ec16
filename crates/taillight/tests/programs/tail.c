/* tail PERCENT [COUNT]: serves requests at a fixed rate, so that its wall time does not depend on their latency.
   Service times are exponential with a mean of 20 µs, and differ from run to run. The longest twentieth of them
   take PERCENT longer, which raises p99 by as much and leaves p90 alone. */
#include "fixture.h"
#include "taillight.h"
#include <math.h>

#define MEAN 20e-6
#define PERIOD 100e-6

CALLED void serve(double length) {
    for (double until = seconds() + length; seconds() < until;) {}
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    double stretch = 1 + atof(argv[1]) / 100;
    long count = argc > 2 ? atol(argv[2]) : 1000;
    srand48(getpid());
    /* The first probe connects to the recorder, which is no part of a request. */
    TL_COUNTER("up", 1);
    double began = seconds();
    for (long id = 0; id < count; id++) {
        while (seconds() < began + id * PERIOD) {}
        double share_longer = 1 - drand48();
        double length = -MEAN * log(share_longer) * (share_longer < 0.05 ? stretch : 1);
        TL_REQUEST_BEGIN("get", id);
        serve(length);
        TL_REQUEST_END("get", id);
    }
}
