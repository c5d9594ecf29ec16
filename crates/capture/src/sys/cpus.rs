//! Threads' CPU affinities and scheduling policies.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that this thread may run on, in ascending order. Empty if the kernel does not say.
pub fn cpu_numbers() -> Vec<u32> {
    affinity(0).unwrap_or_default()
}

/// The CPUs that thread `tid` may run on, in ascending order. A `tid` of 0 is this thread.
pub fn affinity(tid: u32) -> Option<Vec<u32>> {
    let allowed = sched_getaffinity(Pid::from_raw(tid as i32)).ok()?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    Some(
        cpus.take(allowed.count() as usize)
            .map(|cpu| cpu as u32)
            .collect(),
    )
}

/// Confines thread `tid` to `cpus`, unless the thread has ended or its cpuset has none of them.
pub fn set_affinity(tid: u32, cpus: &[u32]) {
    let mut allowed = CpuSet::new();
    for &cpu in cpus {
        allowed.set(cpu as usize);
    }
    let _ = sched_setaffinity(Pid::from_raw(tid as i32), &allowed);
}

/// Whether thread `tid` has a policy under which no ordinary thread can preempt it.
pub fn is_real_time(tid: u32) -> bool {
    // SAFETY: touches no memory.
    let policy = unsafe { libc::sched_getscheduler(tid as i32) } & !libc::SCHED_RESET_ON_FORK;
    matches!(
        policy,
        libc::SCHED_FIFO | libc::SCHED_RR | libc::SCHED_DEADLINE
    )
}
