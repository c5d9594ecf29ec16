/* labels MICROSECONDS [DISTINCT]: 600 requests, of which those of one route take that long.
 * With DISTINCT, that many requests, each with a label of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "taillight.h"

static void spin(long microseconds) {
    struct timespec began, now;
    clock_gettime(CLOCK_MONOTONIC, &began);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - began.tv_sec) * 1000000 + (now.tv_nsec - began.tv_nsec) / 1000 < microseconds);
}

int main(int argc, char **argv) {
    char text[200];
    for (int id = 0; argc > 2 && id < atoi(argv[2]); id++) {
        TL_REQUEST_BEGIN("get", id);
        TL_REQUEST_LABEL("get", id, text, sprintf(text, "/user/%d", id));
        TL_REQUEST_END("get", id);
    }
    memset(text, 'x', sizeof text);
    for (int id = 0; argc == 2 && id < 600; id++) {
        TL_REQUEST_BEGIN("get", id);
        if (id % 6 == 0) {
            TL_REQUEST_LABEL("get", id, "replaced", 8);
            TL_REQUEST_LABEL("get", id, "/search?q=secret", 7);
            spin(atol(argv[1]));
        } else if (id % 6 == 1) {
            TL_REQUEST_LABEL("get", id, "=caf\xc3\xa9\033[2J", 10);
        } else if (id % 6 == 2) {
            TL_REQUEST_LABEL("get", id, text, sizeof text);
        } else if (id % 6 == 3) {
            TL_REQUEST_LABEL("get", id, "8 bytes!", 8);
        } else if (id % 6 == 4) {
            /* cppcheck-suppress nullPointer ; none of its 0 bytes is read */
            TL_REQUEST_LABEL("get", id, NULL, 0);
        }
        TL_REQUEST_END("get", id);
    }
}
