/* watched [NAME]: a server with no probes, whose worker takes a byte from a pipe for each piece of work.
 * NAME names the worker. It prints "ready", and obeys a letter a line until its input ends:
 * s stalls the worker for 700 ms, and c says whether the C library's code is still the original.
 * With WATCHED_NOISE set it reads no input, and writes escape sequences until a file named "stop" exists. */
#include "fixture.h"

#include <pthread.h>
#include <sys/prctl.h>

static int work[2];

CALLED void compute(void) { burn(200e-6); }

CALLED void sync_disk(void) { usleep(700000); OPAQUE(); }

CALLED void handle(char order) {
    compute();
    if (order == 's') sync_disk();
    OPAQUE();
}

static void *serve(void *name) {
    prctl(PR_SET_NAME, name);
    for (char order; read(work[0], &order, 1) == 1;) handle(order);
    return NULL;
}

static void *send_work(void *unused) {
    while (write(work[1], "w", 1) == 1) usleep(5000);
    return unused;
}

/* A hash of the C library's code. */
static unsigned library_hash(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    unsigned hash = 0;
    for (char line[512]; fgets(line, sizeof line, maps);) {
        unsigned long from, to;
        if (strstr(line, " r-xp ") && strstr(line, "/libc.so") && sscanf(line, "%lx-%lx", &from, &to) == 2)
            for (; from < to; from++) hash = hash * 31 + *(const volatile unsigned char *)from;
    }
    fclose(maps);
    return hash;
}

int main(int argc, char **argv) {
    /* Where Yama limits ptrace, this lets a recorder that is not an ancestor attach. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    unsigned original = library_hash();
    pthread_t thread;
    CHECK(pipe(work) == 0);
    CHECK(pthread_create(&thread, NULL, serve, argc > 1 ? argv[1] : "worker") == 0);
    CHECK(pthread_create(&thread, NULL, send_work, NULL) == 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    if (getenv("WATCHED_NOISE")) {
        for (double deadline = seconds() + 300; access("stop", F_OK) != 0 && seconds() < deadline; usleep(20000)) {
            puts("\033[2Jnoise");
            fputs("noise\n", stderr);
        }
        return 7;
    }
    for (int order; (order = getchar()) != EOF;) {
        if (order == 's') CHECK(write(work[1], "s", 1) == 1);
        if (order == 'c') puts(library_hash() == original ? "original" : "patched");
    }
}
