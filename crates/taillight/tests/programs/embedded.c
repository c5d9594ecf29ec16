/* Samples two threads through the C interface, and prints the event and the number of samples. */
#include "fixture.h"
#include <pthread.h>
#include <taillight_sampler.h>

static volatile sig_atomic_t urgent;

static void on_urgent(int signal) { urgent = signal; }

CALLED void *late_thread(void *unused) {
    burn(0.3);
    return unused;
}

CALLED void first_thread(void) { burn(0.3); }

static void add(const uint64_t *frames, size_t depth, uint64_t count, void *sum) {
    CHECK(depth && frames[0]);
    *(uint64_t *)sum += count;
}

static struct sigaction replaced;
static volatile sig_atomic_t urgent_later;

static void on_urgent_later(int signal, siginfo_t *info, void *context) {
    urgent_later++;
    replaced.sa_sigaction(signal, info, context);
}

int main(int argc, char **argv) {
    signal(SIGURG, on_urgent);
    tl_sampler *sampler = tl_sampler_new();
    CHECK(argc == 2 && !tl_sampler_set(sampler, "compression", argv[1]) && !tl_sampler_set(sampler, "folder", "/proc/x"));
    CHECK(tl_sampler_set(sampler, "depth", "129") && strstr(tl_sampler_error(sampler), "128"));
    CHECK(tl_sampler_start(sampler) && strstr(tl_sampler_error(sampler), "/proc/x"));
    CHECK(!tl_sampler_set(sampler, "folder", argv[1]) && !tl_sampler_start(sampler));

    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, late_thread, NULL));
    first_thread();
    CHECK(tl_sampler_start(sampler) && strstr(tl_sampler_error(sampler), "already"));
    CHECK(!pthread_join(thread, NULL) && !urgent && !raise(SIGURG) && urgent);
    CHECK(tl_sampler_status(sampler).running && !tl_sampler_flush(sampler) && !tl_sampler_stop(sampler));

    /* A handler that comes between a stop and a start, and calls the one that it replaced. */
    struct sigaction later = {.sa_sigaction = on_urgent_later, .sa_flags = SA_SIGINFO};
    CHECK(!sigaction(SIGURG, &later, &replaced) && !tl_sampler_start(sampler));
    urgent_later = 0;
    CHECK(!raise(SIGURG) && urgent_later == 1 && !tl_sampler_stop(sampler));

    uint64_t sum = 0;
    tl_sampler_each(sampler, add, &sum);
    tl_sampler_state state = tl_sampler_status(sampler);
    CHECK(!state.running && sum == state.samples);
    printf("%s %lu\n", state.event, (unsigned long)sum);
    tl_sampler_free(sampler);
}
