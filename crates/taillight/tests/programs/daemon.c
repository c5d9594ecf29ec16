/* Leaves its parent, closes every descriptor, and reuses their numbers for a file that must stay empty. */
#include "fixture.h"
#include <fcntl.h>
#include <pthread.h>

EMPTY(serve)

static void *thread(void *unused) {
    serve();
    return unused;
}

int main(void) {
    pid_t parent = getpid();
    if (fork())
        return 0;
    setsid();
    while (getppid() == parent)
        usleep(1000);
    for (int fd = 0; fd < 1024; fd++)
        close(fd);
    for (int fd = 0; fd < 64; fd++)
        CHECK(open("untouched", O_WRONLY | O_CREAT, 0600) == fd);
    pthread_t id;
    CHECK(!pthread_create(&id, NULL, thread, NULL) && !pthread_join(id, NULL));
    serve();
}
