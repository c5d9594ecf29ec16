/* Is busy while the dynamic loader relocates it, which is before any constructor has run. */
#include "fixture.h"

EMPTY(work)

UNTRACED static void (*resolve(void))(void) {
    for (long i = 0; i < 1500000000; i++)
        OPAQUE();
    return work;
}

void resolved(void) __attribute__((ifunc("resolve")));

int main(void) {
    for (int i = 0; i < 10; i++)
        resolved();
}
