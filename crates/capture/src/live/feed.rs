//! The recent past of a recording, shared between the recorder and one reader.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rustc_hash::FxHashSet;
use taillight_builder::builder::lock;
use taillight_builder::tasks::Producer;
use taillight_recording::{
    Chunk, Definition, FrameId, RecentChunks, SelectedChunks, ThreadId, TimeRange,
};

/// A feed holds at most this much time, and this many bytes of compressed events.
const HELD_NS: u64 = 30_000_000_000;
const HELD_BYTES: u64 = 64 << 20;

/// What the recorder writes to, and the reader reads and stops the recorder through.
#[derive(Default)]
pub struct Feed {
    state: Mutex<State>,
    /// Notified when the [`Progress`] changes, and when the last frame gets its name.
    changed: Condvar,
    /// The signal that the reader wants the command to get, or 0.
    stop_signal: AtomicI32,
}

#[derive(Default)]
struct State {
    chunks: RecentChunks,
    /// The definitions that the reader has not taken.
    definitions: Vec<Definition>,
    /// The frames among them that have no name yet.
    unnamed_frames: FxHashSet<FrameId>,
    /// What `--delay` and `--duration` leave.
    recorded: TimeRange,
    tracer_reached_ns: u64,
    sampler_reached_ns: u64,
    ended_ns: Option<u64>,
    has_started: bool,
    is_closed: bool,
}

/// How far a recording has got.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// Whether the target has been launched or attached to.
    pub has_started: bool,
    /// The time of which the feed has every thread's events. It may be empty, with `to` before `from`.
    pub held: TimeRange,
    /// Whether no more events will come.
    pub is_over: bool,
}

/// Some events, and all the definitions that no earlier batch had.
pub struct Batch {
    pub definitions: Vec<Definition>,
    pub chunks: SelectedChunks,
}

impl State {
    fn progress(&self) -> Progress {
        let reached_ns = match self.ended_ns {
            Some(ended_ns) if self.is_closed => ended_ns,
            _ => self.tracer_reached_ns.min(self.sampler_reached_ns),
        };
        Progress {
            has_started: self.has_started,
            held: TimeRange {
                from: self.recorded.from.max(self.chunks.complete_from_ns()),
                to: self.recorded.to.min(reached_ns),
            },
            is_over: self.is_closed || (self.has_started && reached_ns >= self.recorded.to),
        }
    }
}

/// The reader's side.
impl Feed {
    /// Waits until the progress is other than `known`, which takes about a tenth of a second.
    pub fn next_progress(&self, known: Progress) -> Progress {
        let is_same = |state: &mut State| state.progress() == known;
        let state = self.changed.wait_while(lock(&self.state), is_same);
        state.expect("no panic holds the lock").progress()
    }

    /// Waits until each frame that is new since the last batch has its name. Some never get one.
    pub fn wait_for_names(&self, timeout: Duration) {
        let lacks_names = |state: &mut State| !state.unnamed_frames.is_empty() && !state.is_closed;
        drop((self.changed).wait_timeout_while(lock(&self.state), timeout, lacks_names));
    }

    /// See [`RecentChunks::select`].
    pub fn take(&self, range: TimeRange, lookback_events: u64) -> Batch {
        let mut state = lock(&self.state);
        state.unnamed_frames.clear();
        Batch {
            definitions: std::mem::take(&mut state.definitions),
            chunks: state.chunks.select(range, lookback_events),
        }
    }

    /// See [`RecentChunks::forget_threads`].
    pub fn forget_threads(&self, is_over: impl Fn(ThreadId) -> bool) {
        lock(&self.state).chunks.forget_threads(is_over);
    }

    /// Ends the recording. A command that the recorder launched gets `signal`. Only the first call counts.
    pub fn stop(&self, signal: i32) {
        let _ = (self.stop_signal).compare_exchange(0, signal, Relaxed, Relaxed);
    }

    /// The signal that [`Self::stop`] was given.
    pub fn stop_signal(&self) -> Option<i32> {
        Some(self.stop_signal.load(Relaxed)).filter(|&signal| signal != 0)
    }
}

/// The recorder's side.
impl Feed {
    pub(super) fn define(&self, definition: Definition) {
        let mut state = lock(&self.state);
        match &definition {
            Definition::Run(run) => {
                state.recorded = run.recorded_range();
                state.chunks.forget_before(run.began_ns);
            }
            Definition::End(end) => state.ended_ns = Some(end.ended_ns),
            Definition::Frame(frame) if frame.module.is_some() => {
                state.unnamed_frames.insert(frame.id);
            }
            Definition::FrameName(name) => {
                let was_unnamed = state.unnamed_frames.remove(&name.frame);
                if was_unnamed && state.unnamed_frames.is_empty() {
                    self.changed.notify_all();
                }
            }
            _ => {}
        }
        state.definitions.push(definition);
    }

    pub(super) fn append(&self, chunk: Chunk) {
        lock(&self.state).chunks.push(chunk);
    }

    pub(super) fn reached(&self, producer: Producer, time_ns: u64) {
        let mut state = lock(&self.state);
        match producer {
            Producer::Tracer => state.tracer_reached_ns = time_ns,
            Producer::Sampler => {
                state.sampler_reached_ns = time_ns;
                state.chunks.forget_before(time_ns.saturating_sub(HELD_NS));
                state.chunks.shrink_to(HELD_BYTES);
            }
        }
        self.changed.notify_all();
    }

    pub(crate) fn note_start(&self) {
        lock(&self.state).has_started = true;
        self.changed.notify_all();
    }

    pub(crate) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
    }
}
