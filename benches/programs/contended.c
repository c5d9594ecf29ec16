/* Four threads take one mutex as fast as they can. Prints the milliseconds for a million turns, once steady. */
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile long turns;

static void *contend(void *unused) {
    for (;;) {
        pthread_mutex_lock(&mutex);
        for (volatile int i = 0; i < 200; i++) {}
        turns++;
        pthread_mutex_unlock(&mutex);
        for (volatile int i = 0; i < 200; i++) {}
    }
    return unused;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(void) {
    pthread_t thread;
    for (int i = 0; i < 4; i++)
        pthread_create(&thread, NULL, contend, NULL);
    usleep(500000);
    double began = seconds();
    long before = turns;
    sleep(1);
    printf("%f\n", (seconds() - began) * 1e9 / (turns - before));
}
