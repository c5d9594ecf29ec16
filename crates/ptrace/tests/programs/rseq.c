// Spins in a restartable sequence for as long as the kernel watches it. If the thread is ever put
// back into the sequence after the kernel has stopped watching, it leaves by the end.
#include "protocol.h"
#include <poll.h>
#include <sys/rseq.h>

// Returns 1 when aborted. The argument is the address of the thread's `rseq_cs` field.
long spin(void *);

__asm__(".data; .balign 32\n"
        "section: .long 0, 0; .quad first, after - first, aborted\n"
        ".text\n"
#ifdef __x86_64__
        "spin: lea section(%rip), %rax; mov %rax, (%rdi)\n"
        "first: cmpq $0, (%rdi); jne first\n"
        "after: xor %eax, %eax; ret\n"
        ".long 0x53053053\n"
        "aborted: mov $1, %eax; ret\n"
#else
        "spin: adrp x1, section; add x1, x1, :lo12:section; str x1, [x0]\n"
        "first: ldr x1, [x0]; cbnz x1, first\n"
        "after: mov x0, #0; ret\n"
        ".inst 0xd428bc00\n"
        "aborted: mov x0, #1; ret\n"
#endif
);

static void on_signal(int signal) {
  (void)signal;
  puts("ok");
  _exit(0);
}

int main(void) {
  CHECK(__rseq_size > 0);
  struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
  signal(SIGUSR1, on_signal);
  puts("ready");
  for (;;) CHECK(spin(&area->rseq_cs) == 1);
}
