/* An emulator that reaches its device through ioctl, once for every bus operation and status poll.
 *
 * -DBATCH=32      rings the doorbell once for 32 bus operations
 * -DPOLL_US=200   asks for the device's status at most every 200 microseconds
 *
 * The device is a thread behind a pipe. Each interrupt that it raises is a request, which ends when
 * the emulator notices it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <taillight.h>
#include <time.h>
#include <unistd.h>

#ifndef BATCH
#define BATCH 1
#endif
#ifndef POLL_US
#define POLL_US 0
#endif

static int line[2];
static uint64_t bus[BATCH];

static void *device(void *unused) {
    for (uint64_t id = 0;; id++) {
        usleep(500);
        TL_REQUEST_BEGIN("interrupt", id);
        TL_REQUEST_WAIT("interrupt", id, "pending");
        if (write(line[1], &id, sizeof id) < 0)
            return unused;
    }
}

__attribute__((noinline)) static void write_bus(uint64_t value) {
    static int queued;
    bus[queued++] = value;
    if (queued == BATCH) {
        int bytes;
        if (ioctl(line[1], FIONREAD, &bytes))
            abort();
        queued = 0;
    }
}

__attribute__((noinline)) static void poll_status(void) {
    static double next_us;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double now_us = now.tv_sec * 1e6 + now.tv_nsec / 1e3;
    if (now_us < next_us)
        return;
    next_us = now_us + POLL_US;
    int bytes;
    uint64_t id;
    while (!ioctl(line[0], FIONREAD, &bytes) && bytes && read(line[0], &id, sizeof id) > 0)
        TL_REQUEST_END("interrupt", id);
}

__attribute__((noinline)) static uint64_t execute(uint64_t state) {
    for (int instruction = 0; instruction < 100; instruction++)
        state = (state ^ state >> 29) * 6364136223846793005 + 1;
    return state;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (pipe(line) || pthread_create(&thread, NULL, device, NULL))
        return 1;
    uint64_t state = 1;
    for (long steps = argc > 1 ? atol(argv[1]) : 300000; steps > 0; steps--) {
        state = execute(state);
        for (int operation = 0; operation < 4; operation++)
            write_bus(state + operation);
        poll_status();
    }
    printf("%llx\n", (unsigned long long)(state ^ bus[0]));
}
