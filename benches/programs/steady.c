/* steady SECONDS: serves a million requests a second, stalls one for 5 ms every 5 s, and prints those ids. */
#include "../../crates/taillight/tests/programs/fixture.h"
#include "../../include/taillight.h"

int main(int argc, char **argv) {
    CHECK(argc > 1);
    double began = seconds();
    for (long id = 1, count = atof(argv[1]) * 1e6; id <= count; id++) {
        TL_REQUEST_BEGIN("get", id);
        if (id % 5000000 == 2500000) {
            usleep(5000);
            printf("%ld\n", id);
        }
        while ((seconds() - began) * 1e6 < id) {}
        TL_REQUEST_END("get", id);
    }
}
