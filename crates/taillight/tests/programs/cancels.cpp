// Cancels threads at any instruction of a loop of short calls, and prints how many ran their cleanup.
#include "fixture.h"
#include <pthread.h>

static int cleanups;
static volatile bool is_spinning;

struct CountedCleanup {
    ~CountedCleanup() { cleanups++; }
};

CALLED static int tiny(int value) { OPAQUE(); return value + 1; }

static void spin() {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
    for (int value = 0;; is_spinning = true)
        value = tiny(value) & 0xffff;
}

// The compiler cannot tell that a call through this never throws.
static void (*volatile spinner)() = spin;

static void *run(void *) {
    CountedCleanup cleanup;
    spinner();
    return nullptr;
}

int main() {
    for (int i = 0; i < 50; i++) {
        pthread_t thread;
        is_spinning = false;
        CHECK(pthread_create(&thread, nullptr, run, nullptr) == 0);
        while (!is_spinning)
            usleep(100);
        CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, nullptr) == 0);
    }
    printf("%d\n", cleanups);
}
