// A child process queues numbered signals until input arrives. Each must come once, and in order.
#include "protocol.h"
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

static atomic_int received;

static void on_signal(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)context;
  CHECK(info->si_code == SI_QUEUE && info->si_value.sival_int == received);
  received++;
}

int main(void) {
  struct {
    atomic_int sent, is_done;
  } *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
  pid_t receiver = getpid();
  if (fork() == 0) {
    while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0) {
      if (sigqueue(receiver, SIGRTMIN, (union sigval){.sival_int = shared->sent}) == 0) shared->sent++;
      usleep(20);
    }
    shared->is_done = 1;
    _exit(0);
  }
  puts("ready");
  while (!shared->is_done) usleep(1000);
  while (wait(NULL) < 0) {}
  CHECK(received == shared->sent && received > 0);
  puts("ok");
}
