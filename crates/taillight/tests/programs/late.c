/* Waits for the test before its first traced call, which is in a library. */
#include "fixture.h"

void run(int calls);

EMPTY(in_program)

UNTRACED int main(void) {
    pause_for_test();
    in_program();
    run(1);
}
