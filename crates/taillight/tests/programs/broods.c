/* Three generations, in each of which children and threads end between 21 calls of a function. */
#include "fixture.h"
#include <pthread.h>
#include <sched.h>

EMPTY(probed)

static void *end_at_once(void *unused) { return unused; }

static void live(int generations) {
    /* Long enough for the recorder to see a new process. */
    usleep(300000);
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        if (child == 0) {
            if (round == 0 && generations > 1) live(generations - 1);
            _exit(0);
        }
        reap(child);
        probed();
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, end_at_once, NULL) == 0 && pthread_join(thread, NULL) == 0);
        probed();
    }
    probed();
}

int main(void) {
    /* On one core, the kernel switches straight from a parent to its child. */
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    live(3);
}
