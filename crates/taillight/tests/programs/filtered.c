/* filtered HOW [COMMAND...]: installs a seccomp filter that kills at any system call that the program
 * itself does not need. HOW is `prctl`, `syscall`, `raw` (past the C library) or `strict`. */
#include "fixture.h"
#include "raw_seccomp.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

EMPTY(hot)
EMPTY(in_thread)
EMPTY(in_child)

static volatile int is_filtered, thread_is_done;

UNTRACED static void *thread(void *unused) {
    while (!is_filtered) {}
    in_thread();
    thread_is_done = 1;
    for (;;) {}
    return unused;
}

/* The listed calls get `if_listed`, and all others `otherwise`. */
UNTRACED static void install(const char *how, const int *calls, int count, unsigned if_listed, unsigned otherwise) {
    struct sock_filter filter[32] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (int i = 0; i < count; i++)
        filter[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], count - i, 0);
    filter[1 + count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, otherwise);
    filter[2 + count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, if_listed);
    struct sock_fprog program = {3 + count, filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (!strcmp(how, "prctl"))
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
    else if (!strcmp(how, "syscall"))
        CHECK(!syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program));
    else
        CHECK(!raw_seccomp(&program));
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 8) < 0 && errno == EFAULT);
    if (argc > 2) {
        const int denied[] = {SYS_shmget, SYS_shmat, SYS_shmctl};
        install(argv[1], denied, 3, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
        CHECK(!execvp(argv[2], argv + 2));
    }
    if (!strcmp(argv[1], "strict")) {
        CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
        hot();
        syscall(SYS_exit, 0);
    }
    pthread_t id;
    CHECK(!pthread_create(&id, NULL, thread, NULL));
    const int allowed[] = {SYS_write, SYS_exit_group, SYS_clock_gettime, SYS_clone, SYS_set_robust_list, SYS_wait4,
                           /* A thread that is still starting makes these. */
                           SYS_rseq, SYS_rt_sigprocmask};
    install(argv[1], allowed, 8, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
    is_filtered = 1;
    call_until_patched(hot, code_hash(hot));
    while (!thread_is_done) {}
    pid_t child = fork();
    if (!child)
        in_child(), _exit(0);
    /* Nothing can save the child from a filter that the runtime has not seen. */
    if (strcmp(argv[1], "raw"))
        reap(child);
    else
        wait(NULL);
}
