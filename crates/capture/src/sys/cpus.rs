//! The calling thread's CPU affinity.

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs that this thread may run on, in ascending order. Empty if the kernel does not say.
pub fn cpu_numbers() -> Vec<u32> {
    let Ok(allowed) = sched_getaffinity(None) else {
        return Vec::new();
    };
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .map(|cpu| cpu as u32)
        .collect()
}
