//! Allocates the perf ring buffers that the kernel writes records to.
//!
//! An inherited event needs a buffer for each CPU. Each CPU gets two, so that a flood of samples with
//! stacks cannot push out the small records that say which code is where and which thread runs.

use std::io;

use taillight_perf::{Contents, Machine, Request, Ring};

use super::plan::Plan;
use crate::sys;

const SMALL_RING_BYTES: u64 = 1 << 20;
const MIN_LARGE_RING_BYTES: u64 = 32 << 10;
/// A recorder leaves enough of its user's locked memory for this many to run at once.
const RECORDERS_PER_USER: u32 = 8;
/// On a machine with few CPUs, that would leave too little, and a lone recorder takes up to this much.
const MIN_SHARED_BYTES: u64 = 4 << 20;
/// Each of a CPU's two rings has a control page.
const CONTROL_PAGES: u64 = 2;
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

/// Allocates both rings for each CPU, as large as the plan wants and the limit on locked memory allows,
/// and fits the plan's samples to them.
///
/// `ranks` is the size of the MPI job, or 1. Each recorder leaves locked memory for the others.
pub fn allocate(plan: &mut Plan, ranks: u32) -> io::Result<Vec<CpuRing>> {
    let cpus = plan.cpus.len() as u64;
    let mut share = MAX_TOTAL_BYTES / cpus;
    if sys::effective_uid() != 0 {
        let control_bytes = CONTROL_PAGES * rustix::param::page_size() as u64;
        let data_bytes = (lockable_bytes(ranks) / cpus).saturating_sub(control_bytes);
        // A large ring takes two thirds of a CPU's part, and the small ring the rest.
        share = share.min(data_bytes / 3 * 2);
    }
    let share = share.max(MIN_LARGE_RING_BYTES);
    let wanted = (plan.bytes_per_second / FILLS_PER_SECOND).max(SMALL_RING_BYTES);
    // A ring's size is a power of two.
    let mut large_bytes = wanted.next_power_of_two().min(1 << share.ilog2());
    loop {
        match allocate_with_size(&plan.cpus, large_bytes) {
            Err(_) if large_bytes > MIN_LARGE_RING_BYTES => large_bytes /= 2,
            result => {
                plan.fit_stacks(large_bytes as u32);
                return result;
            }
        }
    }
}

/// What one recorder can count on. All of a user's processes share an allowance of
/// `perf_event_mlock_kb` for each online CPU, and each process has its `RLIMIT_MEMLOCK` besides.
fn lockable_bytes(ranks: u32) -> u64 {
    let machine = Machine::this();
    let kb_per_cpu = machine.number("proc/sys/kernel/perf_event_mlock_kb");
    let online_cpus = machine.online_cpus().len() as u64;
    let allowance = kb_per_cpu.unwrap_or(0).max(0) as u64 * 1024 * online_cpus;
    // A large job spans nodes.
    let most_ranks_on_a_node = online_cpus.max(RECORDERS_PER_USER.into());
    let shared = if ranks > 1 {
        allowance / u64::from(ranks).min(most_ranks_on_a_node)
    } else {
        (allowance / u64::from(RECORDERS_PER_USER)).max(allowance.min(MIN_SHARED_BYTES))
    };
    shared.saturating_add(sys::locked_memory_limit())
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
