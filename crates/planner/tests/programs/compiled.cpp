// Code whose shape is the compiler's choice: switches, tail calls, cold paths and exceptions.
#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#define CASE extern "C" __attribute__((noinline))

static volatile long calls = 100;

CASE long leaf(long x) { return x * 3 + 1; }

CASE __attribute__((cold)) long rare(long x) { return x - calls; }

CASE long dense_switch(long x) {
  switch (x % 8) {
    case 0: return rare(x) + 2;
    case 1: return leaf(x);
    case 2: return x << 3;
    case 3: return x / 7;
    case 4: return x ^ 0x55;
    case 5: x += 9; [[fallthrough]];
    case 6: return x * x;
    default: return -1;
  }
}

static long (*volatile pointer)(long) = leaf;

CASE long through_pointer(long x) { return pointer(x + 1); }

CASE double variadic(int count, ...) {
  va_list arguments;
  va_start(arguments, count);
  double sum = 0;
  while (count--) sum += va_arg(arguments, double);
  va_end(arguments);
  return sum;
}

CASE long double extended(long x) { return x / 3.0L; }

CASE long throws_one_in_four(long x) {
  if (x % 4 == 0) throw std::runtime_error("a multiple of four");
  return x;
}

CASE long rethrows(long x) {
  try {
    return throws_one_in_four(x) + 1;
  } catch (...) {
    pointer = leaf;
    throw;
  }
}

CASE long catches(long x) {
  try {
    return rethrows(x) + 1;
  } catch (const std::exception &error) {
    return error.what()[2];
  }
}

int main() {
  for (long x = 0; x < calls; x++)
    std::printf("%ld %ld %g %Lg %ld\n", dense_switch(x), through_pointer(x), variadic(calls / 50, 0.5, 1.0 * x), extended(x), catches(x));
}
