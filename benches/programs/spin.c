/* Spins until each of 200,000 moments, 10 µs apart, and prints the median lateness in nanoseconds. */
#include "../../crates/taillight/tests/programs/fixture.h"

enum { COUNT = 200000 };

static int ascending(const void *a, const void *b) { return (*(const double *)a > *(const double *)b) * 2 - 1; }

int main(void) {
    static double late[COUNT];
    memset(late, 1, sizeof late);
    double began = seconds();
    for (int turn = 0; turn < COUNT; turn++)
        while ((late[turn] = seconds() - began - turn * 1e-5) < 0) {}
    qsort(late, COUNT, sizeof *late, ascending);
    printf("%f\n", late[COUNT / 2] * 1e9);
}
