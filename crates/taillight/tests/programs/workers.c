/* workers: 16 threads serve 2,000 requests each, of which a few sleep for 30 ms. The main thread polls so
 * fast that `poll_ring` is muted. */
#include "fixture.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <taillight.h>

enum { WORKERS = 16, REQUESTS = 2000 };

static atomic_int finished;

CALLED void work(int rounds) {
    for (int i = 0; i < rounds; i++) OPAQUE();
}

CALLED void decode(void) { work(4000); OPAQUE(); }
CALLED void encode(void) { work(4000); OPAQUE(); }
CALLED void read_disk(void) { usleep(30000); OPAQUE(); }

CALLED void lookup(int id) {
    work(10000);
    if (id % 997 == 500) read_disk();
    else usleep(400);
    OPAQUE();
}

CALLED void handle(int id) {
    TL_REQUEST_BEGIN("get", id);
    decode();
    TL_REQUEST_STAGE("get", id, "find");
    lookup(id);
    TL_REQUEST_STAGE("get", id, "send");
    encode();
    TL_REQUEST_END("get", id);
}

CALLED void *serve(void *argument) {
    int worker = (intptr_t)argument;
    char name[16];
    snprintf(name, sizeof name, "worker-%d", worker);
    pthread_setname_np(pthread_self(), name);
    for (int i = 0; i < REQUESTS; i++) handle(worker * REQUESTS + i);
    finished++;
    return NULL;
}

CALLED void poll_ring(void) {
    for (int i = 0; i < 200; i++) OPAQUE();
}

int main(void) {
    pthread_t threads[WORKERS];
    for (intptr_t i = 0; i < WORKERS; i++) CHECK(pthread_create(&threads[i], NULL, serve, (void *)i) == 0);
    double until = seconds_on(CLOCK_THREAD_CPUTIME_ID) + 0.5;
    while (finished < WORKERS && seconds_on(CLOCK_THREAD_CPUTIME_ID) < until)
        for (int i = 0; i < 10000; i++) poll_ring();
    for (int i = 0; i < WORKERS; i++) pthread_join(threads[i], NULL);
}
