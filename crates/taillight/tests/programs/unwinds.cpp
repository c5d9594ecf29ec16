// Unwinds its own stack from inside stubs: by backtraces in a signal handler, and by an exception that is
// thrown for a fault in a function's first instruction.
#include "fixture.h"
#include <execinfo.h>
#include <sys/time.h>

static void *in_main;
static long *volatile nowhere;
static volatile int taken, cut, cleanups;

CALLED static int tiny(int value) { OPAQUE(); return value + 1; }

static void on_timer(int) {
    void *frames[32];
    bool is_whole = false;
    for (int i = 0, count = backtrace(frames, 32); i < count; i++)
        is_whole |= frames[i] == in_main;
    taken = taken + 1;
    cut = cut + !is_whole;
}

CALLED static void take_backtraces() {
    void *first[1];
    backtrace(first, 1);
    in_main = __builtin_return_address(0);
    signal(SIGALRM, on_timer);
    itimerval often = {{0, 300}, {0, 300}}, never = {};
    setitimer(ITIMER_REAL, &often, nullptr);
    for (int value = 0; taken < 300;)
        value = tiny(value) & 0xffff;
    setitimer(ITIMER_REAL, &never, nullptr);
}

struct Cleanup {
    ~Cleanup() { cleanups = cleanups + 1; }
};

static void on_fault(int) { throw 7; }

__attribute__((noipa)) static long load(const long *address) { return *address; }

CALLED static long load_with_cleanup(const long *address) {
    Cleanup cleanup;
    return load(address);
}

int main() {
    take_backtraces();
    struct sigaction action = {};
    action.sa_handler = on_fault;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    int caught = 0;
    for (int i = 0; i < 3; i++) {
        try {
            try {
                load_with_cleanup(nowhere);
            } catch (...) {
                throw;
            }
        } catch (int number) {
            caught += number;
        }
    }
    printf("%d cut, %d caught, %d cleanups\n", cut, caught, cleanups);
}
