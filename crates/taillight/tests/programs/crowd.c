/* Has 200 threads, of which one computes, until the test lets it end. */
#include <pthread.h>

#include "fixture.h"

static void *sleep_for_ever(void *unused) {
    pause();
    return unused;
}

static void *compute(void *unused) {
    for (volatile unsigned long count = 0;; count++) {}
    return unused;
}

int main(void) {
    pthread_t thread;
    for (int i = 2; i < 200; i++)
        pthread_create(&thread, NULL, sleep_for_ever, NULL);
    pthread_create(&thread, NULL, compute, NULL);
    pause_for_test();
}
