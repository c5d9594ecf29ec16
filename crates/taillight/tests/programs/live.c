/* Runs short functions on several threads, under signals, and checks every result, while a test attaches
 * and detaches. It obeys the lines "call" and "code" on standard input, and ends when that is closed. */
#include "fixture.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/time.h>
#ifdef PROBES
#include "taillight.h"
#endif
#ifndef SIGNAL_PERIOD_US
#define SIGNAL_PERIOD_US 200
#endif

extern const char __executable_start[], etext[];
static atomic_int is_over;

/* Each starts and ends with several short instructions, so that threads are often inside a region. */
CALLED static unsigned long mix(unsigned long a, unsigned long b) { OPAQUE(); return (a ^ b) * 31 + (a >> 3); }
CALLED static unsigned long choose(unsigned long a) {
    switch (a % 6) {
    case 0: return mix(a, 1) + 1;
    case 1: return mix(a, 7);
    case 2: return a + 5;
    case 3: return mix(a, a >> 1) ^ 3;
    case 4: return a * 9;
    default: return ~a;
    }
}
CALLED static unsigned long chain(void) {
    unsigned long value = 1;
    for (int i = 0; i < 2000; i++)
        value = choose(value) + i;
    return value;
}
CALLED static void asked(void) {
#ifdef PROBES
    TL_SPAN_BEGIN("asked span");
    TL_SPAN_END();
#endif
    OPAQUE();
}

static unsigned long expected;

/* It lingers, so that a stop often finds the interrupted address in a signal frame. */
static void on_signal(int number) {
    for (volatile int i = 0; i < 3000 + number; i++) {}
}

static void *compute(void *has_signal_stack) {
    if (has_signal_stack) {
        stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        CHECK(sigaltstack(&stack, NULL) == 0);
    }
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    while (!is_over) {
        for (int i = 0; i < 10; i++)
            CHECK(chain() == expected);
        usleep(300);
    }
    return NULL;
}

static void *compute_once(void *unused) {
    CHECK(chain() == expected);
    return unused;
}

static void *start_threads(void *unused) {
    while (!is_over) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, compute_once, NULL) == 0 && pthread_join(thread, NULL) == 0);
        usleep(2000);
    }
    return unused;
}

static void *wait_for_nothing(void *unused) {
    int poller = epoll_create1(0);
    struct epoll_event event;
    while (!is_over)
        CHECK(epoll_wait(poller, &event, 1, 50) == 0);
    return unused;
}

static unsigned long hash_of_code(void) {
    unsigned long hash = 0;
    for (const volatile char *byte = __executable_start; byte != etext; byte++)
        hash = hash * 31 + *byte;
    return hash;
}

int main(void) {
    unsigned long original = hash_of_code();
    expected = chain();
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, SIGNAL_PERIOD_US}, {0, SIGNAL_PERIOD_US}}, NULL);

    void *(*routines[])(void *) = {compute, compute, start_threads, wait_for_nothing};
    pthread_t threads[4];
    for (long i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, routines[i], (void *)(i % 2)) == 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        for (int i = 0; i < 100 && strcmp(line, "call\n") == 0; i++)
            asked();
        puts(hash_of_code() == original ? "original" : "patched");
    }
    is_over = 1;
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    puts("correct");
}
