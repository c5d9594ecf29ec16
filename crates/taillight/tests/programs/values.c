/* Passes and returns values of several types, and pointers that lead nowhere. */
#include "fixture.h"
#include <sys/mman.h>

#define KEPT __attribute__((noipa))

struct request {
    long id;
    short length;
    const char *path;
};

KEPT int receive(int round) {
    int packets = round % 4 == 0 ? 32 : 0;
    for (volatile int i = 0; i < packets * 1000; i++) {}
    return packets;
}

KEPT int serve(const struct request *request, const char *verb) {
    OPAQUE();
    return request && verb ? -1 : -2;
}

KEPT int jumps(int round) { return receive(round * 4); }

int main(void) {
    for (int round = 0; round < 100; round++)
        receive(round);
    char *page = mmap(NULL, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(page + (1 << 16), 1 << 16, PROT_NONE) == 0);
    char *last_word = strcpy(page + (1 << 16) - 4, "PUT");
    serve(&(struct request){1, -7, "/index"}, "GET");
    serve(&(struct request){2, 300, NULL}, last_word);
    serve((void *)8, last_word + 4);
    return jumps(1) + jumps(2) + jumps(3) != 96;
}
