/* Hooks, on every path through them, must leave alone what a caller keeps across a call. */
#include "fixture.h"
#include <fenv.h>
#include <sys/resource.h>

typedef double pair __attribute__((vector_size(16)));

CALLED pair blend(pair a, pair b, long c, long d, long e, long f, long g, long h, long i) {
    OPAQUE();
    return a * 0.5 + b + (double)(c ^ d ^ e ^ f ^ g ^ h ^ i);
}

UNTRACED static long faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

int main(int argc, char **argv) {
    pair sum = {1, 2};
    fesetround(FE_UPWARD);
    long before = faults();
    for (long n = 0; n < 3000000; n++) {
        errno = EDOM;
        sum = blend(sum, (pair){n, -n}, n, n * 3, n * 5, n * 7, n * 11, n * 13, n * 17);
        CHECK(errno == EDOM);
    }
    CHECK(fegetround() == FE_UPWARD);
    /* The records fill 23,000 pages. A thread that may not wait faults them in if the recorder is late. */
    CHECK((argc > 1 && !strcmp(argv[1], "may-fault")) || faults() - before < 200);
    printf("%a %a\n", sum[0], sum[1]);
}
