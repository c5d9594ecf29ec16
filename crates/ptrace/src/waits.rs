//! The system calls that the kernel does not restart faithfully after a stop.
//!
//! Most fail with `EINTR` although no handler ran: see "Interruption of system calls and library
//! functions by stop signals" in signal(7). Calls that are not listed here restart by themselves,
//! with their deadline.

use crate::call::{Call, failure};

#[cfg(target_arch = "aarch64")]
const SYS_SENDFILE: libc::c_long = 71;
#[cfg(target_arch = "x86_64")]
const SYS_SENDFILE: libc::c_long = libc::SYS_sendfile;
#[cfg(target_arch = "aarch64")]
pub const SYS_IO_PGETEVENTS: libc::c_long = 292;
#[cfg(target_arch = "x86_64")]
pub const SYS_IO_PGETEVENTS: libc::c_long = 333;

/// What a stop does to a blocked call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// Otherwise the call restarts, but with more time than it had left.
    pub fails_with_eintr: bool,
    pub timeout: Timeout,
}

/// Where a call's timeout is. `argument` is an index into [`Call::arguments`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// There is none, it is absolute, or it cannot be found.
    Unchanged,
    /// The argument is in milliseconds, and the call returns 0 when they pass.
    Milliseconds { argument: usize },
    /// The argument points to a `timespec`, and the call returns `result` when that passes.
    Timespec { argument: usize, result: u64 },
    /// The argument points to seconds and a count of `unit_ns`, where the kernel has stored the
    /// time that was left at the stop.
    Countdown { argument: usize, unit_ns: u64 },
    /// The fifth argument points to a `struct io_uring_getevents_arg`.
    IoUring,
    /// It is this option of the socket in the first argument.
    Socket { option: libc::c_int },
}

impl Wait {
    pub fn of(call: &Call) -> Option<Self> {
        let fails = |timeout| Self {
            fails_with_eintr: true,
            timeout,
        };
        let restarts = |timeout| Self {
            fails_with_eintr: false,
            timeout,
        };
        let timespec = |argument, result| Timeout::Timespec { argument, result };
        let countdown = |argument, unit_ns| Timeout::Countdown { argument, unit_ns };
        Some(match call.number {
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait => fails(Timeout::Milliseconds { argument: 3 }),
            libc::SYS_epoll_pwait => fails(Timeout::Milliseconds { argument: 3 }),
            libc::SYS_epoll_pwait2 => fails(timespec(3, 0)),
            libc::SYS_rt_sigtimedwait => fails(timespec(2, failure(libc::EAGAIN))),
            libc::SYS_semop | libc::SYS_splice => fails(Timeout::Unchanged),
            libc::SYS_semtimedop => fails(timespec(3, failure(libc::EAGAIN))),
            libc::SYS_io_getevents => fails(timespec(4, 0)),
            SYS_IO_PGETEVENTS => restarts(timespec(4, 0)),
            libc::SYS_io_uring_enter => fails(io_uring_timeout(call.arguments[3])),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select => restarts(countdown(4, 1000)),
            libc::SYS_pselect6 => restarts(countdown(4, 1)),
            libc::SYS_ppoll => restarts(countdown(2, 1)),
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_preadv2
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg
            | libc::SYS_accept
            | libc::SYS_accept4 => fails(Timeout::Socket {
                option: libc::SO_RCVTIMEO,
            }),
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_pwritev2
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendmmsg
            | libc::SYS_connect
            | SYS_SENDFILE => fails(Timeout::Socket {
                option: libc::SO_SNDTIMEO,
            }),
            _ => return None,
        })
    }
}

/// Whether the call is `sendfile`, whose number the libc crate lacks on AArch64.
pub fn is_sendfile(call: &Call) -> bool {
    call.number == SYS_SENDFILE
}

fn io_uring_timeout(flags: u64) -> Timeout {
    const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
    const IORING_ENTER_ABS_TIMER: u64 = 1 << 5;
    const IORING_ENTER_EXT_ARG_REG: u64 = 1 << 6;
    let relevant = IORING_ENTER_EXT_ARG | IORING_ENTER_ABS_TIMER | IORING_ENTER_EXT_ARG_REG;
    if flags & relevant == IORING_ENTER_EXT_ARG {
        Timeout::IoUring
    } else {
        Timeout::Unchanged
    }
}
