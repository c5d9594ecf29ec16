//! A system call that a thread is in.

/// A system call, and where it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
    /// The address of the system call instruction.
    pub address: u64,
    pub stack_pointer: u64,
}

// The kernel's own results for an interrupted call, from `linux/errno.h`.
pub const ERESTARTSYS: i32 = 512;
/// Restart the call, unless a signal handler runs: then it fails with `EINTR`.
pub const ERESTARTNOHAND: i32 = 514;
/// Like `ERESTARTNOHAND`, but go on through `restart_syscall`, which remembers the deadline.
pub const ERESTART_RESTARTBLOCK: i32 = 516;

/// The value in the result register of a call that failed with `errno`.
pub const fn failure(errno: i32) -> u64 {
    -(errno as i64) as u64
}

/// The error that the value in a result register stands for, if any.
pub fn errno_of(result: u64) -> Option<i32> {
    let is_error = result >= failure(4095);
    is_error.then(|| result.wrapping_neg() as i32)
}

/// Whether `errno` asks the kernel to restart the call.
pub fn asks_for_restart(errno: i32) -> bool {
    (ERESTARTSYS..=ERESTARTNOHAND).contains(&errno) || errno == ERESTART_RESTARTBLOCK
}
