// usage: timeouts MILLISECONDS [leaderless]
// Blocks in every kind of timed call at once. Prints "KIND MICROSECONDS" for each that timed out.
#include "protocol.h"
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/un.h>

static int milliseconds;
static struct timespec timeout;
static pthread_barrier_t prepared;
static _Thread_local int64_t began;

static void begin(void) {
  pthread_barrier_wait(&prepared);
  began = now_us();
}

// For a call that this kernel lacks or forbids.
static int unavailable(void) {
  pthread_barrier_wait(&prepared);
  return -1;
}

static int failed_with(long result, int error) { return result == -1 && errno == error; }

static int in_epoll_wait(void) {
  struct epoll_event event;
  int epoll = epoll_create1(0);
  begin();
  return epoll_wait(epoll, &event, 1, milliseconds) == 0;
}

static int in_epoll_pwait(void) {
  struct epoll_event event;
  sigset_t mask;
  sigfillset(&mask);
  int epoll = epoll_create1(0);
  begin();
  return epoll_pwait(epoll, &event, 1, milliseconds, &mask) == 0;
}

static int in_epoll_pwait2(void) {
  struct epoll_event event;
  struct timespec zero = {0};
  int epoll = epoll_create1(0);
  if (syscall(SYS_epoll_pwait2, epoll, &event, 1, &zero, NULL, 8) != 0) return unavailable();
  begin();
  return syscall(SYS_epoll_pwait2, epoll, &event, 1, &timeout, NULL, 8) == 0;
}

// The timeout's register must survive.
static int in_inline_epoll(void) {
  struct epoll_event event;
  long epoll = epoll_create1(0);
  begin();
#ifdef __x86_64__
  register long limit __asm__("r10") = milliseconds;
  long result = SYS_epoll_wait;
  __asm__ volatile("syscall" : "+a"(result), "+r"(limit) : "D"(epoll), "S"(&event), "d"(1) : "rcx", "r11", "memory");
#else
  register long result __asm__("x0") = epoll;
  register void *events __asm__("x1") = &event;
  register long count __asm__("x2") = 1;
  register long limit __asm__("x3") = milliseconds;
  register long mask __asm__("x4") = 0;
  register long number __asm__("x8") = SYS_epoll_pwait;
  __asm__ volatile("svc #0" : "+r"(result), "+r"(limit) : "r"(events), "r"(count), "r"(mask), "r"(number) : "memory");
#endif
  return result == 0 && limit == milliseconds;
}

static int in_sigtimedwait(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR2);
  begin();
  return failed_with(sigtimedwait(&set, NULL, &timeout), EAGAIN);
}

static int in_semtimedop(void) {
  struct sembuf take = {.sem_op = -1};
  int semaphore = semget(IPC_PRIVATE, 1, 0600);
  if (semaphore < 0) return unavailable();
  begin();
  int timed_out = failed_with(semtimedop(semaphore, &take, 1, &timeout), EAGAIN);
  semctl(semaphore, 0, IPC_RMID);
  return timed_out;
}

static int in_aio(long number) {
  aio_context_t context = 0;
  struct io_event event;
  if (syscall(SYS_io_setup, 1, &context) != 0) return unavailable();
  begin();
  return syscall(number, context, 1, 1, &event, &timeout, NULL) == 0;
}
static int in_io_getevents(void) { return in_aio(SYS_io_getevents); }
static int in_io_pgetevents(void) { return in_aio(SYS_io_pgetevents); }

static int in_io_uring_enter(void) {
  struct io_uring_params parameters = {0};
  struct io_uring_getevents_arg argument = {.ts = (uintptr_t)&timeout};
  int ring = syscall(SYS_io_uring_setup, 1, &parameters);
  if (ring < 0 || !(parameters.features & IORING_FEAT_EXT_ARG)) return unavailable();
  int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
  begin();
  return failed_with(syscall(SYS_io_uring_enter, ring, 0, 1, flags, &argument, sizeof argument), ETIME);
}

static int with_timeout(int socket, int option) {
  struct timeval limit = {timeout.tv_sec, timeout.tv_nsec / 1000};
  CHECK(setsockopt(socket, SOL_SOCKET, option, &limit, sizeof limit) == 0);
  return socket;
}

static int paired_socket(int option) {
  int pair[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  return with_timeout(pair[0], option);
}

static int in_recv(void) {
  char byte;
  int socket = paired_socket(SO_RCVTIMEO);
  begin();
  return failed_with(recv(socket, &byte, 1, 0), EAGAIN);
}

static int in_read(void) {
  char byte;
  int socket = paired_socket(SO_RCVTIMEO);
  begin();
  return failed_with(read(socket, &byte, 1), EAGAIN);
}

static int in_send(void) {
  int socket = paired_socket(SO_SNDTIMEO);
  while (send(socket, "x", 1, MSG_DONTWAIT) == 1) {}
  begin();
  return failed_with(send(socket, "x", 1, 0), EAGAIN);
}

// A listener with an automatic name, and room for one connection.
static int listener(void) {
  struct sockaddr unnamed = {.sa_family = AF_UNIX};
  int server = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(bind(server, &unnamed, sizeof unnamed.sa_family) == 0 && listen(server, 0) == 0);
  return server;
}

static int in_accept(void) {
  int server = with_timeout(listener(), SO_RCVTIMEO);
  begin();
  return failed_with(accept(server, NULL, NULL), EAGAIN);
}

static int in_connect(void) {
  struct sockaddr_un address;
  socklen_t length = sizeof address;
  CHECK(getsockname(listener(), &address, &length) == 0);
  CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), &address, length) == 0);
  int client = with_timeout(socket(AF_UNIX, SOCK_STREAM, 0), SO_SNDTIMEO);
  begin();
  return failed_with(connect(client, &address, length), EAGAIN);
}

static int in_nanosleep(void) {
  begin();
  return nanosleep(&timeout, NULL) == 0;
}

static int in_poll(void) {
  begin();
  return poll(NULL, 0, milliseconds) == 0;
}

static int in_ppoll(void) {
  begin();
  return ppoll(NULL, 0, &timeout, NULL) == 0;
}

static int in_select(void) {
  struct timeval limit = {timeout.tv_sec, timeout.tv_nsec / 1000};
  begin();
  return select(0, NULL, NULL, NULL, &limit) == 0;
}

static int in_futex(void) {
  int word = 0;
  begin();
  return failed_with(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &timeout), ETIMEDOUT);
}

#define KIND(name) {#name, in_##name}
static struct kind {
  const char *name;
  int (*wait)(void);
} kinds[] = {
    KIND(epoll_wait), KIND(epoll_pwait), KIND(epoll_pwait2), KIND(inline_epoll), KIND(sigtimedwait),
    KIND(semtimedop), KIND(io_getevents), KIND(io_pgetevents), KIND(io_uring_enter), KIND(recv),
    KIND(read), KIND(send), KIND(accept), KIND(connect), KIND(nanosleep), KIND(poll), KIND(ppoll),
    KIND(select), KIND(futex),
};
enum { KINDS = sizeof kinds / sizeof *kinds };
static atomic_int finished;

static void *run(void *argument) {
  struct kind *kind = argument;
  int outcome = kind->wait();
  if (outcome == 1) printf("%s %ld\n", kind->name, now_us() - began);
  if (outcome == 0) printf("%s failed with errno %d\n", kind->name, errno);
  if (outcome == -1) printf("%s unavailable\n", kind->name);
  if (++finished == KINDS) {
    CHECK(timeout.tv_sec * 1000 + timeout.tv_nsec / 1000000 == milliseconds);
    exit(0);
  }
  return NULL;
}

int main(int count, char **arguments) {
  milliseconds = atoi(arguments[1]);
  timeout = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000};
  pthread_barrier_init(&prepared, NULL, KINDS + 1);
  for (int index = 0; index < KINDS; index++) start(run, &kinds[index]);
  pthread_barrier_wait(&prepared);
  puts("ready");
  if (count > 2) pthread_exit(NULL);
  for (;;) pause();
}
