// A program without a C library, which never sets its thread pointer. It exits with 7.
#include <sys/syscall.h>

static void call(long number, long argument) {
#ifdef __x86_64__
  __asm__ volatile("syscall" : "+a"(number) : "D"(argument) : "rcx", "r11");
#else
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = argument;
  __asm__ volatile("svc #0" : "+r"(x0) : "r"(x8));
#endif
}

void _start(void) {
  for (int round = 0; round < CALLS; round++) call(SYS_getpid, 0);
  call(SYS_exit, 7);
}
