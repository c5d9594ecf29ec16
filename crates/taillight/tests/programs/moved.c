/* moved HOW: computes in `work` until its input ends, once its code is no plain mapping of a file.
 *   copy    its text is copied to anonymous memory at the same addresses, as huge-page loaders do
 *   exit    its main thread has exited
 *   memfd   it has executed a copy of itself from a memfd */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

extern char __start_hot[];
static volatile long sum;

__attribute__((noipa, section("hot"), aligned(4096))) static void work(void) {
    for (int i = 0; i < 10000000; i++)
        sum++;
}

static void *run(void *unused) {
    puts("ready");
    fflush(stdout);
    struct pollfd input = {0, POLLIN, 0};
    for (int round = 0; round < 50 || poll(&input, 1, 0) == 0; round++)
        work();
    exit(0);
    return unused;
}

int main(int count, char **arguments) {
    const char *how = count > 1 ? arguments[1] : "";
    if (!strcmp(how, "copy")) {
        char *copy = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(copy, __start_hot, 4096);
        mprotect(copy, 4096, PROT_READ | PROT_EXEC);
        if (mremap(copy, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, __start_hot) == MAP_FAILED)
            return 1;
        /* This makes the kernel report the mapping again. */
        mprotect(__start_hot, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    } else if (!strcmp(how, "memfd")) {
        int copy = memfd_create("copy", MFD_CLOEXEC);
        sendfile(copy, open("/proc/self/exe", O_RDONLY), NULL, 1 << 30);
        fexecve(copy, (char *[]){"moved", NULL}, environ);
        return 1;
    } else if (!strcmp(how, "exit")) {
        pthread_t thread;
        pthread_create(&thread, NULL, run, NULL);
        pthread_exit(NULL);
    }
    run(NULL);
}
