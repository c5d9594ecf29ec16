/* The least that a tracer can do: each hook reads the cycle counter and makes one store. */
#include <stdint.h>
#include <string.h>
#include <x86intrin.h>

enum { SLOTS = 1 << 21 };
uint64_t ring[SLOTS];
static __thread uint64_t next __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void fault_in(void) { memset(ring, 1, sizeof ring); }

void __cyg_profile_func_enter(void *function, void *site) {
    (void)site;
    ring[next++ % SLOTS] = __rdtsc() << 20 ^ (uint64_t)function;
}

void __cyg_profile_func_exit(void *function, void *site) {
    (void)function, (void)site;
    ring[next++ % SLOTS] = __rdtsc() << 20;
}
