/* Replaces and instruments what a careless hook would call. None of them may be entered from one. */
#include "fixture.h"
#include <pthread.h>
#include <sys/syscall.h>

static _Alignas(16) char arena[1 << 22];
static size_t used;
static __thread int inside;

UNTRACED static void *take(size_t bytes) {
    CHECK(!inside++);
    void *block = arena + __atomic_fetch_add(&used, (bytes + 15) & ~15ul, __ATOMIC_RELAXED);
    inside--;
    return block;
}

void *malloc(size_t bytes) { return take(bytes); }
void *calloc(size_t count, size_t bytes) { return take(count * bytes); }
void *realloc(void *old, size_t bytes) { return old ? memmove(take(bytes), old, bytes) : take(bytes); }
void free(void *block) { (void)block; }
int clock_gettime(clockid_t clock, struct timespec *time) { return syscall(SYS_clock_gettime, clock, time); }

void *memcpy(void *to, const void *from, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

static void *thread(void *unused) {
    for (int i = 0; i < 100; i++)
        free(malloc(i));
    return unused;
}

int main(void) {
    pthread_t id;
    CHECK(!pthread_create(&id, NULL, thread, NULL) && !pthread_join(id, NULL));
}
