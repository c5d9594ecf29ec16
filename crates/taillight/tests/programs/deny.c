/* deny WHAT COMMAND...: runs the command under a seccomp filter that fails one kind of system call. */
#include "fixture.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* The call fails if the argument is at least `least`. */
static const struct rule {
    const char *what;
    unsigned call, argument, least, error;
} rules[] = {
    {"shared-memory", SYS_shmget, 1, 0, ENOSPC},
    {"writable-code", SYS_mprotect, 2, PROT_READ | PROT_WRITE | PROT_EXEC, EACCES},
    {"perf", SYS_perf_event_open, 0, 0, EPERM},
};

int main(int argc, char **argv) {
    CHECK(argc > 2);
    const struct rule *rule = rules;
    while (strcmp(rule->what, argv[1]))
        CHECK(++rule < rules + sizeof rules / sizeof *rules);
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, rule->call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * rule->argument),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, rule->least, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | rule->error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
    CHECK(execvp(argv[2], argv + 2) == 0);
}
