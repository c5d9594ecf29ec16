//! The conventions for system calls and signals.

use core::arch::{asm, naked_asm};

use crate::target::seccomp;

pub const PAGE: usize = 4096;

/// How a seccomp filter knows this architecture.
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
const SECCOMP: usize = 317;

system_calls! {
    READ = 0,
    CLOSE = 3,
    MMAP = 9,
    MUNMAP = 11,
    SIGACTION = 13,
    SIGPROCMASK = 14,
    SIGRETURN = 15,
    MADVISE = 28,
    SHMGET = 29,
    SHMAT = 30,
    SHMCTL = 31,
    NANOSLEEP = 35,
    GETPID = 39,
    SHMDT = 67,
    GETCWD = 79,
    SIGALTSTACK = 131,
    MUNLOCK = 150,
    MLOCKALL = 151,
    PRCTL = 157,
    GETTID = 186,
    FUTEX = 202,
    TIMER_CREATE = 222,
    TIMER_SETTIME = 223,
    TIMER_DELETE = 226,
    OPENAT = 257,
    READLINKAT = 267,
    PERF_EVENT_OPEN = 298,
    PRLIMIT = 302,
    PROCESS_VM_READV = 310,
    MLOCK2 = 325,
}

/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn syscall(number: usize, args: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Stands in for the C library's `syscall`. All but a filter's installation goes on by a jump, which
/// leaves no frame.
#[unsafe(naked)]
#[unsafe(export_name = "syscall")]
unsafe extern "C" fn syscall_stand_in() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "cmp edi, {seccomp}",
        "je {on_syscall}",
        "cmp edi, {prctl}",
        "je {on_syscall}",
        "jmp [rip + {real}]",
        ".cfi_endproc",
        seccomp = const SECCOMP,
        prctl = const number::PRCTL,
        on_syscall = sym seccomp::on_syscall,
        real = sym seccomp::REAL_SYSCALL,
    )
}

/// The same for `prctl`.
#[unsafe(naked)]
#[unsafe(export_name = "prctl")]
unsafe extern "C" fn prctl_stand_in() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "cmp edi, {set_seccomp}",
        "je {on_prctl}",
        "jmp [rip + {real}]",
        ".cfi_endproc",
        set_seccomp = const seccomp::PR_SET_SECCOMP,
        on_prctl = sym seccomp::on_prctl,
        real = sym seccomp::REAL_PRCTL,
    )
}

/// What a perf event's `config1` needs for its thread to read it.
pub const READABLE_COUNTER: u64 = 0;

/// The start of a `ucontext_t`.
pub type Context = [u64; 22];

/// The stack pointer's place in [`registers`].
pub const STACK_REGISTER: usize = 7;

/// The registers in a `ucontext_t`, by DWARF's numbers.
pub fn registers(context: &Context) -> [u64; 17] {
    [
        18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21,
    ]
    .map(|word| context[word])
}

/// The C library keeps a thread's descriptor at the top of its stack.
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the descriptor's first word is its own address.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

pub fn trap() -> ! {
    // SAFETY: raises SIGILL.
    unsafe { asm!("ud2", options(noreturn)) }
}
