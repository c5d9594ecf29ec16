// usage: moves running|handler|alternate|nested|call
// A thread is stuck at one instruction, and only being moved lets the program end. Prints the
// address of that instruction, and of its replacement.
#include "protocol.h"

// The AArch64 linker gives local labels the wrong entries in the GOT.
#pragma GCC visibility push(hidden)
long stuck(void), replacement(void);
long old_call(long, void *, long);
extern char old_instruction[], new_instruction[];
#pragma GCC visibility pop

// The two calls are `read`. The new one adds 100 to the result.
#ifdef __x86_64__
__asm__(".text\n"
        "stuck: jmp stuck\n"
        "replacement: mov $101, %eax; ret\n"
        "old_call: xor %eax, %eax\n"
        "old_instruction: syscall; ret\n"
        "new_instruction: syscall; add $100, %rax; ret\n");
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.gregs[REG_RIP]
#else
__asm__(".text\n"
        "stuck: b stuck\n"
        "replacement: mov x0, #101; ret\n"
        "old_call: mov x8, #63\n"
        "old_instruction: svc #0; ret\n"
        "new_instruction: svc #0; add x0, x0, #100; ret\n");
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.pc
#endif

static const char *kind;
static atomic_int is_stuck;

static void announce_and_wait(void) {
  printf("ready %p %p\n", (void *)stuck, (void *)replacement);
  await_input();
}

static void inner(int signal) {
  (void)signal;
  announce_and_wait();
}

static void outer(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  if ((uintptr_t)PROGRAM_COUNTER((ucontext_t *)context) != (uintptr_t)stuck || is_stuck) return;
  is_stuck = 1;
  // The frame is then further up than one chunk of the scan.
  volatile char padding[40000];
  padding[0] = 0;
  if (!strcmp(kind, "running")) printf("ready %p %p\n", (void *)stuck, (void *)replacement);
  else if (!strcmp(kind, "nested")) raise(SIGUSR2);
  else announce_and_wait();
  (void)padding[0];
}

static void *get_stuck(void *unused) {
  sigaltstack(&(stack_t){.ss_sp = malloc(100000), .ss_size = 100000}, NULL);
  CHECK(stuck() == 101);
  return unused;
}

int main(int count, char **arguments) {
  (void)count;
  kind = arguments[1];
  if (!strcmp(kind, "call")) {
    char byte;
    printf("ready %p %p\n", old_instruction, new_instruction);
    CHECK(old_call(0, &byte, 1) == 101);
  } else {
    int flags = SA_SIGINFO | (!strcmp(kind, "alternate") ? SA_ONSTACK : 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = outer, .sa_flags = flags}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = inner, .sa_flags = SA_ONSTACK}, NULL);
    pthread_t thread = start(get_stuck, NULL);
    while (!is_stuck) {
      pthread_kill(thread, SIGUSR1);
      usleep(1000);
    }
    pthread_join(thread, NULL);
  }
  puts("ok");
}
