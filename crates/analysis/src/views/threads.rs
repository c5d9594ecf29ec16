//! `--view threads`: how long each thread ran, was preempted and was blocked.

use std::cmp::Reverse;

use serde::Serialize;

use crate::dataset::Dataset;
use crate::dataset::recording::counts_cycles;
use crate::dataset::thread_name::ThreadName;
use crate::dataset::trust::Trust;
use crate::passes::samples::profile::{SampleProfile, ThreadProfile};

/// One thread. The scheduler's figures are `None` where perf events were denied.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub thread: ThreadName,
    /// Time on a CPU, from the scheduler's events, or else estimated from samples.
    pub cpu_ns: Option<u64>,
    /// The part of `cpu_ns` that was in the kernel, estimated from samples.
    pub kernel_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub blocked_ns: Option<u64>,
    pub longest_preempted_ns: Option<u64>,
    pub preemptions: Option<u64>,
    /// How many times the thread blocked.
    pub blocks: Option<u64>,
    pub migrations: Option<u64>,
    pub page_faults: Option<u64>,
    pub samples: u64,
    /// The CPUs that the thread ran on.
    pub cpus: Option<Vec<u32>>,
    /// Time without a CPU while the recorder held the process. It is not preempted or blocked time.
    pub stopped_ns: Option<u64>,
}

/// The whole view.
pub struct Threads {
    /// The most CPU time first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

pub fn threads(dataset: &Dataset) -> Threads {
    let profile = SampleProfile::new(dataset);
    Threads {
        rows: rows(&profile),
        trust: profile.trust(),
    }
}

/// Leaves out the threads that have neither time nor samples in the time range.
pub(crate) fn rows(profile: &SampleProfile) -> Vec<Row> {
    let mut rows = Vec::new();
    for thread in &profile.threads {
        let row = row(profile, thread);
        let times = [row.cpu_ns, row.preempted_ns, row.blocked_ns];
        if row.samples > 0 || times.into_iter().flatten().any(|ns| ns > 0) {
            rows.push(row);
        }
    }
    rows.sort_by_key(|row| Reverse(row.cpu_ns));
    rows
}

fn row(profile: &SampleProfile, thread: &ThreadProfile) -> Row {
    let schedule = thread.schedule.is_known.then_some(&thread.schedule);
    let total = thread.total();
    Row {
        thread: thread.recording.thread_name(thread.thread),
        cpu_ns: schedule
            .map(|schedule| schedule.running_ns)
            .or(profile.ns(total)),
        kernel_ns: sampled_kernel_ns(thread).or(thread.unsampled_ns),
        preempted_ns: schedule.map(|schedule| schedule.preempted_ns),
        blocked_ns: schedule.map(|schedule| schedule.blocked_ns),
        longest_preempted_ns: schedule.map(|schedule| schedule.longest_preempted_ns),
        preemptions: schedule.map(|schedule| schedule.preemptions),
        blocks: schedule.map(|schedule| schedule.blocks),
        migrations: schedule.map(|schedule| schedule.migrations),
        page_faults: thread.page_faults,
        samples: total.samples,
        cpus: schedule.map(|schedule| schedule.cpus.iter().copied().collect()),
        stopped_ns: schedule.map(|schedule| schedule.stopped_ns),
    }
}

/// The thread's CPU time, times the share of its samples that landed in the kernel. `None` unless the
/// samples measure time and can land there.
fn sampled_kernel_ns(thread: &ThreadProfile) -> Option<u64> {
    let sampler = thread.recording.sampler()?;
    let measures_time = sampler.is_clock || counts_cycles(sampler);
    let lands_in_kernel = sampler.sees_kernel && !sampler.is_signal;
    let total = thread.total();
    if !measures_time || !lands_in_kernel || !thread.schedule.is_known || total.samples == 0 {
        return None;
    }
    let mut kernel_weight = 0.0;
    for (&stack, amount) in &thread.stacks {
        let innermost = thread.recording.stacks.frames(stack).next();
        if innermost.is_some_and(|frame| frame.in_kernel) {
            kernel_weight += amount.weight;
        }
    }
    Some((thread.schedule.running_ns as f64 * kernel_weight / total.weight) as u64)
}
