// Functions for uprobes: one that recurses and one that works. With -DTHROWS, an exception passes through one.
#include "fixture.h"

extern "C" CALLED void slow_part() { burn(0.05); }

extern "C" CALLED int dispatch(int command) {
    if (command == 500) slow_part();
#ifdef THROWS
    if (command % 100 == 1) throw command;
#endif
    OPAQUE();
    return command;
}

extern "C" CALLED int descend(int depth) {
    int below = depth ? descend(depth - 1) : 0;
    OPAQUE();
    return below + 1;
}

int main(int argc, char **) {
    if (argc > 1) pause_for_test();
    long sum = 0;
    for (int command = 0; command < 1000; command++) {
#ifdef THROWS
        try {
            sum += dispatch(command);
        } catch (int thrown) {
            sum += thrown;
        }
#else
        sum += dispatch(command);
#endif
        // Time between requests, in which the thread is sampled.
        for (int i = 0; i < 200000; i++) OPAQUE();
    }
    pid_t child = fork();
    if (child == 0) _exit(descend(4) - 5);
    reap(child);
    printf("%ld\n", sum);
}
