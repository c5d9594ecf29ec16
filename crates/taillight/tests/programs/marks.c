/* Uses every probe, in C or C++. With an argument, it begins that many requests that never end. */
#include "fixture.h"

#include <pthread.h>
#include <taillight.h>

static const uint64_t IDS[] = {7, 0x7f0012345678, UINT64_MAX};

static void *callback(void *unused) {
    for (int i = 2; i >= 0; i--) {
        TL_REQUEST_STAGE("compress", IDS[i], "callback");
        TL_REQUEST_END("compress", IDS[i]);
    }
    return unused;
}

int main(int argc, char **argv) {
    int evaluated = 0;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 3; i++) {
            TL_REQUEST_BEGIN("compress", IDS[i]);
            TL_SPAN_BEGIN("submit");
            TL_SPAN_BEGIN("copy");
            TL_SPAN_END();
            TL_SPAN_END();
            TL_REQUEST_WAIT("compress", IDS[i], "device");
            TL_COUNTER("depth", -++evaluated);
        }
        usleep(2000);
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, callback, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    TL_REQUEST_END("compress", 7);
    TL_REQUEST_BEGIN("compress", 8);
    TL_SPAN_END();
    TL_TRIGGER("missed deadline");
    for (long id = argc > 1 ? atol(argv[1]) : 0; id > 0; id--) TL_REQUEST_BEGIN("leak", id);
    printf("%d\n", evaluated);
    return 0;
}
