/* Installs a seccomp filter on all threads, without the C library. */
#pragma once
#include "fixture.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>

UNTRACED static inline long raw_seccomp(struct sock_fprog *program) {
#ifdef __x86_64__
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(SYS_seccomp), "D"(SECCOMP_SET_MODE_FILTER), "S"(SECCOMP_FILTER_FLAG_TSYNC), "d"(program)
                     : "rcx", "r11", "memory");
    return result;
#else
    register long result __asm__("x0") = SECCOMP_SET_MODE_FILTER, flags __asm__("x1") = SECCOMP_FILTER_FLAG_TSYNC;
    register long address __asm__("x2") = (long)program, number __asm__("x8") = SYS_seccomp;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(flags), "r"(address), "r"(number) : "memory");
    return result;
#endif
}
