//! The sampled stacks of each MPI rank or process, for exporters that write one file for each.

use std::collections::BTreeMap;

use taillight_recording::StackId;

use crate::dataset::Dataset;
use crate::dataset::trust::Trust;
use crate::passes::samples::profile::SampleProfile;

/// The samples of one rank, or of one process that is in no job.
pub struct Process {
    /// The index of its recording.
    pub recording: usize,
    pub rank: Option<u32>,
    /// A stack is listed once for each thread that has it.
    pub stacks: Vec<StackCount>,
}

/// How many samples have one stack.
pub struct StackCount {
    pub stack: StackId,
    pub samples: u64,
}

/// The processes that have samples.
pub struct ProcessStacks {
    /// Recording by recording: the ranks by number, and then other processes by pid.
    pub processes: Vec<Process>,
    pub trust: Trust,
}

/// Tells the [`Process`]es of one recording apart, and orders them.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ProcessKey {
    Rank(u32),
    Pid(u32),
}

pub fn process_stacks(dataset: &Dataset) -> ProcessStacks {
    let profile = SampleProfile::new(dataset);
    let mut processes = BTreeMap::new();
    for thread in &profile.threads {
        if thread.stacks.is_empty() {
            continue;
        }
        let recording = thread.recording;
        let name = recording.thread_name(thread.thread);
        let identity = name
            .rank
            .map_or(ProcessKey::Pid(name.pid), ProcessKey::Rank);
        let process = processes
            .entry((recording.index, identity))
            .or_insert(Process {
                recording: recording.index,
                rank: name.rank,
                stacks: Vec::new(),
            });
        for (&stack, amount) in &thread.stacks {
            if dataset.is_named_on(recording, stack) {
                let samples = amount.samples;
                process.stacks.push(StackCount { stack, samples });
            }
        }
    }
    ProcessStacks {
        processes: processes.into_values().collect(),
        trust: profile.trust(),
    }
}
