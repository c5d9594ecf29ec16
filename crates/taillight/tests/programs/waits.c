/* Makes some calls, waits for the test, and then makes more than a ring holds. */
#include "fixture.h"

EMPTY(before)
EMPTY(after)

int main(void) {
    for (int i = 0; i < 1000; i++)
        before();
    pause_for_test();
    for (int i = 0; i < 3000000; i++)
        after();
    puts("done");
}
