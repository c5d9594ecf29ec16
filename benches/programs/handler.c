/* handler taillight|unw_step|unw_backtrace|framehop|empty: prints the nanoseconds that one unwind of 30 frames takes
 * inside a signal handler, and the frames that it found. The kernel's delivery of the signal is left out. */
#define UNW_LOCAL_ONLY
#include "../../crates/taillight/tests/programs/fixture.h"
#include "../../include/taillight_sampler.h"
#include <libunwind.h>

enum { SIGNALS = 20000 };

static struct sigaction sampler_action;
static double spent;
static size_t frames;
static uint64_t commonest;

static void with_taillight(int number, siginfo_t *info, void *context) {
    /* As a counter's overflow comes. */
    info->si_code = POLL_IN;
    double began = seconds();
    sampler_action.sa_sigaction(number, info, context);
    spent += seconds() - began;
}

static void do_nothing(int number, siginfo_t *info, void *context) { (void)number, (void)info, (void)context; }

static void with_unw_step(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    unw_cursor_t cursor;
    unw_word_t addresses[128];
    double began = seconds();
    unw_init_local2(&cursor, context, UNW_INIT_SIGNAL_FRAME);
    frames = 0;
    do
        unw_get_reg(&cursor, UNW_REG_IP, &addresses[frames++]);
    while (frames < 128 && unw_step(&cursor) > 0);
    spent += seconds() - began;
}

static void with_unw_backtrace(int number, siginfo_t *info, void *context) {
    (void)number, (void)info, (void)context;
    void *addresses[128];
    double began = seconds();
    frames = unw_backtrace(addresses, 128);
    spent += seconds() - began;
}

/* These are in benches/peers. */
void *framehop_new(void);
size_t framehop_unwind(void *framehop, void *context, uint64_t addresses[128]);
static void *framehop;

static void with_framehop(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    uint64_t addresses[128];
    double began = seconds();
    frames = framehop_unwind(framehop, context, addresses);
    spent += seconds() - began;
}

CALLED void descend(int depth) {
    if (depth > 0)
        descend(depth - 1);
    else
        for (int sent = 0; sent < SIGNALS; sent++)
            raise(SIGUSR1);
    OPAQUE();
}

static void note_depth(const uint64_t *addresses, size_t depth, uint64_t count, void *data) {
    (void)addresses, (void)data;
    if (count > commonest)
        commonest = count, frames = depth;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    framehop = framehop_new();
    unw_set_caching_policy(unw_local_addr_space, UNW_CACHE_PER_THREAD);
    tl_sampler *sampler = tl_sampler_new();
    CHECK(!tl_sampler_set(sampler, "frequency", "1") && !tl_sampler_set(sampler, "name", "handler") && !tl_sampler_start(sampler));
    struct sigaction action = {.sa_sigaction = with_taillight, .sa_flags = SA_SIGINFO};
    if (!strcmp(argv[1], "unw_step"))
        action.sa_sigaction = with_unw_step;
    else if (!strcmp(argv[1], "unw_backtrace"))
        action.sa_sigaction = with_unw_backtrace;
    else if (!strcmp(argv[1], "framehop"))
        action.sa_sigaction = with_framehop;
    CHECK(!sigaction(SIGURG, NULL, &sampler_action) && !sigaction(SIGUSR1, &action, NULL));
    if (!strcmp(argv[1], "empty"))
        sampler_action.sa_sigaction = do_nothing;
    descend(23);
    if (action.sa_sigaction == with_taillight)
        tl_sampler_each(sampler, note_depth, NULL);
    printf("%f %zu\n", spent / SIGNALS * 1e9, frames);
}
