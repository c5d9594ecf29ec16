//! This process's user and children.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use taillight_builder::procfs;

/// How a child ended.
pub struct Reaped {
    pub status: ExitStatus,
    /// User and system time of the child, and of the descendants that it waited for.
    pub cpu_ns: u64,
}

/// Waits for the child `pid` to end. Unlike `Child::wait`, `wait4` also gives its CPU time.
pub fn reap(pid: u32) -> Reaped {
    taillight_ptrace::wait_until_ended(pid);
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    loop {
        // SAFETY: `wait4` writes only to `status` and `usage`.
        let result = unsafe { libc::wait4(pid as i32, &mut status, 0, usage.as_mut_ptr()) };
        if result >= 0 || io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            break;
        }
    }
    // SAFETY: `usage` was filled in or is still zeroed, and either is a valid `rusage`.
    let usage = unsafe { usage.assume_init() };
    Reaped {
        status: ExitStatus::from_raw(status),
        cpu_ns: nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime),
    }
}

/// Lets a stopped child go on.
pub fn resume(pid: u32) {
    // SAFETY: touches no memory.
    unsafe { libc::kill(pid as i32, libc::SIGCONT) };
}

fn nanoseconds(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000
}

pub fn effective_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether process `pid` has no thread `tid`.
pub fn is_thread_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is only a question.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) };
    result < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// How many seccomp filters this process has. Before Linux 5.9, any number counts as one.
pub fn seccomp_filters() -> u32 {
    seccomp_filters_of(std::process::id())
}

/// The same for any thread. Strict mode counts as one more.
pub fn seccomp_filters_of(tid: u32) -> u32 {
    const STRICT: u32 = 1;
    let mode = procfs::status_number(tid, "Seccomp");
    procfs::status_number(tid, "Seccomp_filters")
        .map(|count| count + u32::from(mode == Some(STRICT)))
        .or(mode.map(|mode| mode.min(1)))
        .unwrap_or(0)
}
