/* Built twice, with NAME as two names of one length, so that both have the same layout. */
#include "fixture.h"

static EMPTY(NAME)

void run(int calls) {
    while (calls--)
        NAME();
}

__attribute__((constructor)) static void on_load(void) { OPAQUE(); }
