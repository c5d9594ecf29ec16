/* echo FAULT: a UDP echo server on a free loopback port, which it prints. A message of one byte ends it.
 * drop loses every hundredth message, twice repeats it, stall sleeps and work computes for 200 ms at the
 * 500th. */
#include "fixture.h"
#include <arpa/inet.h>

CALLED void rebuild_index(void) { burn(0.2); }

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int server = socket(AF_INET, SOCK_DGRAM, 0), room = 1 << 22;
    CHECK(argc == 2 && !bind(server, (void *)&address, length) && !getsockname(server, (void *)&address, &length));
    CHECK(!setsockopt(server, SOL_SOCKET, SO_RCVBUF, &room, sizeof room));
    printf("ready\n%d\n", ntohs(address.sin_port));
    fflush(stdout);
    char message[2048];
    for (long count = 1, size; (size = recvfrom(server, message, sizeof message, 0, (void *)&address, &length)) > 1; count++) {
        if (count == 500 && !strcmp(argv[1], "stall"))
            usleep(200000);
        if (count == 500 && !strcmp(argv[1], "work"))
            rebuild_index();
        int copies = count % 100 ? 1 : !strcmp(argv[1], "drop") ? 0 : 1 + !strcmp(argv[1], "twice");
        while (copies--)
            sendto(server, message, size, 0, (void *)&address, length);
    }
}
