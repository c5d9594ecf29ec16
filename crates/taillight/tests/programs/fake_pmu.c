/* Stands in for a PMU, inside this process alone. Its perf events are pages of its own making, and
 * its one counter goes up by 1000 in each call of `counted`. It needs `rdpmc` to fault. */
#include "fixture.h"
#include "raw_seccomp.h"
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

/* It passes 2^48 on the way, where real counters wrap. */
static volatile unsigned long counter = (1UL << 48) - 50500, reads;

UNTRACED static void emulate(int number, siginfo_t *info, void *context) {
    (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (number == SIGSYS) {
        struct perf_event_mmap_page page = {.index = 1, .offset = 7, .cap_user_rdpmc = 1, .pmc_width = 48};
        registers[REG_RAX] = memfd_create("page", 0);
        CHECK(write(registers[REG_RAX], &page, sizeof page) == sizeof page);
        return;
    }
    CHECK(!memcmp((void *)registers[REG_RIP], "\x0f\x33", 2) && registers[REG_RCX] == 0);
    registers[REG_RAX] = counter & 0xffffffff;
    registers[REG_RDX] = counter >> 32 & 0xffff;
    registers[REG_RIP] += 2;
    reads++;
}

CALLED void counted(void) { counter += reads ? 1000 : 0; }
CALLED void uncounted(void) { counter += reads ? 1 : 0; }

int main(void) {
    struct sigaction action = {.sa_sigaction = emulate, .sa_flags = SA_SIGINFO};
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(!sigaction(SIGSYS, &action, NULL) && !sigaction(SIGSEGV, &action, NULL));
    /* The runtime would not make a call that it knows to be trapped. */
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !raw_seccomp(&program));
    for (double deadline = seconds() + 60; reads < 200 && seconds() < deadline; usleep(1000)) {
        counted();
        uncounted();
    }
}
