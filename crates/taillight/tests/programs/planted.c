/* planted SEED FAULTS SHORTEST_MS LONGEST_MS: serves 10,000 requests on a worker thread, with faults
 * planted in some. It prints the id, kind and place of each. With -DSPANS, each step is a span. */
#include "fixture.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <taillight.h>

#ifdef SPANS
#define STEP(name, work) do { TL_SPAN_BEGIN(name); work; TL_SPAN_END(); } while (0)
#else
#define STEP(name, work) work
#endif

enum { REQUESTS = 10000, KINDS = 5, REGION = 1 << 30 };
enum { NONE, CODE, BLOCKED, PREEMPTED, PAGE_FAULTS, QUEUED };
static const char *const EXPECTED[] = {"", "code rehash", "blocked flush_log", "preempted hog", "page_faults grow_buffer", "queued inbox"};

static struct { int kind; double length; } plan[REQUESTS];
static sem_t inbox, outbox, hog_wanted;
static atomic_int current, hogging;
static char *region;

UNTRACED INLINED void spin(double length) {
    for (double until = seconds() + length; seconds() < until;)
        for (int i = 0; i < 1000; i++) OPAQUE();
}

CALLED void rehash(double length) { spin(length); }
CALLED void flush_log(double length) { usleep(length * 1e6); OPAQUE(); }
CALLED void parse(void) { spin(3e-6); }

CALLED void grow_buffer(double length) {
    char *page = region;
    for (double until = seconds() + length; seconds() < until && page < region + REGION; page += 4096) *page = 1;
}

CALLED void look_up(int kind, double length) {
    spin(5e-6);
    if (kind == CODE) STEP("rehash", rehash(length));
    if (kind == BLOCKED) STEP("flush_log", flush_log(length));
    if (kind == PAGE_FAULTS) STEP("grow_buffer", grow_buffer(length));
    if (kind == PREEMPTED) {
        hogging = 1;
        sem_post(&hog_wanted);
        while (hogging) sched_yield();
    }
    OPAQUE();
}

UNTRACED static void share_a_cpu(const char *name) {
    cpu_set_t cpus;
    int first = 0;
    CHECK(sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0);
    while (!CPU_ISSET(first, &cpus)) first++;
    CPU_ZERO(&cpus);
    CPU_SET(first, &cpus);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0 && pthread_setname_np(pthread_self(), name) == 0);
}

UNTRACED static void *hog(void *unused) {
    share_a_cpu("hog");
    for (; sem_wait(&hog_wanted) == 0; hogging = 0) spin(plan[current].length);
    return unused;
}

static void *worker(void *unused) {
    share_a_cpu("worker");
    while (sem_wait(&inbox) == 0) {
        int id = current;
        if (plan[id].kind == QUEUED) {
            TL_REQUEST_BEGIN("compact", id);
            spin(plan[id].length);
            TL_REQUEST_END("compact", id);
        }
        TL_REQUEST_STAGE("get", id, "serve");
        STEP("parse", parse());
        STEP("look_up", look_up(plan[id].kind, plan[id].length));
        TL_REQUEST_END("get", id);
        if (plan[id].kind == PAGE_FAULTS) madvise(region, REGION, MADV_DONTNEED);
        sem_post(&outbox);
    }
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    srand48(atol(argv[1]));
    double shortest = atof(argv[3]) / 1e3, longest = atof(argv[4]) / 1e3;
    for (int planted = 0; planted < atoi(argv[2]);) {
        int id = lrand48() % REQUESTS;
        if (plan[id].kind) continue;
        plan[id].kind = 1 + planted++ % KINDS;
        plan[id].length = shortest * pow(longest / shortest, drand48());
        printf("%d %s\n", id, EXPECTED[plan[id].kind]);
    }
    region = mmap(NULL, REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(region != MAP_FAILED);
    madvise(region, REGION, MADV_NOHUGEPAGE);
    CHECK(!sem_init(&inbox, 0, 0) && !sem_init(&outbox, 0, 0) && !sem_init(&hog_wanted, 0, 0));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, worker, NULL) == 0 && pthread_create(&thread, NULL, hog, NULL) == 0);
    for (int id = 0; id < REQUESTS; id++) {
        TL_REQUEST_BEGIN("get", id);
        current = id;
        TL_REQUEST_WAIT("get", id, "inbox");
        sem_post(&inbox);
        sem_wait(&outbox);
    }
}
