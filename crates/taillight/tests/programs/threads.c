/* A crowd of threads, and then thousands of short ones. Prints how many segments are left mapped. */
#include "fixture.h"
#include <pthread.h>

enum { CROWD = 40, SHORT = 3000 };
static pthread_barrier_t together;

EMPTY(task)

static void *thread(void *name) {
    pthread_setname_np(pthread_self(), name);
    task();
    if (!strcmp(name, "crowd"))
        pthread_barrier_wait(&together);
    return NULL;
}

int main(void) {
    pthread_t ids[CROWD];
    pthread_barrier_init(&together, NULL, CROWD);
    for (int i = 0; i < CROWD; i++)
        CHECK(!pthread_create(&ids[i], NULL, thread, "crowd"));
    for (int i = 0; i < CROWD; i++)
        pthread_join(ids[i], NULL);
    for (int i = 0; i < SHORT; i++)
        CHECK(!pthread_create(ids, NULL, thread, "=1+1\033[2J") && !pthread_join(ids[0], NULL));

    char line[512];
    int segments = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        segments += strstr(line, "/SYSV") != NULL;
    fclose(maps);
    printf("%d\n", segments);
}
