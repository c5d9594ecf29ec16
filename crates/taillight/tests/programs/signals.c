/* A timer interrupts a loop that is nearly all hooks. With an argument, the handler jumps out. */
#include "fixture.h"
#include <setjmp.h>
#include <sys/time.h>

enum { SIGNALS = 3000 };
static volatile long handled, calls;
static sigjmp_buf back;
static int jumps;

EMPTY(leaf)
EMPTY(in_handler)

static void handler(int signal) {
    in_handler();
    handled += signal == SIGALRM;
    if (jumps)
        siglongjmp(back, 1);
}

int main(int argc, char **argv) {
    static char alternate[1 << 20];
    jumps = argc > 1 && argv[1];
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    if (!sigsetjmp(back, 1))
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (; handled < SIGNALS; calls++)
        leaf();
    signal(SIGALRM, SIG_IGN);
    printf("%ld %ld\n", handled, calls);
}
