// usage: churn [leaderless|exec]
// Threads start and end all the time, and each adds to a counter. Prints the counter's address.
#include "protocol.h"

static atomic_long counter;
static atomic_int is_done;
static char **command;

static void *count(void *unused) {
  for (int round = 0; round < 1000; round++) counter++;
  return unused;
}

static void *spawn(void *unused) {
  while (!is_done) {
    pthread_t first = start(count, NULL), second = start(count, NULL);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
  }
  return unused;
}

static void *finish(void *unused) {
  await_input();
  puts("ok");
  exit(0);
  return unused;
}

static void *execute(void *unused) {
  usleep(1000);
  execv(command[0], (char *[]){command[0], "exec", "again", NULL});
  CHECK(0);
  return unused;
}

int main(int count, char **arguments) {
  command = arguments;
  start(spawn, NULL);
  start(spawn, NULL);
  start(finish, NULL);
  if (count < 3) printf("ready %p\n", (void *)&counter);
  if (count > 1 && !strcmp(arguments[1], "leaderless")) pthread_exit(NULL);
  if (count > 1 && !strcmp(arguments[1], "exec")) start(execute, NULL);
  for (;;) pause();
}
