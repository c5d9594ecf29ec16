/* crash SIGNAL: dies of it, while a second thread waits. */
#include "fixture.h"
#include <pthread.h>

static pthread_barrier_t started;

CALLED void wait_for_ever(void) {
    pthread_barrier_wait(&started);
    for (;;)
        pause();
}

static void *thread(void *unused) {
    wait_for_ever();
    return unused;
}

CALLED void die(int signal) { raise(signal); }

int main(int argc, char **argv) {
    pthread_t id;
    pthread_barrier_init(&started, NULL, 2);
    CHECK(argc == 2 && !pthread_create(&id, NULL, thread, NULL));
    pthread_barrier_wait(&started);
    die(atoi(argv[1]));
}
