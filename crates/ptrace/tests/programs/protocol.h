// A program says "ready", runs until a line or the end arrives on its input, and reports.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                         \
  do {                                                                           \
    if (!(condition)) {                                                          \
      printf("line %d: %s is false (errno %d)\n", __LINE__, #condition, errno);  \
      _exit(1);                                                                  \
    }                                                                            \
  } while (0)

__attribute__((constructor)) static void set_up(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  // Under Yama this lets a tracer attach that is not the parent.
  prctl(PR_SET_PTRACER, getppid());
}

static inline void await_input(void) {
  char byte;
  CHECK(read(0, &byte, 1) >= 0);
}

static inline int64_t now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline pthread_t start(void *(*function)(void *), void *argument) {
  pthread_t thread;
  int error;
  // `clone` fails while another thread is in `exec`.
  while ((error = pthread_create(&thread, NULL, function, argument)) == EAGAIN) {}
  CHECK(error == 0);
  return thread;
}
