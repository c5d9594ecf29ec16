/* longjmp, followed by a call with a larger frame than those that were skipped. */
#include "fixture.h"
#include <pthread.h>
#include <setjmp.h>

static jmp_buf back;

EMPTY(leaf)
CALLED void jump(void) { longjmp(back, 1); }
INLINED void through(void) { jump(); }

CALLED int large(void) {
    volatile char room[3000];
    room[0] = 1;
    leaf();
    return room[0];
}

/* The jump lands in the outermost of several calls of one function. */
CALLED int recurse(int depth) {
    if (depth == 0 && setjmp(back))
        return 0;
    if (depth == 2)
        jump();
    int deeper = recurse(depth + 1);
    OPAQUE();
    return deeper;
}

CALLED void quit(void) { pthread_exit(NULL); }

static void *thread(void *unused) {
    quit();
    return unused;
}

int main(void) {
    if (!setjmp(back))
        through();
    large();
    recurse(0);
    pthread_t id;
    CHECK(!pthread_create(&id, NULL, thread, NULL) && !pthread_join(id, NULL));
    leaf();
}
