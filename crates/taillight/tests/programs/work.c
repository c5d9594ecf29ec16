/* work PERCENT: does a fixed amount of work in three functions. `parse` does more, to add this share to the whole. */
#include "fixture.h"

UNTRACED INLINED void churn(long steps) {
    for (unsigned long value = 1; steps--; value = value * 6364136223846793005 + 1)
        __asm__ volatile("" : "+r"(value));
}

CALLED void parse(long percent) { churn(300000 + 10000 * percent); }
CALLED void look_up(void) { churn(500000); }
CALLED void reply(void) { churn(200000); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (int i = 0; i < 100; i++) {
        parse(atol(argv[1]));
        look_up();
        reply();
    }
}
