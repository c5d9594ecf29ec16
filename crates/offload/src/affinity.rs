//! CPU affinity, which keeps the benchmark's threads and the `worker` engine's on separate cores.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Error, Result};

/// The CPUs that this thread may run on, the highest first.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let allowed =
        sched_getaffinity(None).map_err(|error| Error(format!("cannot find its CPUs: {error}")))?;
    let descending = (0..CpuSet::MAX_CPU).rev();
    Ok(descending.filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Pins the calling thread to one CPU. A failure is ignored, since an unpinned thread still measures.
pub fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    let _ = sched_setaffinity(None, &set);
}
