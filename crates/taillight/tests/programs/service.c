/* service [EVERY [FIRST]]: serves requests, and sleeps for 30 ms in every so many among the first so many.
 * With no arguments it prints "ready", and then obeys a letter a line, between which it serves on. */
#include "fixture.h"

#include <fcntl.h>
#include <taillight.h>

EMPTY(leaf)

CALLED void sync_disk(int microseconds) { usleep(microseconds); OPAQUE(); }

CALLED void handle(int stall) {
    static uint64_t id;
    TL_REQUEST_BEGIN("get", ++id);
    for (double until = seconds() + 20e-6; seconds() < until;) leaf();
    if (stall) sync_disk(stall);
    TL_REQUEST_END("get", id);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        for (int i = 1; i <= 30000; i++) handle(i % atoi(argv[1]) == 0 && (argc < 3 || i <= atoi(argv[2])) ? 30000 : 0);
        return 0;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    fcntl(0, F_SETFL, O_NONBLOCK);
    puts("ready");
    for (char order = 0; read(0, &order, 1) != 0; order = 0) {
        handle(order == 's' ? 300000 : 0);
        if (order == 't') TL_TRIGGER("missed deadline");
        if (order == 'c') abort();
        if (order == 's' || order == 't') puts("done");
    }
}
