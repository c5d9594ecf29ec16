/* Keeps values in every kind of register across calls, and prints what comes out. */
#include "fixture.h"
#include <stdarg.h>

#ifdef __aarch64__
#include <arm_sve.h>
#define VECTORS __attribute__((target("+sve")))
VECTORS __attribute__((noipa)) static svfloat64_t scale(svbool_t lanes, svfloat64_t values) { return svmul_x(lanes, values, 1.5); }
VECTORS static double through_vectors(double start) { return svaddv(svptrue_b64(), scale(svptrue_b64(), svdup_f64(start))); }
#else
typedef double Wide __attribute__((vector_size(32)));
#define VECTORS __attribute__((target("avx")))
VECTORS __attribute__((noipa)) static Wide scale(Wide values) { return values * 1.5; }
VECTORS static double through_vectors(double start) {
    Wide scaled = scale((Wide){start, start + 1, start + 2, start + 3});
    return scaled[0] + scaled[1] * scaled[2] - scaled[3];
}
#endif

/* The compiler knows which registers this leaves alone, and keeps the caller's values in them. */
CALLED static long small(long value) { OPAQUE(); return value + 1; }

__attribute__((noipa)) static double across_a_call(long a, long b, long c, long d, long e, double x, double y) {
    long f = a * b, g = c * d, h = e * a, i = b * e;
    double z = x * y;
    __asm__ volatile("" : "+r"(f), "+r"(g), "+r"(h), "+r"(i));
    return (small(a) ^ b ^ c ^ d ^ e ^ f ^ g ^ h ^ i) + x - y + z;
}

__attribute__((noipa)) static double variadic(int count, ...) {
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count-- > 0)
        sum += va_arg(list, double);
    va_end(list);
    return sum;
}

__attribute__((noipa)) static long double extended(long double value) { return value / 3; }

__attribute__((noipa)) static long with_static_chain(long outer) {
    CALLED long inner(long value) { return outer += value; }
    return inner(2) + inner(3);
}

int main(void) {
    long double sum = 0;
    for (long i = 0; i < 3000; i++) {
        errno = i;
        sum += across_a_call(i, i + 1, i + 2, i + 3, i + 4, i * 0.5, 3) + variadic(3, 0.25, 0.5, (double)i);
        sum += extended(i) + with_static_chain(i) + through_vectors(i);
        CHECK(errno == i);
    }
    printf("%.6Lf\n", sum);
}
