/* Stops the recorder and overfills the ring. A child lets the recorder go on once this process sleeps. */
#include "fixture.h"

enum { CALLS = 6000000 };

EMPTY(leaf)
EMPTY(after)

CALLED void flood(void) {
    for (int i = 0; i < CALLS; i++)
        leaf();
    usleep(300000);
}

UNTRACED static int sleeps(pid_t pid) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

int main(void) {
    pid_t recorder = getppid(), self = getpid();
    kill(recorder, SIGSTOP);
    pid_t child = fork();
    if (!child) {
        while (!sleeps(self))
            usleep(1000);
        usleep(100000);
        _exit(kill(recorder, SIGCONT));
    }
    flood();
    reap(child);
    for (int i = 0; i < 100; i++)
        usleep(10000), after();
}
