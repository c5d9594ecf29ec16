/* Plants waits of 1 to 50 ms in a worker, and prints the thread and the function to blame for each.
 *
 * usage: holdups ROUNDS LONGEST_MS KIND...
 *
 * The worker waits for the next thread by the first kind, that one for the next by the second, and so on.
 * The last thread is one of two culprits, which computes or sleeps. The others are only victims.
 */
#include "fixture.h"
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum kind { MUTEX, RWLOCK, CONDITION, SEMAPHORE, FUTEX, PIPE, UNIX, TCP, EPOLL, KINDS };
static const char *const NAMES[KINDS] = {"mutex", "rwlock", "condition", "semaphore", "futex",
                                         "pipe",  "unix",   "tcp",       "epoll"};
enum { MOST_LINKS = 4, CULPRITS = 2, USUAL_REQUESTS = 10 };

/* The way in which one thread waits for the next. */
struct link {
    enum kind kind;
    pthread_mutex_t mutex;
    pthread_rwlock_t rwlock;
    pthread_cond_t condition;
    sem_t semaphore;
    atomic_int is_done;
    int ends[2];
    /* Posted once the next thread is sure to hold this one up. */
    sem_t ready;
} links[MOST_LINKS];

static int link_count;
static sem_t starts[CULPRITS];
static atomic_int has_entered;
static double length;
static int sleeps;

static void open_link(struct link *link, const char *name) {
    while (strcmp(NAMES[link->kind], name))
        CHECK(++link->kind < KINDS);
    if (link->kind == PIPE)
        CHECK(pipe(link->ends) == 0);
    if (link->kind == UNIX)
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, link->ends) == 0);
    if (link->kind == TCP) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        socklen_t size = sizeof address;
        int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
        CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
        CHECK(getsockname(listener, (void *)&address, &size) == 0);
        link->ends[1] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connect(link->ends[1], (void *)&address, size) == 0);
        CHECK(setsockopt(link->ends[1], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
        link->ends[0] = accept(listener, NULL, NULL);
    }
    if (link->kind == EPOLL) {
        struct epoll_event event = {.events = EPOLLIN | EPOLLET};
        link->ends[0] = epoll_create1(0);
        link->ends[1] = eventfd(0, 0);
        CHECK(epoll_ctl(link->ends[0], EPOLL_CTL_ADD, link->ends[1], &event) == 0);
    }
}

CALLED void hold(struct link *link) {
    if (link->kind == MUTEX)
        pthread_mutex_lock(&link->mutex);
    if (link->kind == RWLOCK)
        pthread_rwlock_wrlock(&link->rwlock);
    sem_post(&link->ready);
}

CALLED void let_go(struct link *link) {
    const uint64_t one = 1;
    switch (link->kind) {
    case MUTEX: pthread_mutex_unlock(&link->mutex); break;
    case RWLOCK: pthread_rwlock_unlock(&link->rwlock); break;
    case CONDITION:
        pthread_mutex_lock(&link->mutex);
        link->is_done = 1;
        pthread_mutex_unlock(&link->mutex);
        pthread_cond_signal(&link->condition);
        break;
    case SEMAPHORE: sem_post(&link->semaphore); break;
    case FUTEX:
        link->is_done = 1;
        syscall(SYS_futex, &link->is_done, FUTEX_WAKE_PRIVATE, 1);
        break;
    default: CHECK(write(link->ends[1], &one, sizeof one) == sizeof one);
    }
    OPAQUE();
}

CALLED void take(struct link *link) {
    struct epoll_event event;
    switch (link->kind) {
    case MUTEX: pthread_mutex_lock(&link->mutex), pthread_mutex_unlock(&link->mutex); break;
    case RWLOCK: pthread_rwlock_rdlock(&link->rwlock), pthread_rwlock_unlock(&link->rwlock); break;
    case CONDITION:
        pthread_mutex_lock(&link->mutex);
        while (!atomic_exchange(&link->is_done, 0))
            pthread_cond_wait(&link->condition, &link->mutex);
        pthread_mutex_unlock(&link->mutex);
        break;
    case SEMAPHORE: CHECK(sem_wait(&link->semaphore) == 0); break;
    case FUTEX:
        while (!atomic_exchange(&link->is_done, 0))
            syscall(SYS_futex, &link->is_done, FUTEX_WAIT_PRIVATE, 0, NULL);
        break;
    case EPOLL: CHECK(epoll_wait(link->ends[0], &event, 1, -1) == 1); break;
    default: CHECK(read(link->ends[0], &event, sizeof(uint64_t)) == sizeof(uint64_t));
    }
    OPAQUE();
}

CALLED void compact_table(void) { burn(length); }

CALLED void flush_journal(void) {
    usleep(length * 1e6);
    OPAQUE();
}

static void *culprit(void *start) {
    pthread_setname_np(pthread_self(), start == starts ? "janitor" : "archiver");
    for (struct link *link = &links[link_count - 1]; sem_wait(start) == 0;) {
        hold(link);
        while (!has_entered)
            usleep(20);
        if (sleeps)
            flush_journal();
        else
            compact_table();
        let_go(link);
    }
    return NULL;
}

static void *relay(void *own) {
    pthread_setname_np(pthread_self(), "relay");
    for (struct link *link = own; sem_wait(&link[1].ready) == 0;) {
        hold(link);
        take(link + 1);
        let_go(link);
    }
    return NULL;
}

CALLED void handle(int is_planted) {
    if (is_planted) {
        has_entered = 1;
        take(links);
    }
    OPAQUE();
}

int main(int argc, char **argv) {
    pthread_t thread;
    link_count = argc - 3;
    CHECK(link_count >= 1 && link_count <= MOST_LINKS);
    for (int i = 0; i < link_count; i++)
        open_link(&links[i], argv[3 + i]);
    for (int i = 0; i < CULPRITS; i++)
        CHECK(pthread_create(&thread, NULL, culprit, &starts[i]) == 0);
    for (int i = 0; i + 1 < link_count; i++)
        CHECK(pthread_create(&thread, NULL, relay, &links[i]) == 0);
    pthread_setname_np(pthread_self(), "worker");

    for (int round = 0; round < atoi(argv[1]); round++) {
        for (int i = 0; i < USUAL_REQUESTS; i++) {
            usleep(100);
            handle(0);
        }
        int chosen = rand() % CULPRITS;
        sleeps = rand() % 2;
        length = 1e-3 * (1 + (atof(argv[2]) - 1) * rand() / RAND_MAX);
        has_entered = 0;
        sem_post(&starts[chosen]);
        CHECK(sem_wait(&links[0].ready) == 0);
        handle(1);
        printf("%s %s %.3f\n", chosen ? "archiver" : "janitor", sleeps ? "flush_journal" : "compact_table", length * 1e3);
    }
}
