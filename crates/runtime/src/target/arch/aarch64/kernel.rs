//! The conventions for system calls and signals.

use core::arch::{asm, naked_asm};

use crate::target::seccomp;

/// The smallest size. A kernel may use 16 or 64 kB, and rounds lengths up.
pub const PAGE: usize = 4096;

/// How a seccomp filter knows this architecture.
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_00b7;
const SECCOMP: usize = 277;

system_calls! {
    GETCWD = 17,
    OPENAT = 56,
    CLOSE = 57,
    READ = 63,
    READLINKAT = 78,
    FUTEX = 98,
    NANOSLEEP = 101,
    TIMER_CREATE = 107,
    TIMER_SETTIME = 110,
    TIMER_DELETE = 111,
    SIGALTSTACK = 132,
    SIGACTION = 134,
    SIGPROCMASK = 135,
    SIGRETURN = 139,
    PRCTL = 167,
    GETPID = 172,
    GETTID = 178,
    SHMGET = 194,
    SHMCTL = 195,
    SHMAT = 196,
    SHMDT = 197,
    MUNMAP = 215,
    MMAP = 222,
    MUNLOCK = 229,
    MLOCKALL = 230,
    MADVISE = 233,
    PERF_EVENT_OPEN = 241,
    PRLIMIT = 261,
    PROCESS_VM_READV = 270,
    MLOCK2 = 284,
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

/// Stands in for the C library's `syscall`. All but a filter's installation goes on by a jump, which
/// leaves no frame.
#[unsafe(naked)]
#[unsafe(export_name = "syscall")]
unsafe extern "C" fn syscall_stand_in() {
    naked_asm!(
        ".cfi_startproc",
        "hint 34", // bti c
        "cmp w0, {seccomp}",
        "b.eq 2f",
        "cmp w0, {prctl}",
        "b.eq 2f",
    "adrp x16, {real}",
        "ldr x16, [x16, :lo12:{real}]",
        "br x16",
        "2: b {on_syscall}",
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
        "hint 34", // bti c
        "cmp w0, {set_seccomp}",
        "b.eq 2f",
    "adrp x16, {real}",
        "ldr x16, [x16, :lo12:{real}]",
        "br x16",
        "2: b {on_prctl}",
        ".cfi_endproc",
        set_seccomp = const seccomp::PR_SET_SECCOMP,
        on_prctl = sym seccomp::on_prctl,
        real = sym seccomp::REAL_PRCTL,
    )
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
