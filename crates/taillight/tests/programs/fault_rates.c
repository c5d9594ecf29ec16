/* Takes 2,000 page faults slowly in `trickle`, and then 120,000 quickly in `burst`. */
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 2000 };

static volatile long sum;

static void touch(char *pages, int pause) {
    for (int page = 0; page < PAGES; page++) {
        pages[page * PAGE] = 1;
        for (int i = 0; i < pause; i++)
            sum++;
    }
    madvise(pages, PAGES * PAGE, MADV_DONTNEED);
}

__attribute__((noipa)) static void trickle(char *pages) {
    touch(pages, 400000);
    sum++;
}

__attribute__((noipa)) static void burst(char *pages) {
    for (int round = 0; round < 60; round++)
        touch(pages, 0);
}

int main(void) {
    char *pages = mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, PAGES * PAGE, MADV_NOHUGEPAGE);
    trickle(pages);
    burst(pages);
}
