/* Makes a child in each way that there is. */
#include "fixture.h"
#include <spawn.h>
#include <sys/syscall.h>

EMPTY(in_parent)
EMPTY(in_fork)
EMPTY(in_clone)
EMPTY(in_vfork)
EMPTY(in_new_image)

UNTRACED static void repeat(void (*function)(void)) {
    for (int i = 0; i < 5000; i++)
        function();
}

int main(int argc, char **argv) {
    char *again[] = {argv[0], "again", NULL};
    if (argc > 1) {
        in_new_image();
        return 0;
    }
    pid_t forked = fork();
    if (!forked)
        repeat(in_fork), exit(0);
    pid_t cloned = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!cloned)
        repeat(in_clone), _exit(0);
    repeat(in_parent);
    reap(forked);
    reap(cloned);

    pid_t child = vfork();
    if (!child) {
        in_vfork();
        execv(again[0], again);
        _exit(1);
    }
    reap(child);
    CHECK(!posix_spawn(&child, again[0], NULL, NULL, again, environ));
    reap(child);
}
