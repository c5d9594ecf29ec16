/* storm [SECONDS]: asks a pipe how full it is, over and over. Without SECONDS, until standard input closes. */
#include "fixture.h"
#include <pthread.h>
#include <sys/ioctl.h>

static int ends[2];
static volatile int stopped;

CALLED int read_register(void) {
    int bytes;
    CHECK(ioctl(ends[0], FIONREAD, &bytes) == 0);
    return bytes;
}

CALLED void *poll_device(void *unused) {
    while (!stopped)
        CHECK(read_register() == 0);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    CHECK(!pipe(ends) && !pthread_create(&thread, NULL, poll_device, NULL) && !pthread_setname_np(thread, "poller"));
    if (argc > 1)
        while (seconds_on(CLOCK_PROCESS_CPUTIME_ID) < atof(argv[1]))
            usleep(10000);
    else
        pause_for_test();
    stopped = 1;
    CHECK(!pthread_join(thread, NULL));
    puts("done");
}
