/* calls COUNT [PER_SECOND]: calls an empty function, and prints the nanoseconds that each call took.
 * With -DSTORES the function makes one store. */
#include "../../crates/taillight/tests/programs/fixture.h"

enum { BATCH = 1000 };

#ifdef STORES
CALLED void leaf(void) {
    volatile int local = 1;
    (void)local;
}
#else
EMPTY(leaf)
#endif

int main(int argc, char **argv) {
    CHECK(argc > 1);
    long count = atol(argv[1]);
    double rate = argc > 2 ? atof(argv[2]) : 0;
    leaf();
    double began = seconds();
    for (long done = 0; done < count; done += BATCH) {
        while (rate && (seconds() - began) * rate < done) {}
        for (int i = 0; i < BATCH; i++)
            leaf();
    }
    printf("%f\n", (seconds() - began) * 1e9 / count);
}
