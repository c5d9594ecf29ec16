//! Records when the recorder's own threads ran, so that `why` can name one that preempted the target.
//!
//! The recorder wakes hundreds of times a second. A run is written only if a recorded thread is waiting for
//! a CPU when the run ends.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::procfs;
use taillight_builder::tasks::{ProcessEntry, Producer, TaskRegistry};
use taillight_recording::{Clock, Event, State, Ticks, Track};

/// What reports call the recorder, and the start of the name of each of its threads.
const RECORDER_NAME: &str = "taillight";

pub struct RecorderThreads {
    builder: Arc<RecordingBuilder>,
    registry: Arc<TaskRegistry>,
    /// The recorder as a process of the recording, once it has preempted the target.
    process: Option<Arc<ProcessEntry>>,
    /// When each thread that is running got its CPU, by tid.
    running_since: FxHashMap<u32, u64>,
    tracks: FxHashMap<u32, Track>,
}

impl RecorderThreads {
    pub fn new(builder: Arc<RecordingBuilder>, registry: Arc<TaskRegistry>) -> Self {
        Self {
            builder,
            registry,
            process: None,
            running_since: FxHashMap::default(),
            tracks: FxHashMap::default(),
        }
    }

    pub fn switch_in(&mut self, tid: u32, time: u64) {
        self.running_since.insert(tid, time);
    }

    /// `target_waits` says that a recorded thread is waiting for a CPU.
    pub fn switch_out(&mut self, tid: u32, cpu: u32, time: u64, target_waits: bool) {
        let Some(since) = self.running_since.remove(&tid).filter(|_| target_waits) else {
            return;
        };
        let pid = std::process::id();
        let process = self.process.get_or_insert_with(|| {
            (self.registry).process(Producer::Sampler, pid, vec![RECORDER_NAME.into()], since)
        });
        let track = self
            .tracks
            .entry(tid)
            .or_insert_with(|| Track::of_samples(process.control_thread(tid, name_of(tid))));
        track.push(Ticks(since), Event::State(State::Running(cpu)));
        track.push(Ticks(time), Event::State(State::Unknown));
        if self.builder.is_due(track) {
            self.builder.write(track, &Clock::NANOSECONDS, []);
        }
    }

    pub fn flush(&mut self) {
        for track in self.tracks.values_mut() {
            self.builder.write(track, &Clock::NANOSECONDS, []);
        }
    }
}

/// What reports call one of the recorder's threads, such as `taillight's sampler`.
pub fn name_of(tid: u32) -> String {
    let pid = std::process::id();
    match procfs::status(pid, tid).filter(|_| tid != pid) {
        Some(status) => format!(
            "{RECORDER_NAME}'s {}",
            String::from_utf8_lossy(&status.name)
        ),
        None => RECORDER_NAME.into(),
    }
}
