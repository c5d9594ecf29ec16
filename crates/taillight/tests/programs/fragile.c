/* fragile WHAT: does one thing that a careless tracer would break. */
#include "fixture.h"
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

EMPTY(hot)
EMPTY(work)

UNTRACED static long status_kb(const char *key) {
    char line[256];
    long kb = -1;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, key, strlen(key)))
            kb = atol(line + strlen(key));
    fclose(status);
    return kb;
}

UNTRACED static void set_limit(int resource, long bytes) {
    CHECK(!setrlimit(resource, &(struct rlimit){bytes, bytes}));
}

/* Ends with the only thread's own exit, which does not end a process that has another. */
UNTRACED static void stay_single_threaded(void) {
    for (int i = 0; i < 3000000; i++)
        hot();
    CHECK(status_kb("Threads:") == 1);
    syscall(SYS_exit, 0);
}

UNTRACED static void lock_memory(void) {
    static char touched_by_locking[1 << 20];
    set_limit(RLIMIT_MEMLOCK, 8 << 20);
    CHECK(!mlockall(MCL_CURRENT | MCL_FUTURE));
    unsigned char is_resident;
    CHECK(!mincore((void *)((long)(touched_by_locking + (1 << 19)) & -getpagesize()), 1, &is_resident) && is_resident);
    long locked_kb = status_kb("VmLck:");
    CHECK(locked_kb > 1024 && locked_kb < 8192);
    CHECK(mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    CHECK(status_kb("VmLck:") >= locked_kb + 1024);
    for (int i = 0; i < 100000; i++)
        work();
}

UNTRACED static void lock_too_much(void) {
    set_limit(RLIMIT_MEMLOCK, 1 << 20);
    CHECK(mlockall(MCL_CURRENT) && errno == ENOMEM && status_kb("VmLck:") == 0);
}

/* Takes most of 256 MB, which is the limit already or becomes it here. */
UNTRACED static void fill_address_space(long megabytes) {
    set_limit(RLIMIT_AS, 256 << 20);
    void *volatile block = malloc(megabytes << 20);
    CHECK(block);
    for (int i = 0; i < 1000000; i++)
        work();
    free(block);
}

static void first_calls(void) {
    for (int i = 0; i < 100000; i++)
        work();
}

/* Prints how many bytes of a new stack a thread's first calls use. */
UNTRACED static void *measure_stack(void *unused) {
    static unsigned char stack[1 << 16];
    static ucontext_t back, coroutine;
    memset(stack, 0xa5, sizeof stack);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.uc_link = &back;
    makecontext(&coroutine, first_calls, 0);
    swapcontext(&back, &coroutine);
    size_t unused_bytes = 0;
    while (stack[unused_bytes] == 0xa5)
        unused_bytes++;
    printf("%zu\n", sizeof stack - unused_bytes);
    fflush(stdout);
    return unused;
}

UNTRACED static void measure_stacks(void) {
    measure_stack(NULL);
    pthread_t id;
    CHECK(!pthread_create(&id, NULL, measure_stack, NULL) && !pthread_join(id, NULL));
    /* The second child runs no fork handler. */
    for (int is_raw = 0; is_raw < 2; is_raw++) {
        pid_t child = is_raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
        if (!child)
            measure_stack(NULL), _exit(0);
        reap(child);
    }
}

UNTRACED static void burn_in_handler(int signal) { burn(0.1 + 0 * signal); }

/* The stack has room for one signal frame, above a page that may not be touched. */
UNTRACED static void use_small_signal_stack(void) {
    long page = getpagesize(), bytes = sysconf(_SC_MINSIGSTKSZ) + 1024;
    char *guard = mmap(NULL, page + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(guard != MAP_FAILED && !mprotect(guard, page, PROT_NONE));
    stack_t seen, small = {.ss_sp = guard + page, .ss_size = bytes};
    CHECK(!sigaltstack(&small, NULL) && !sigaltstack(NULL, &seen));
    CHECK(seen.ss_sp == small.ss_sp && seen.ss_size == small.ss_size);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = burn_in_handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

/* Children start, by `fork` and by `exec`, and end while the recorder is stopped. Prints their pids. */
UNTRACED static void outlast_stopped_recorder(char *self, int final_signal) {
    pid_t recorder = getppid();
    kill(recorder, SIGSTOP);
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (!child) {
            work();
            if (i % 2)
                execl(self, self, "work", NULL);
            exit(0);
        }
        reap(child);
        dprintf(1, "%d\n", child);
    }
    kill(recorder, final_signal);
    while (final_signal == SIGKILL && getppid() == recorder)
        usleep(1000);
}

static volatile int is_child, children;

UNTRACED static void fork_and_reap(int signal) {
    pid_t child = fork();
    is_child = !child;
    if (child) {
        reap(child);
        children += signal == SIGALRM;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
    }
}

UNTRACED static void fork_from_handlers(int is_limited) {
    if (is_limited)
        set_limit(RLIMIT_AS, 256 << 20);
    signal(SIGALRM, fork_and_reap);
    raise(SIGALRM);
    while (children < 60) {
        work();
        if (is_child)
            _exit(0);
    }
    signal(SIGALRM, SIG_IGN);
}

UNTRACED static void lock_and_load(void) {
    set_limit(RLIMIT_MEMLOCK, 8 << 20);
    CHECK(!mlockall(MCL_CURRENT | MCL_FUTURE));
    long before_kb = status_kb("VmLck:");
    void *plugin = dlopen("./libplugin.so", RTLD_NOW);
    CHECK(plugin);
    ((void (*)(int))dlsym(plugin, "run"))(1);
    CHECK(status_kb("VmLck:") < before_kb + 1024);
}

UNTRACED static void fork_in_new_namespace(void) {
    CHECK(!unshare(CLONE_NEWUSER | CLONE_NEWIPC));
    pid_t child = fork();
    if (!child)
        work(), _exit(0);
    reap(child);
}

static pthread_barrier_t together;

UNTRACED static void *work_in_crowd(void *unused) {
    work();
    pthread_barrier_wait(&together);
    pthread_barrier_wait(&together);
    return unused;
}

/* Prints the kB of shared memory that the process has while a thousand threads live. */
UNTRACED static void start_crowd(void) {
    enum { THREADS = 1000 };
    pthread_t ids[THREADS];
    pthread_barrier_init(&together, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&ids[i], NULL, work_in_crowd, NULL));
    pthread_barrier_wait(&together);
    printf("%ld\n", status_kb("RssShmem:") / (getpagesize() / 4096));
    pthread_barrier_wait(&together);
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
}

UNTRACED static int recorder_may_use(int cpu) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", getppid());
    DIR *tasks = opendir(path);
    CHECK(tasks);
    int may = 0;
    cpu_set_t cpus;
    for (struct dirent *task; (task = readdir(tasks));)
        if (atoi(task->d_name) && !sched_getaffinity(atoi(task->d_name), sizeof cpus, &cpus))
            may |= CPU_ISSET(cpu, &cpus);
    closedir(tasks);
    return may;
}

/* Pins itself, and polls until no thread of the recorder may run on its CPU. */
UNTRACED static void poll_pinned(void) {
    int cpu = sched_getcpu();
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    CHECK(!sched_setaffinity(0, sizeof cpus, &cpus));
    for (double deadline = seconds() + 60; recorder_may_use(cpu); work())
        CHECK(seconds() < deadline);
}

UNTRACED int main(int argc, char **argv) {
    CHECK(argc > 1);
    const char *what = argv[1];
    if (!strcmp(what, "single-threaded"))
        stay_single_threaded();
    else if (!strcmp(what, "lock"))
        lock_memory();
    else if (!strcmp(what, "lock-too-much"))
        lock_too_much();
    else if (!strcmp(what, "allocate") && argc > 2)
        fill_address_space(atol(argv[2]));
    else if (!strcmp(what, "stack"))
        measure_stacks();
    else if (!strcmp(what, "signal-stack"))
        use_small_signal_stack();
    else if (!strcmp(what, "stop"))
        outlast_stopped_recorder(argv[0], SIGCONT);
    else if (!strcmp(what, "kill"))
        outlast_stopped_recorder(argv[0], SIGKILL);
    else if (!strcmp(what, "fork-in-handler"))
        fork_from_handlers(argc > 2);
    else if (!strcmp(what, "lock-and-load"))
        lock_and_load();
    else if (!strcmp(what, "new-namespace"))
        fork_in_new_namespace();
    else if (!strcmp(what, "crowd"))
        start_crowd();
    else if (!strcmp(what, "pin"))
        poll_pinned();
    else
        work();
}
