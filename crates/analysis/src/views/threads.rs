//! How each thread spent its time: running, preempted or blocked.

use serde::Serialize;

use crate::passes::samples::profile::{SampleProfile, ThreadProfile};
use crate::{Dataset, ThreadName, Trust};

/// All but the samples are `None` where perf events were denied.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub thread: ThreadName,
    pub cpu_ns: Option<u64>,
    /// The part of that in the kernel, going by samples.
    pub kernel_ns: Option<u64>,
    pub preempted_ns: Option<u64>,
    pub blocked_ns: Option<u64>,
    pub longest_preempted_ns: Option<u64>,
    pub preemptions: Option<u64>,
    pub blocks: Option<u64>,
    pub migrations: Option<u64>,
    pub page_faults: Option<u64>,
    pub samples: u64,
    pub cpus: Option<Vec<u32>>,
}

pub struct Threads {
    /// The most CPU time first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

fn row(profile: &SampleProfile, it: &ThreadProfile) -> Row {
    let (schedule, total) = (
        Some(&it.schedule).filter(|schedule| schedule.is_known),
        it.total(),
    );
    let sampled_kernel = schedule.filter(|_| {
        total.samples > 0
            && it.recording.sampler().is_some_and(|it| {
                it.sees_kernel && !it.is_signal && (it.is_clock || it.event.starts_with("cycles"))
            })
    });
    let in_kernel = |schedule: &crate::passes::samples::schedule::Schedule| {
        let inside = it.stacks.iter().filter(|(stack, _)| {
            it.recording
                .stacks
                .frames(**stack)
                .take(1)
                .any(|frame| frame.in_kernel)
        });
        (schedule.running_ns as f64 * inside.map(|it| it.1.weight).sum::<f64>() / total.weight)
            as u64
    };
    Row {
        thread: it.recording.thread_name(it.thread),
        cpu_ns: schedule.map(|it| it.running_ns).or(profile.ns(total)),
        kernel_ns: sampled_kernel.map(in_kernel).or(it.unsampled_ns),
        preempted_ns: schedule.map(|it| it.preempted_ns),
        blocked_ns: schedule.map(|it| it.blocked_ns),
        longest_preempted_ns: schedule.map(|it| it.longest_preempted_ns),
        preemptions: schedule.map(|it| it.preemptions),
        blocks: schedule.map(|it| it.blocks),
        migrations: schedule.map(|it| it.migrations),
        page_faults: it.page_faults,
        samples: total.samples,
        cpus: schedule.map(|it| it.cpus.iter().copied().collect()),
    }
}

pub(crate) fn rows(profile: &SampleProfile) -> Vec<Row> {
    let lived = |row: &Row| {
        [
            row.cpu_ns,
            row.preempted_ns,
            row.blocked_ns,
            Some(row.samples),
        ]
        .iter()
        .any(|&it| it > Some(0))
    };
    let mut rows: Vec<_> = profile
        .threads
        .iter()
        .map(|it| row(profile, it))
        .filter(lived)
        .collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.cpu_ns));
    rows
}

pub fn threads(dataset: &Dataset) -> Threads {
    let profile = SampleProfile::new(dataset);
    Threads {
        rows: rows(&profile),
        trust: profile.trust(),
    }
}
