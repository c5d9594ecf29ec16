/* Functions whose parameters tests/values.rs looks up. None is run. */
#include <stdbool.h>
#include <stdint.h>

#define KEPT __attribute__((noinline, used))

enum colour { RED = -1, GREEN };
struct header { uint16_t kind; int8_t delta; };
struct hidden;
typedef struct request {
    uint32_t len;
    struct header head;
    const char *path;
    char name[12];
    unsigned flag : 1;
    struct request *next;
    union { long number; double real; };
    struct hidden *hidden;
    char tail[];
} request_t;
struct mixed { double real; int whole; };
struct pair { long first, second; };
struct large { long words[4]; int last; };

volatile long sink;

KEPT short scalars(int8_t small, double real, unsigned count, bool flag, enum colour colour) {
    sink = small + (long)real + count + flag + colour;
    return sink;
}

KEPT request_t *serve(const request_t *req, const char *text) {
    sink = req->len + *text;
    return req->next;
}

KEPT void many(long a, long b, long c, long d, long e, long f, int g, long h, long i, short j) {
    sink = a + b + c + d + e + f + g + h + i + j;
}

KEPT void after_structs(struct mixed mixed, struct pair pair, struct large large, int n) {
    sink = mixed.whole + pair.second + large.last + n;
}

KEPT struct large returns_large(int n) {
    return (struct large){.last = n};
}

KEPT int variadic(const char *format, ...) {
    return *format;
}

/* It is both inlined and compiled on its own, so its entry has an abstract origin. */
int also_inlined(int x, long y) {
    sink = y;
    return x;
}

static __attribute__((noinline)) void drops_one(int unused, int kept) {
    (void)unused;
    sink = kept;
}

int main(int argc, char **argv) {
    (void)argv;
    drops_one(argc + 1, argc);
    drops_one(argc + 2, argc * 3);
    return also_inlined(argc, 2);
}
