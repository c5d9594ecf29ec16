/* Functions whose symbols are not simply their names. */
#include "fixture.h"

static int plain_sum(int a) { OPAQUE(); return a + 1; }
static int (*pick_sum(void))(int) { return plain_sum; }
int sum(int a) __attribute__((ifunc("pick_sum")));

/* The compiler keeps only a copy for the constant argument. */
CALLED static int scale(int a, int factor) { OPAQUE(); return a * factor + a / factor; }

int main(int count, char **arguments) {
    int total = count + (arguments == NULL);
    for (int i = 0; i < 5; i++)
        total = sum(scale(total, 3));
    return total == 0;
}
