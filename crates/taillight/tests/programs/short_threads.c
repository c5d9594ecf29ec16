/* Runs 1,000 threads, one after another. Each ends before a sample of it is due. */
#include <pthread.h>
#include <time.h>

static void *briefly(void *unused) {
  struct timespec used;
  do {
    for (volatile int i = 0; i < 20000; i++) {
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  } while (used.tv_nsec < 500000);
  return unused;
}

int main(void) {
  for (int i = 0; i < 1000; i++) {
    pthread_t thread;
    pthread_create(&thread, NULL, briefly, NULL);
    pthread_join(thread, NULL);
  }
}
