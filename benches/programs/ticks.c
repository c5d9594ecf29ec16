/* Calls tick every millisecond for two seconds, and notes in the file `ticks` when each call returned. */
#include "../../crates/taillight/tests/programs/fixture.h"

CALLED void tick(void) { usleep(1000); }

int main(void) {
    FILE *log = fopen("ticks", "w");
    CHECK(log && !setvbuf(log, NULL, _IOLBF, 0));
    printf("%d\n", getpid());
    fflush(stdout);
    for (double until = seconds() + 2; seconds() < until;) {
        tick();
        fprintf(log, "%f\n", seconds());
    }
    puts("done");
}
