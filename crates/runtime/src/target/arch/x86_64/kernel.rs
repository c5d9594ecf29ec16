//! The conventions for system calls and signals.

use core::arch::asm;

pub const PAGE: usize = 4096;
/// Where `st_uid` is in `struct stat`, in 32-bit words. `st_gid` follows it.
pub const STAT_UID_WORD: usize = 7;

pub mod number {
    pub const CLOSE: usize = 3;
    pub const MMAP: usize = 9;
    pub const MPROTECT: usize = 10;
    pub const MUNMAP: usize = 11;
    pub const SIGPROCMASK: usize = 14;
    pub const MADVISE: usize = 28;
    pub const SHMGET: usize = 29;
    pub const SHMAT: usize = 30;
    pub const SHMCTL: usize = 31;
    pub const NANOSLEEP: usize = 35;
    pub const GETPID: usize = 39;
    pub const CLONE: usize = 56;
    pub const EXIT: usize = 60;
    pub const SHMDT: usize = 67;
    pub const GETCWD: usize = 79;
    pub const GETEUID: usize = 107;
    pub const SETGROUPS: usize = 116;
    pub const SETRESUID: usize = 117;
    pub const SETRESGID: usize = 119;
    pub const PRCTL: usize = 157;
    pub const GETTID: usize = 186;
    pub const FUTEX: usize = 202;
    pub const SCHED_SETAFFINITY: usize = 203;
    pub const SCHED_GETAFFINITY: usize = 204;
    pub const TIMER_CREATE: usize = 222;
    pub const TIMER_SETTIME: usize = 223;
    pub const TIMER_DELETE: usize = 226;
    pub const TGKILL: usize = 234;
    pub const FSTATAT: usize = 262;
    pub const READLINKAT: usize = 267;
    pub const PERF_EVENT_OPEN: usize = 298;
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

/// Starts a thread that runs `main` and exits. Returns its id, or a negated error number.
///
/// # Safety
/// `stack_top` must end a 16-byte aligned stack that nothing else uses.
pub unsafe fn spawn(flags: usize, stack_top: usize, main: extern "C" fn()) -> isize {
    let result;
    // SAFETY: the child never leaves this block, and the parent sees an ordinary system call.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "call r9",
            "xor edi, edi",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const number::EXIT,
            inlateout("rax") number::CLONE => result,
            in("rdi") flags, in("rsi") stack_top, in("rdx") 0, in("r10") 0, in("r8") 0,
            in("r9") main,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    result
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
