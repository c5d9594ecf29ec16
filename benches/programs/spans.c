/* spans span|request COUNT: prints the nanoseconds that each begin and end took. */
#include "../../crates/taillight/tests/programs/fixture.h"
#include "../../include/taillight.h"

#ifdef FLOOR
#include <x86intrin.h>

/* The least that a probe can do, as in floor.c. */
enum { SLOTS = 1 << 21 };
uint64_t ring[SLOTS];
static __thread uint64_t next;

CALLED static void note(uint64_t value) { ring[next++ % SLOTS] = __rdtsc() << 20 ^ value; }

__attribute__((constructor)) static void fault_in(void) { memset(ring, 1, sizeof ring); }

#undef TL_PROBE_
#define TL_PROBE_(kind, name, stage, value) note(value)
#elif defined(PLAIN)
#undef TL_PROBE_
#define TL_PROBE_(kind, name, stage, value)
#endif

CALLED static void spans(long count) {
    for (long id = 0; id < count; id++) {
        TL_SPAN_BEGIN("span");
        OPAQUE();
        TL_SPAN_END();
        OPAQUE();
    }
}

CALLED static void requests(long count) {
    for (long id = 0; id < count; id++) {
        TL_REQUEST_BEGIN("request", id);
        OPAQUE();
        TL_REQUEST_END("request", id);
        OPAQUE();
    }
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    void (*run)(long) = strcmp(argv[1], "span") ? requests : spans;
    run(1000);
    double began = seconds();
    run(atol(argv[2]));
    printf("%f\n", (seconds() - began) * 1e9 / atol(argv[2]));
}
