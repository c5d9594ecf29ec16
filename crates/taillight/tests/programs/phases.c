/* Faults in pages to warm up, works and sleeps by turns, and faults in a burst half way through. */
#include "fixture.h"
#include <sys/mman.h>

enum { ROUNDS = 60, PAGE = 4096 };

CALLED void touch(long pages) {
    char *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise(memory, pages * PAGE, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++)
        ((volatile char *)memory)[page * PAGE] = 1;
    CHECK(!munmap(memory, pages * PAGE));
}

CALLED void warm_up(void) { touch(500); OPAQUE(); }
CALLED void burst(void) { touch(2000); OPAQUE(); }
CALLED void work(void) { burn(0.004); }
CALLED void doze(void) { usleep(10000); OPAQUE(); }

int main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        if (round < 8)
            warm_up();
        if (round == ROUNDS * 2 / 3)
            burst();
        work();
        doze();
    }
}
