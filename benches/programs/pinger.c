/* pinger SOCKET: has redis count, one request at a time, until standard input is closed. Prints the
 * requests, the wrong replies, and the longest wait in ms. */
#include "../../crates/taillight/tests/programs/fixture.h"
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    CHECK(argc == 2 && strlen(argv[1]) < sizeof address.sun_path);
    strcpy(address.sun_path, argv[1]);
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(server, (struct sockaddr *)&address, sizeof address) == 0);
    long requests = 0, wrong = 0;
    double longest = 0;
    while (requests % 1000 || poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) == 0) {
        char reply[32] = {0}, expected[32];
        double began = seconds();
        CHECK(write(server, "INCR n\r\n", 8) == 8 && read(server, reply, sizeof reply - 1) > 0);
        double waited = seconds() - began;
        longest = waited > longest ? waited : longest;
        snprintf(expected, sizeof expected, ":%ld\r\n", ++requests);
        wrong += strcmp(reply, expected) != 0;
    }
    printf("%ld %ld %f\n", requests, wrong, longest * 1e3);
}
