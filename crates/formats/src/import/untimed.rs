//! Writes samples for the formats that hold only a count for each stack: folded stacks and PFLW.

use taillight_builder::ImportWriter;
use taillight_recording::{Event, Sampler, SamplerId, StackId};

/// The timestamp of every event in such an import.
pub const TIME: u64 = 1;

/// Defines the import's only sampler. Call this before [`push_samples`].
pub fn define_sampler(writer: &ImportWriter) {
    writer.define_sampler(Sampler {
        event: "samples".into(),
        sees_kernel: true,
        is_tally: true,
        ..Sampler::default()
    });
}

/// Adds `count` samples of `stack` to the main thread of process `pid`.
pub fn push_samples(writer: &mut ImportWriter, pid: u32, stack: StackId, count: u64) {
    let sample = Event::Sample {
        sampler: SamplerId(0),
        stack,
        weight: count,
    };
    writer.push(pid, pid, TIME, sample);
}
