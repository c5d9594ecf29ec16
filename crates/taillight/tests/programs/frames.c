/* frames KIND: spins under a kind of frame that is hard to unwind. */
#include "fixture.h"
#include <pthread.h>
#include <sys/mman.h>

CALLED void spin(void) { burn(0.3); }

static void on_signal(int number) {
    (void)number;
    spin();
    OPAQUE();
}

CALLED void interrupted(void) {
    CHECK(signal(SIGUSR1, on_signal) != SIG_ERR && !raise(SIGUSR1));
}

CALLED void realigned(int bytes) {
    char aligned[64] __attribute__((aligned(64))), sized[bytes];
    __asm__ volatile("" ::"r"(aligned), "r"(sized) : "memory");
    spin();
    OPAQUE();
}

CALLED void roomy(void) {
    char buffer[40000];
    memset(buffer, 1, sizeof buffer);
    spin();
    __asm__ volatile("" ::"r"(buffer) : "memory");
}

CALLED void read_clock(void) {
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 0.3)
        for (int i = 0; i < 10000; i++)
            seconds();
}

/* Assembly that gives its symbols neither a type nor a size. */
__asm__(".pushsection .text; by_label: .cfi_startproc; inner_label: dec %rdi; jnz inner_label; ret; .cfi_endproc; .popsection");
void by_label(long rounds);

CALLED void run_assembly(void) {
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 0.3)
        by_label(1000000);
}

CALLED void run_generated(void) {
    /* push rbp; mov rbp, rsp; loop: dec rdi; jnz loop; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    memcpy(page, code, sizeof code);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    CHECK(map && fprintf(map, "%lx %zx script: hot loop\n", (unsigned long)page, sizeof code) > 0 && !fclose(map));
    puts(path);
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < 0.3)
        ((void (*)(long))page)(1000000);
}

CALLED void *in_thread(void *unused) {
    spin();
    pthread_exit(unused);
}

CALLED void in_child(void) {
    spin();
    _exit(0);
}

CALLED void start_others(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, in_thread, NULL) && !pthread_join(thread, NULL));
    pid_t child = fork();
    if (!child)
        in_child();
    reap(child);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (argc > 2)
        pause_for_test();
    if (!strcmp(argv[1], "signal"))
        interrupted();
    else if (!strcmp(argv[1], "realigned"))
        realigned(100 * argc);
    else if (!strcmp(argv[1], "roomy"))
        roomy();
    else if (!strcmp(argv[1], "vdso"))
        read_clock();
    else if (!strcmp(argv[1], "assembly"))
        run_assembly();
    else if (!strcmp(argv[1], "generated"))
        run_generated();
    else
        start_others();
    OPAQUE();
}
