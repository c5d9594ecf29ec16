//! The calling thread's CPU affinity, as a list and as a bit mask.

use rustix::thread::{CpuSet, sched_getaffinity};

const MASK_WORDS: usize = CpuSet::MAX_CPU / u64::BITS as usize;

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

/// The CPUs that this thread may run on, laid out as a `cpu_set_t`.
pub fn cpu_mask() -> [u64; MASK_WORDS] {
    let mut mask = [0; MASK_WORDS];
    for cpu in cpu_numbers() {
        mask[(cpu / u64::BITS) as usize] |= 1 << (cpu % u64::BITS);
    }
    mask
}
