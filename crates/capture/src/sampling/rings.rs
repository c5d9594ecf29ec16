//! Allocates the perf ring buffers that the kernel writes records to.
//!
//! An inherited event needs a buffer for each CPU. Each CPU gets two, so that a flood of samples with
//! stacks cannot push out the small records that say which code is where and which thread runs.

use std::io;

use taillight_perf::{Contents, Machine, Request, Ring};

use super::plan::Plan;
use crate::sys;

const SMALL_RING_BYTES: u64 = 1 << 20;
/// One sample of the largest size has to fit.
const MIN_LARGE_RING_BYTES: u64 = 64 << 10;
/// The limit for the large rings of all CPUs together.
const MAX_TOTAL_BYTES: u64 = 96 << 20;
/// A large ring is sized so that a busy CPU fills it at most this often in a second.
const FILLS_PER_SECOND: u64 = 10;
/// A ring with less room than this, after its largest sample, may have dropped a record.
const SMALL_RECORD_BYTES: usize = 256;

/// Which of a CPU's two rings is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RingKind {
    /// Side-band records, context switches, and samples without a stack.
    Small,
    /// Samples with a copy of the stack.
    Large,
}

impl RingKind {
    /// The ring that an event writes to.
    pub fn of(request: &Request) -> Self {
        match request.contents {
            Contents::Stack { .. } => Self::Large,
            _ => Self::Small,
        }
    }

    /// The free bytes below which the kernel may have dropped a record for lack of room.
    pub fn room_needed(self, plan: &Plan) -> usize {
        match self {
            Self::Small => SMALL_RECORD_BYTES,
            Self::Large => SMALL_RECORD_BYTES + plan.largest_sample(),
        }
    }
}

/// One of a CPU's two perf ring buffers.
pub struct CpuRing {
    pub ring: Ring,
    pub kind: RingKind,
}

/// Allocates both rings for each CPU, as large as the plan wants and the limit on locked memory allows.
///
/// `ranks` is the size of the MPI job, or 1. Each rank leaves locked memory for the others.
pub fn allocate(plan: &Plan, ranks: u32) -> io::Result<Vec<CpuRing>> {
    let cpus = plan.cpus.len() as u64;
    let mut share = MAX_TOTAL_BYTES / cpus;
    if ranks > 1 && sys::effective_uid() != 0 {
        // A large ring takes two thirds of a CPU's part, and the small ring the rest.
        share = share.min(lockable_bytes_per_cpu(cpus, ranks) / 3 * 2);
    }
    let share = share.max(MIN_LARGE_RING_BYTES);
    let wanted = (plan.bytes_per_second / FILLS_PER_SECOND).max(SMALL_RING_BYTES);
    // A ring's size is a power of two.
    let mut large_bytes = wanted.next_power_of_two().min(1 << share.ilog2());
    loop {
        match allocate_with_size(&plan.cpus, large_bytes) {
            Err(_) if large_bytes > MIN_LARGE_RING_BYTES => large_bytes /= 2,
            result => return result,
        }
    }
}

/// What one of `ranks` recorders can count on. All of a user's processes share an allowance of
/// `perf_event_mlock_kb` for each CPU, and each process has its `RLIMIT_MEMLOCK` besides.
fn lockable_bytes_per_cpu(cpus: u64, ranks: u32) -> u64 {
    let allowance_kb = Machine::this().number("proc/sys/kernel/perf_event_mlock_kb");
    let allowance_bytes = allowance_kb.unwrap_or(0).max(0) as u64 * 1024;
    (allowance_bytes / u64::from(ranks)).saturating_add(sys::locked_memory_limit() / cpus)
}

fn allocate_with_size(cpus: &[u32], large_bytes: u64) -> io::Result<Vec<CpuRing>> {
    let small_bytes = SMALL_RING_BYTES.min(large_bytes / 2);
    let mut rings = Vec::new();
    for &cpu in cpus {
        for (kind, bytes) in [
            (RingKind::Small, small_bytes),
            (RingKind::Large, large_bytes),
        ] {
            let ring = Ring::new(cpu, bytes as usize)?;
            rings.push(CpuRing { ring, kind });
        }
    }
    Ok(rings)
}
