/* The slowest call of `handle` comes long before any other. With an argument, each has that many callees. */
#include <stdlib.h>
#include <unistd.h>

static volatile long sum;

__attribute__((noipa)) static void step(void) { sum++; }

__attribute__((noipa)) static void handle(int is_slow, int steps) {
  if (is_slow) usleep(200000);
  for (int i = 0; i < 50000; i++) sum++;
  for (int i = 0; i < steps; i++) step();
}

int main(int count, char **arguments) {
  int steps = count > 1 ? atoi(arguments[1]) : 0;
  handle(1, steps);
  usleep(700000);
  for (int i = 0; i < 2000; i++) handle(0, steps);
}
