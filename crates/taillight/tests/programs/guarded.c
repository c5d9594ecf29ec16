/* Makes itself hard to patch in the way that its argument names, and then works until it is released. */
#include "fixture.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

EMPTY(work)
EMPTY(has_breakpoint)

static void kill_on_mmap(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) == 0);
}

static int reserve(char *address, long bytes) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    return mmap(address, bytes, PROT_NONE, flags, -1, 0) != MAP_FAILED;
}

static void fill_addresses_near_code(void) {
    const long page = 4096, step = 1 << 20, reach = 5L << 29;
    char *middle = (char *)((long)work & -step);
    for (char *address = middle - reach; address < middle + reach; address += step)
        if (!reserve(address, step))
            for (long offset = 0; offset < step; offset += page)
                reserve(address + offset, page);
}

static void *receive_all(void *unused) {
    int pair[2];
    char header[8];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && recv(pair[0], header, sizeof header, MSG_WAITALL) < 0);
    return unused;
}

int main(int count, char **arguments) {
    const int set_mdwe = 65;
    /* The heap is made now, while it can be. */
    void *volatile first = malloc(1);
    free(first);
    CHECK(count == 2);
    if (strcmp(arguments[1], "seccomp") == 0)
        kill_on_mmap();
    if (strcmp(arguments[1], "crowded") == 0)
        fill_addresses_near_code();
    if (strcmp(arguments[1], "no-new-code") == 0)
        CHECK(prctl(set_mdwe, 1, 0, 0, 0) == 0 || errno == EINVAL);
    if (strcmp(arguments[1], "breakpoint") == 0)
        CHECK(pwrite(open("/proc/self/mem", O_RDWR), "\xcc", 1, (off_t)has_breakpoint) == 1);
    if (strcmp(arguments[1], "receiving") == 0)
        CHECK(pthread_create(&(pthread_t){0}, NULL, receive_all, NULL) == 0);
    if (strcmp(arguments[1], "undumpable") == 0) {
        CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
        for (double until = seconds() + 0.3; seconds() < until;)
            for (int i = 0; i < 1000; i++)
                work();
        return 0;
    }
    pause_for_test();
    for (int i = 0; i < 10; i++)
        work();
}
