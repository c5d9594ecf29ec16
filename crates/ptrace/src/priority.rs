//! Keeps the tracer from waiting for a CPU while the program waits for the tracer.
//!
//! The tracer sleeps and wakes several times in a stop. On a busy machine each wake-up can wait for
//! another task's whole time slice, which is ten times the rest of the pause.

use std::num::NonZeroU64;

/// The scheduler lets a waking task with a shorter slice go first, since Linux 6.12.
const SHORT_SLICE_NS: u64 = 400_000;

/// Raises the calling thread's priority as far as is allowed. Threads that it starts don't inherit
/// that.
pub fn raise() {
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
    // SAFETY: this takes no pointers.
    if unsafe { libc::sched_getscheduler(0) } != libc::SCHED_OTHER {
        return;
    }
    let ordinary = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 0,
        sched_deadline: 0,
        sched_period: 0,
    };
    let real_time = libc::sched_attr {
        sched_policy: libc::SCHED_FIFO as u32,
        sched_priority: 1,
        ..ordinary
    };
    if !set(&real_time) {
        set(&libc::sched_attr {
            sched_runtime: SHORT_SLICE_NS,
            ..ordinary
        });
    }
}

fn set(attributes: &libc::sched_attr) -> bool {
    // SAFETY: the kernel reads `attributes.size` bytes, which is the size of the structure.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const *attributes, 0) == 0 }
}
