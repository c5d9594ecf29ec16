/* Waits that end badly, or that test the tracing of system calls. The argument says which. */
#include "fixture.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
static int there[2], back[2];

static pthread_t start(void *(*function)(void *), const char *name) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, function, NULL) == 0);
    pthread_setname_np(thread, name);
    return thread;
}

INLINED void *take_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(second);
    abort();
}

CALLED void *transfer(void *unused __attribute__((unused))) { return take_both(&accounts, &ledger); }
CALLED void *audit(void *unused __attribute__((unused))) { return take_both(&ledger, &accounts); }

CALLED void *forget(void *unused __attribute__((unused))) {
    pthread_mutex_lock(&ledger);
    return NULL;
}

CALLED void *post(void *unused __attribute__((unused))) {
    pthread_mutex_lock(&ledger);
    abort();
}

CALLED void *echo(void *unused __attribute__((unused))) {
    for (char byte; read(there[0], &byte, 1) == 1;)
        CHECK(write(back[1], &byte, 1) == 1);
    return NULL;
}

CALLED void exchange(int times) {
    for (char byte = 0; times-- > 0;)
        CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
}

CALLED int next_job(int jobs) {
    char byte;
    return read(jobs, &byte, 1) == 1;
}

/* Asks for work from deeper in its stack than it waits for its backend. */
CALLED void *proxy(void *jobs) {
    for (char byte = 0; next_job(*(int *)jobs);)
        CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    return NULL;
}

CALLED void *slow_echo(void *unused __attribute__((unused))) {
    for (char byte; read(there[0], &byte, 1) == 1 && usleep(1000) == 0;)
        CHECK(write(back[1], &byte, 1) == 1);
    return NULL;
}

static void feed_proxy(void) {
    int jobs[2];
    pthread_t thread;
    start(slow_echo, "backend");
    CHECK(pipe(jobs) == 0 && pthread_create(&thread, NULL, proxy, jobs) == 0);
    for (int i = 0; i < 30; i++)
        CHECK(usleep(5000) == 0 && write(jobs[1], "", 1) == 1);
    CHECK(close(jobs[1]) == 0 && pthread_join(thread, NULL) == 0);
}

CALLED void ask_outside(void) {
    char byte;
    CHECK(read(0, &byte, 1) == 1);
}

static void note_cancel(void *flag) { *(int *)flag = 1; }

static int was_cancelled;

CALLED void *read_until_cancelled(void *unused __attribute__((unused))) {
    pthread_cleanup_push(note_cancel, &was_cancelled);
    echo(NULL);
    pthread_cleanup_pop(0);
    return NULL;
}

CALLED void nap(void) {
    for (int i = 0; i < 3; i++)
        usleep(2000);
    OPAQUE();
}

/* Sleeps on a stack that has nothing readable above it. */
static void nap_on_small_stack(void) {
    enum { BYTES = 1 << 16 };
    static ucontext_t outer, inner;
    char *stack = mmap(NULL, 2 * BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(stack, BYTES, PROT_READ | PROT_WRITE) == 0 && getcontext(&inner) == 0);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = BYTES};
    inner.uc_link = &outer;
    makecontext(&inner, nap, 0);
    CHECK(swapcontext(&outer, &inner) == 0);
}

/* One descriptor's number stands for a file, and then for a pipe. */
CALLED void reuse_descriptor(void) {
    int file = open("journal", O_CREAT | O_WRONLY, 0600);
    static char block[1 << 22];
    CHECK(write(file, block, sizeof block) == sizeof block && fsync(file) == 0);
    usleep(200000);
    CHECK(dup2(back[0], file) == file);
    pid_t child = fork();
    if (child == 0) {
        usleep(200000);
        _exit(write(back[1], block, 1) != 1);
    }
    CHECK(read(file, block, 1) == 1);
    reap(child);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2 && pipe(there) == 0 && pipe(back) == 0 && pthread_barrier_init(&both, NULL, 2) == 0);
    if (!strcmp(argv[1], "deadlock")) {
        start(transfer, "teller");
        start(audit, "auditor");
        sleep(1);
    } else if (!strcmp(argv[1], "exited")) {
        pthread_join(start(forget, "leaver"), NULL);
        start(post, "clerk");
        sleep(1);
    } else if (!strcmp(argv[1], "exchange")) {
        start(echo, "echo");
        exchange(atoi(argv[2]));
    } else if (!strcmp(argv[1], "proxy")) {
        feed_proxy();
    } else if (!strcmp(argv[1], "outside")) {
        ask_outside();
    } else if (!strcmp(argv[1], "cancel")) {
        pthread_t thread = start(read_until_cancelled, "reader");
        exchange(1);
        usleep(20000);
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0 && was_cancelled);
    } else if (!strcmp(argv[1], "coroutine")) {
        nap_on_small_stack();
    } else {
        reuse_descriptor();
    }
}
