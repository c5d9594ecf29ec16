//! What tracing cost the program.
//!
//! Hooks are counted and their cost is calibrated, and the runtime (Taillight's library inside the target)
//! times its own set-up. That misses a hook that returns at once because its function is muted, and a hook
//! that is slower among the program's cache misses. Samples see both, so the larger figure is used.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::dataset::recording::counts_cycles;
use crate::dataset::thread_name::ThreadName;
use crate::passes::calls::reader::{CallsRead, ThreadRead};
use crate::passes::samples::profile::{Amount, SampleProfile, ThreadProfile};

/// A thread is busy if it ran for this long, and for a tenth as long as the busiest. The overhead of any
/// other thread says little about the run.
const SHORTEST_THREAD_NS: u64 = 1_000_000;
const BUSY_PARTS: u64 = 10;
/// Fewer samples in the runtime say too little.
const FEWEST_SAMPLES: u64 = 10;

/// What measuring cost.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cost {
    /// What the hooks added to a call, on average.
    pub hook_ns: Option<f64>,
    /// The largest share of a busy thread's running time that hooks, set-up and waiting took, and that thread.
    pub worst_share: Option<f64>,
    pub worst_thread: Option<ThreadName>,
    /// Time that threads waited for room in their ring buffers to the recorder.
    pub waited_ns: u64,
    /// Time that was spent changing the program's code.
    pub patching_ns: u64,
    /// Time that the runtime took from threads to connect, find new sites and get memory.
    pub setup_ns: u64,
    /// How often the recorder held all of a process's threads, for how long in all, and the longest time.
    pub stops: u64,
    pub stopped_ns: u64,
    pub longest_stop_ns: Option<u64>,
}

pub(crate) fn measure(read: &CallsRead, profile: &SampleProfile) -> Cost {
    let mut cost = Cost {
        hook_ns: read.hook_ns_per_call(),
        waited_ns: read.sum(|overhead| overhead.waited_ns),
        setup_ns: read.sum(|overhead| overhead.setup_ns),
        ..Cost::default()
    };
    for muting in read.processes.iter() {
        cost.patching_ns = cost.patching_ns.saturating_add(muting.patching_ns);
        cost.setup_ns = cost.setup_ns.saturating_add(muting.setup_ns);
    }
    for recording in &profile.dataset.recordings {
        for &process in recording.selected.keys() {
            for stop in recording.stops(process).within(recording.range) {
                cost.stops += 1;
                cost.stopped_ns = cost.stopped_ns.saturating_add(stop.length());
                cost.longest_stop_ns = cost.longest_stop_ns.max(Some(stop.length()));
            }
        }
    }
    let profiles: FxHashMap<_, _> = (profile.threads.iter())
        .map(|sampled| ((sampled.recording.index, sampled.thread.id), sampled))
        .collect();
    let mut threads = Vec::new();
    for read in &read.threads {
        let sampled = profiles.get(&(read.recording.index, read.thread.id));
        threads.push(ThreadCost::new(read, sampled.copied(), profile));
    }
    let busiest_ns = threads.iter().map(|thread| thread.busy_ns).max();
    let least_ns = SHORTEST_THREAD_NS.max(busiest_ns.unwrap_or(0) / BUSY_PARTS);
    for (thread, read) in threads.iter().zip(&read.threads) {
        let share = (thread.taken_ns / thread.busy_ns as f64).min(1.0);
        if thread.busy_ns >= least_ns && cost.worst_share.is_none_or(|worst| share >= worst) {
            cost.worst_share = Some(share);
            cost.worst_thread = Some(read.recording.thread_name(read.thread));
        }
    }
    cost
}

struct ThreadCost {
    /// What Taillight took from the thread.
    taken_ns: f64,
    /// The thread's CPU time and its waits for the recorder. Its lifetime, if the former is not known.
    busy_ns: u64,
}

impl ThreadCost {
    fn new(read: &ThreadRead, sampled: Option<&ThreadProfile>, profile: &SampleProfile) -> Self {
        let overhead = &read.overhead;
        let counted_ns = overhead.hooks_ns + overhead.setup_ns as f64;
        let sampled_ns = sampled.and_then(|sampled| sampled_runtime_ns(sampled, profile));
        let lifetime_ns = overhead
            .last_ns
            .saturating_sub(overhead.first_ns.unwrap_or(u64::MAX));
        let mut busy_ns = lifetime_ns.saturating_sub(overhead.lost_ns);
        if let Some(sampled) = sampled
            && sampled.schedule.running_ns > 0
        {
            busy_ns = busy_ns.min(
                sampled
                    .schedule
                    .running_ns
                    .saturating_add(overhead.waited_ns),
            );
        }
        Self {
            taken_ns: counted_ns.max(sampled_ns.unwrap_or(0.0)) + overhead.waited_ns as f64,
            busy_ns,
        }
    }
}

/// The CPU time that a thread's samples put in the runtime, if there are enough and they measure time.
fn sampled_runtime_ns(thread: &ThreadProfile, profile: &SampleProfile) -> Option<f64> {
    let sampler = thread.recording.sampler()?;
    let catalog = &profile.dataset.catalog;
    let in_runtime: Amount = (thread.stacks.iter())
        .filter(|(stack, _)| {
            catalog
                .entry(thread.recording.stacks.leaf(**stack))
                .is_in_runtime()
        })
        .map(|(_, &amount)| amount)
        .sum();
    if in_runtime.samples < FEWEST_SAMPLES {
        None
    } else if sampler.is_clock {
        Some(in_runtime.weight)
    } else if counts_cycles(sampler) {
        let share = in_runtime.weight / (thread.total().weight + thread.unsampled.weight);
        Some(share * thread.schedule.running_ns as f64)
    } else {
        None
    }
}
