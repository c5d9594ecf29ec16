/* What the test programs share. */
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))
#define UNTRACED __attribute__((no_instrument_function))
#define INLINED static inline __attribute__((always_inline))
/* Keeps the compiler from removing or merging what is around it. */
#define OPAQUE() __asm__ volatile("" ::: "memory")
#define EMPTY(name) CALLED void name(void) { OPAQUE(); }
#define CHECK(fact) ((fact) ? (void)0 : (fprintf(stderr, "%s failed: %s\n", #fact, strerror(errno)), _exit(99)))

UNTRACED static inline double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

UNTRACED static inline double seconds(void) { return seconds_on(CLOCK_MONOTONIC); }

/* Uses this much CPU time, nearly all in the caller's own code. */
UNTRACED INLINED void burn(double length) {
    for (double until = seconds_on(CLOCK_THREAD_CPUTIME_ID) + length; seconds_on(CLOCK_THREAD_CPUTIME_ID) < until;)
        for (int i = 0; i < 100000; i++)
            OPAQUE();
}

/* Waits for a child, which must have succeeded. */
UNTRACED static inline void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, __WALL) == child && status == 0);
}

#ifdef __aarch64__
#define HASHED_BYTES 64
#else
#define HASHED_BYTES 32
#endif

/* A hash of a function's first bytes, by which a program sees that it has been patched. */
UNTRACED static inline unsigned code_hash(void (*function)(void)) {
    unsigned hash = 0;
    for (int i = 0; i < HASHED_BYTES; i++)
        hash = hash * 31 + ((const volatile unsigned char *)function)[i];
    return hash;
}

/* Calls a function until its code no longer has this hash. */
UNTRACED static inline void call_until_patched(void (*function)(void), unsigned original) {
    for (double deadline = seconds() + 300; code_hash(function) == original;) {
        CHECK(seconds() < deadline);
        for (int i = 0; i < 1000; i++)
            function();
    }
}

/* Says that the program has got this far, and waits for the test to close standard input. */
UNTRACED static inline void pause_for_test(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
}
