/* Preloaded, it refuses segmented sends as a device without UDP segmentation offload does. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int sendmmsg(int socket, struct mmsghdr *messages, unsigned count, int flags) {
    if (count && messages->msg_hdr.msg_controllen) {
        errno = EIO;
        return -1;
    }
    return syscall(SYS_sendmmsg, socket, messages, count, flags);
}
