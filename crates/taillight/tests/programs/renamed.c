/* A worker takes the name of each task: 50 times, 6 ms as "get", 2 ms as "put", and a sleep as "idle". */
#include "fixture.h"
#include <pthread.h>
#include <sys/prctl.h>

CALLED void get(void) { burn(0.006); }
CALLED void put(void) { burn(0.002); }

static void *work(void *unused) {
    for (int task = 0; task < 50; task++) {
        prctl(PR_SET_NAME, "get");
        get();
        prctl(PR_SET_NAME, "put");
        put();
        prctl(PR_SET_NAME, "idle");
        usleep(2000);
    }
    return unused;
}

int main(void) {
    pthread_t worker;
    CHECK(!pthread_create(&worker, NULL, work, NULL) && !pthread_join(worker, NULL));
}
