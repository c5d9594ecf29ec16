/* Plain nesting, with an inlined function and a frame that grows at run time. */
#include "fixture.h"
#include <alloca.h>

EMPTY(leaf)
INLINED void inlined(void) { leaf(); }

CALLED int grows(int bytes) {
    volatile char *room = alloca(bytes); // cppcheck-suppress allocaCalled
    room[0] = 1;
    inlined();
    return room[0];
}

CALLED void branch(void) {
    leaf();
    inlined();
}

int main(int argc, char **argv) {
    branch();
    grows(100000 * argc);
    return argc > 1 ? atoi(argv[1]) : 0;
}
