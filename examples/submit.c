/* Taillight's probes in an accelerator client's submit and callback code. A thread stands in for the
 * device, and request 777 makes it recalibrate.
 *
 *     taillight header > taillight.h && cc -O2 -g -I. submit.c -o submit
 *     taillight record ./submit && taillight why */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <taillight.h>
#include <unistd.h>

enum { RING = 8, REQUESTS = 2000 };

static uint64_t ring[RING];
static _Atomic uint64_t submitted, processed, polled;

static void *device(void *unused) {
    while (processed < REQUESTS) {
        usleep(processed < submitted && ring[processed % RING] == 777 ? 30000 : 50);
        processed += processed < submitted;
    }
    return unused;
}

static void callback(uint64_t tag) {
    TL_REQUEST_STAGE("compress", tag, "callback");
    /* Use the output here. */
    TL_REQUEST_END("compress", tag);
}

static void poll_device(void) {
    while (polled < processed)
        callback(ring[polled++ % RING]);
}

static void submit(uint64_t tag) {
    /* Once, before the first attempt, so that back-pressure counts. */
    TL_REQUEST_BEGIN("compress", tag);
    TL_REQUEST_WAIT("compress", tag, "ring full");
    while (submitted - polled == RING)
        poll_device();
    /* Before the hand-off, since the response may come first. */
    TL_REQUEST_WAIT("compress", tag, "device");
    ring[submitted % RING] = tag;
    submitted++;
    TL_COUNTER("in flight", submitted - polled);
}

int main(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, device, NULL))
        return 1;
    for (uint64_t tag = 0; tag < REQUESTS; tag++)
        submit(tag);
    while (polled < REQUESTS)
        poll_device();
    printf("%d requests\n", REQUESTS);
}
