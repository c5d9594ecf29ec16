// usage: compute [mdwe]
// Repeats a computation that keeps registers, flags and the red zone busy, and checks each result.
#include "protocol.h"
#include <poll.h>
#include <sys/auxv.h>

#define PR_SET_MDWE 65
#define PR_MDWE_REFUSE_EXEC_GAIN 1

static volatile uint64_t seed = 1;

__attribute__((noinline)) static uint64_t mix(void) {
  volatile uint64_t locals[14] = {0};
  uint64_t a = seed, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9, j = 10;
  double real = 1;
  for (int round = 0; round < 200000; round++) {
    a = a * 6364136223846793005u + j;
    b += a < c, c ^= a >> 7, d += c > b ? e : f, e += d ^ g, f -= e, g += f < h, h ^= g + a;
    i += h, j += i > a;
    locals[round % 14] += i;
    real = real * 0.5 + (double)(a & 255);
  }
  for (int index = 0; index < 14; index++) a += locals[index];
  return a ^ b ^ c ^ d ^ e ^ f ^ g ^ h ^ i ^ j ^ (uint64_t)(real * 1e9);
}

#ifdef __aarch64__
// A system call discards the predicates, and all but 128 bits of each vector.
__attribute__((target("+sve"))) static int sve_state_survives(void) {
  uint64_t rounds = 1000000, sum, lanes;
  __asm__ volatile("ptrue p1.d; mov z1.d, #3\n"
                   "1: subs %0, %0, #1; b.ne 1b\n"
                   "uaddv d1, p1, z1.d; fmov %1, d1; cntd %2"
                   : "+r"(rounds), "=r"(sum), "=r"(lanes) : : "v1", "p1", "cc");
  return sum == 3 * lanes;
}
#endif

int main(int count, char **arguments) {
  (void)arguments;
  // Kernels before 6.3 have no such restriction to get in the way.
  if (count > 1) CHECK(prctl(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0) == 0 || errno == EINVAL);
  uint64_t expected = mix();
  puts("ready");
  int ready;
  do {
    CHECK(mix() == expected);
#ifdef __aarch64__
    if (getauxval(AT_HWCAP) & HWCAP_SVE) CHECK(sve_state_survives());
#endif
    CHECK(nanosleep(&(struct timespec){.tv_nsec = 300000}, NULL) == 0);
    CHECK((ready = poll(&(struct pollfd){.events = POLLIN}, 1, 0)) >= 0);
  } while (!ready);
  puts("ok");
}
