/* 2,000 live threads make 12 calls each, and sleep between them. Prints the process's CPU seconds and peak kB. */
#include "../../crates/taillight/tests/programs/fixture.h"
#include <pthread.h>
#include <sys/resource.h>

enum { THREADS = 2000, SLEEPS = 10, STACK_BYTES = 64 << 10 };
static pthread_barrier_t all_started;
static volatile long sum;

CALLED void work(void) {
    for (int i = 0; i < 2000; i++)
        sum += i;
}

static void *thread(void *unused) {
    work();
    pthread_barrier_wait(&all_started);
    for (int i = 0; i < SLEEPS; i++) {
        work();
        usleep(100000);
    }
    return unused;
}

UNTRACED int main(void) {
    static pthread_t ids[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&ids[i], &attributes, thread, NULL));
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%f %ld\n", seconds_on(CLOCK_PROCESS_CPUTIME_ID), usage.ru_maxrss);
}
