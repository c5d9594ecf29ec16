/* first_event probe|call: new threads each time their own first event, and print its nanoseconds. */
#include "../../crates/taillight/tests/programs/fixture.h"
#include "../../include/taillight.h"
#include <pthread.h>

enum { THREADS = 200 };
static pthread_barrier_t all_done;

EMPTY(first)

UNTRACED static void *thread(void *kind) {
    int is_probe = !strcmp(kind, "probe");
    seconds();
    double began = seconds();
    if (is_probe) {
        TL_SPAN_BEGIN("first");
        TL_SPAN_END();
    } else {
        first();
    }
    printf("%.0f\n", (seconds() - began) * 1e9);
    /* No thread ends early, so none can reuse another's memory. */
    pthread_barrier_wait(&all_done);
    return NULL;
}

UNTRACED int main(int argc, char **argv) {
    CHECK(argc == 2);
    pthread_t ids[THREADS];
    pthread_barrier_init(&all_done, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        CHECK(!pthread_create(&ids[i], NULL, thread, argv[1]));
        usleep(1000);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
}
