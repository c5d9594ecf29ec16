//! The conventions for system calls and signals.

use core::arch::asm;

/// The smallest size. A kernel may use 16 or 64 kB, and rounds lengths up.
pub const PAGE: usize = 4096;

/// Where `st_uid` is in `struct stat`, in 32-bit words. `st_gid` follows it.
pub const STAT_UID_WORD: usize = 6;

pub mod number {
    pub const GETCWD: usize = 17;
    pub const CLOSE: usize = 57;
    pub const READLINKAT: usize = 78;
    pub const FSTATAT: usize = 79;
    pub const EXIT: usize = 93;
    pub const FUTEX: usize = 98;
    pub const NANOSLEEP: usize = 101;
    pub const TIMER_CREATE: usize = 107;
    pub const TIMER_SETTIME: usize = 110;
    pub const TIMER_DELETE: usize = 111;
    pub const SCHED_SETAFFINITY: usize = 122;
    pub const SCHED_GETAFFINITY: usize = 123;
    pub const TGKILL: usize = 131;
    pub const SIGPROCMASK: usize = 135;
    pub const SETRESUID: usize = 147;
    pub const SETRESGID: usize = 149;
    pub const SETGROUPS: usize = 159;
    pub const PRCTL: usize = 167;
    pub const GETPID: usize = 172;
    pub const GETEUID: usize = 175;
    pub const GETTID: usize = 178;
    pub const SHMGET: usize = 194;
    pub const SHMCTL: usize = 195;
    pub const SHMAT: usize = 196;
    pub const SHMDT: usize = 197;
    pub const MUNMAP: usize = 215;
    pub const CLONE: usize = 220;
    pub const MMAP: usize = 222;
    pub const MPROTECT: usize = 226;
    pub const MADVISE: usize = 233;
    pub const PERF_EVENT_OPEN: usize = 241;
}

/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn syscall(number: usize, args: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") args[0] => result,
            in("x1") args[1], in("x2") args[2], in("x3") args[3], in("x4") args[4], in("x5") args[5],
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
            "svc 0",
            "cbnz x0, 2f",
            "mov x29, xzr",
            "blr x9",
            "mov x0, xzr",
            "mov x8, {exit}",
            "svc 0",
            "2:",
            exit = const number::EXIT,
            in("x8") number::CLONE,
            inlateout("x0") flags => result,
            in("x1") stack_top, in("x2") 0_usize, in("x3") 0_usize, in("x4") 0_usize,
            in("x9") main,
        );
    }
    result
}

/// What a perf event's `config1` needs for its thread to read it.
pub const READABLE_COUNTER: u64 = 2;

/// The start of a `ucontext_t`.
pub type Context = [u64; 56];

/// The stack pointer's place in [`registers`].
pub const STACK_REGISTER: usize = 31;

/// The registers in a `ucontext_t`, by DWARF's numbers.
pub fn registers(context: &Context) -> [u64; 33] {
    core::array::from_fn(|number| context[23 + number])
}

/// The C library keeps a thread's descriptor at the top of its stack.
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: reads a register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags))
    };
    pointer
}

pub fn trap() -> ! {
    // SAFETY: raises SIGILL.
    unsafe { asm!("udf 0", options(noreturn)) }
}
