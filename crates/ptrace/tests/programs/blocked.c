// usage: blocked KIND [MILLISECONDS]
// One thread makes one blocking call. Prints "RESULT ERRNO MICROSECONDS".
#include "protocol.h"
#include <linux/futex.h>
#include <poll.h>
#include <pty.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

static char data[1 << 20];

// Kept out of the registers, where it would tell one call from the next.
static volatile int64_t began;

static void ignore(int signal) { (void)signal; }

static long vfork_until_input(void) {
  if (vfork() == 0) {
    await_input();
    _exit(0);
  }
  return 0;
}

static void *sleep_for_ever(void *unused) {
  for (;;) pause();
  return unused;
}

static long vfork_beside_a_sleeper(void) {
  start(sleep_for_ever, NULL);
  return vfork_until_input();
}

// Each call must get its own full timeout, although it looks like the one before.
static long receive_repeatedly(int milliseconds) {
  struct timeval limit = {milliseconds / 1000, milliseconds % 1000 * 1000};
  CHECK(setsockopt(0, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
  long result;
  do {
    began = now_us();
    result = recv(0, data, 1, 0);
  } while (result == 1);
  return result;
}

// Reads a raw terminal that already holds `typed`.
static long read_terminal(int least_bytes, int milliseconds, const char *typed) {
  int master, terminal;
  struct termios raw = {0};
  cfmakeraw(&raw);
  raw.c_cc[VMIN] = least_bytes;
  raw.c_cc[VTIME] = milliseconds / 100;
  CHECK(openpty(&master, &terminal, NULL, &raw, NULL) == 0 && write(master, typed, strlen(typed)) >= 0);
  return read(terminal, data, 8);
}

static long receive_with_low_water_mark(const int pair[2]) {
  CHECK(setsockopt(pair[0], SOL_SOCKET, SO_RCVLOWAT, &(int){4}, sizeof(int)) == 0 && write(pair[1], "x", 1) == 1);
  return read(pair[0], data, 8);
}

// Returns the timeout that the socket has afterwards.
static long receive_once(int milliseconds) {
  CHECK(receive_repeatedly(milliseconds) == -1);
  struct timeval limit;
  CHECK(getsockopt(0, SOL_SOCKET, SO_RCVTIMEO, &limit, &(socklen_t){sizeof limit}) == 0);
  return limit.tv_sec * 1000 + limit.tv_usec / 1000;
}

int main(int count, char **arguments) {
  const char *kind = arguments[1];
  int milliseconds = count > 2 ? atoi(arguments[2]) : -1;
  struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  struct epoll_event event;
  struct iovec halves[] = {{data, 4000}, {data, sizeof data}};
  int word = 0, pair[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  int epoll = epoll_create1(0);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
  puts("ready");

  began = now_us();
  long result = -2;
  errno = 0;
  if (!strcmp(kind, "epoll")) result = epoll_wait(epoll, &event, 1, milliseconds);
  if (!strcmp(kind, "nanosleep")) result = nanosleep(&timeout, NULL);
  if (!strcmp(kind, "poll")) result = poll(NULL, 0, milliseconds);
  if (!strcmp(kind, "futex")) result = syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &timeout);
  if (!strcmp(kind, "input")) result = read(0, data, 1);
  if (!strcmp(kind, "write")) result = write(pair[0], data, sizeof data);
  if (!strcmp(kind, "writev")) result = writev(pair[0], halves, 2);
  if (!strcmp(kind, "waitall")) result = recv(pair[0], data, 2, MSG_WAITALL);
  if (!strcmp(kind, "lowat")) result = receive_with_low_water_mark(pair);
  if (!strcmp(kind, "vmin")) result = read_terminal(4, 0, "x");
  if (!strcmp(kind, "vtime")) result = read_terminal(0, milliseconds, "");
  if (!strcmp(kind, "once")) result = receive_once(milliseconds);
  if (!strcmp(kind, "vfork")) result = vfork_until_input();
  if (!strcmp(kind, "vfork-and-sleeper")) result = vfork_beside_a_sleeper();
  if (!strcmp(kind, "repeatedly")) result = receive_repeatedly(milliseconds);
  printf("%ld %d %ld\n", result, errno, now_us() - began);
  return 42;
}
