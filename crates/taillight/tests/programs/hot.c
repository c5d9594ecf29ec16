/* A loop that must be muted, and that changes what it does once it has been. */
#include "fixture.h"
#include <pthread.h>
#include <sys/prctl.h>

static volatile int late;

EMPTY(hot)
EMPTY(warm)
EMPTY(cold)
INLINED void inlined(void) { OPAQUE(); }

CALLED void poll_once(void) {
    for (int i = 0; i < 4; i++)
        hot(), inlined();
    if (late)
        warm();
}

UNTRACED static void run_for(double length) {
    for (double end = seconds() + length; seconds() < end;)
        for (int i = 0; i < 1000; i++)
            poll_once();
}

/* Waits until the function's code has been restored and patched again: a window. */
UNTRACED static void run_through_window(unsigned original) {
    for (double deadline = seconds() + 60; code_hash(hot) != original; poll_once())
        CHECK(seconds() < deadline);
    call_until_patched(poll_once, code_hash(poll_once));
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    unsigned original = code_hash(hot);
    if (!strcmp(mode, "undumpable")) {
        /* The kernel refuses the memory of the child. */
        CHECK(!prctl(PR_SET_DUMPABLE, 0));
        pid_t child = fork();
        if (child)
            return reap(child), 0;
        mode = "timed";
    }
    if (!strcmp(mode, "daemon")) {
        /* The grandchild starts only once the recorder is no longer its ancestor. */
        pid_t first = getpid();
        if (fork())
            return 0;
        while (getppid() == first)
            usleep(1000);
        if (fork())
            return 0;
        mode = "briefly";
    }
    if (!strcmp(mode, "timed")) {
        cold();
        run_for(atof(argv[2]));
        cold();
        return 0;
    }
    call_until_patched(hot, original);
    if (!strcmp(mode, "fork")) {
        pid_t child = fork();
        if (!child) {
            CHECK(code_hash(hot) == original);
            call_until_patched(hot, original);
            exit(0);
        }
        reap(child);
    } else if (!strcmp(mode, "briefly")) {
        run_for(0.3);
    } else if (!strcmp(mode, "pthread_exit")) {
        pthread_exit(NULL);
    } else if (!strcmp(mode, "setuid")) {
        CHECK(!setgid(65534) && !setuid(65534));
        char command[128];
        snprintf(command, sizeof command, "grep -q '^Uid:.0' /proc/%d/task/*/status", getpid());
        CHECK(system(command));
        cold();
    } else {
        run_for(0.3);
        late = 1;
        cold();
        for (int i = 0; i < 5; i++)
            run_for(0.1), run_through_window(original);
    }
}
