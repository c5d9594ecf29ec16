//! A recording of the requests that Taillight itself makes, in `load` and `offload`.
//!
//! The threads that make requests are being timed, so they only append to a batch. A background
//! thread compresses and writes the batches.

use std::io;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use rustc_hash::FxHashMap;
use taillight_recording::{
    Clock, Definition, End, Event, FunctionId, NameKind, Process, Rank, Run, Step, Thread,
    ThreadId, Ticks, Track,
};

use crate::builder::RecordingBuilder;
use crate::output::Output;
use crate::{clock, run};

const BATCH_EVENTS: usize = 4096;

struct TimedEvent {
    time_ns: u64,
    event: Event,
}

/// Consecutive events of one track. Only a track's last batch has fewer than [`BATCH_EVENTS`].
struct Batch {
    thread: ThreadId,
    events: Vec<TimedEvent>,
}

/// A recording of requests that is being written.
pub struct RequestLog {
    builder: Arc<RecordingBuilder>,
    /// Gets its final name at the end, so that a run that cannot start keeps the last recording.
    output: Output,
    batches: Sender<Batch>,
    writer_thread: JoinHandle<()>,
    track_count: u32,
}

/// Appends events to one track of a [`RequestLog`]. Dropping the writer ends the track.
pub struct TrackWriter {
    thread: ThreadId,
    events: Vec<TimedEvent>,
    batches: Sender<Batch>,
}

impl TrackWriter {
    /// Logs one step of request `id`. `name` and `stage` come from [`RequestLog::label`].
    /// `time_ns` must not be less than in the previous call.
    #[inline]
    pub fn request(&mut self, time_ns: u64, step: Step, [name, stage]: [FunctionId; 2], id: u64) {
        let event = Event::Request {
            step,
            name,
            stage,
            id,
        };
        self.events.push(TimedEvent { time_ns, event });
        if self.events.len() == BATCH_EVENTS {
            let events = mem::replace(&mut self.events, Vec::with_capacity(BATCH_EVENTS));
            self.send(events);
        }
    }

    fn send(&self, events: Vec<TimedEvent>) {
        let thread = self.thread;
        // Sending fails only if the writer thread has panicked, which `RequestLog::finish` reports.
        let _ = self.batches.send(Batch { thread, events });
    }
}

impl Drop for TrackWriter {
    fn drop(&mut self) {
        let events = mem::take(&mut self.events);
        self.send(events);
    }
}

impl RequestLog {
    /// Starts a recording of this process. `target` describes where the requests go.
    pub fn create(path: &Path, rank: Option<Rank>, target: Option<String>) -> io::Result<Self> {
        let (output, file) = Output::create(path)?;
        let command = std::env::args_os().map(|word| word.to_string_lossy().into());
        let run = Run {
            rank,
            target,
            ..run::starting_now(command.collect())
        };
        let builder = Arc::new(RecordingBuilder::for_file(file, &run)?);
        builder.define(Definition::Process(Process {
            pid: std::process::id(),
            command: run.command,
            began_ns: run.began_ns,
            ..Process::default()
        }));
        let (sender, receiver) = channel();
        let writer_thread = thread::Builder::new().name("request-log".into()).spawn({
            let builder = builder.clone();
            move || write_batches(&builder, receiver)
        })?;
        Ok(Self {
            builder,
            output,
            batches: sender,
            writer_thread,
            track_count: 0,
        })
    }

    /// The id of a request's name or a stage's name.
    pub fn label(&self, kind: NameKind, name: &str) -> FunctionId {
        self.builder.label(kind, name.into()).unwrap_or_default()
    }

    /// Adds a track, which appears in the recording as a thread called `name`.
    pub fn track_writer(&mut self, name: String) -> TrackWriter {
        self.track_count += 1;
        let thread = ThreadId(self.track_count);
        self.builder.define(Definition::Thread(Thread {
            id: thread,
            tid: std::process::id(),
            name,
            ..Thread::default()
        }));
        TrackWriter {
            thread,
            events: Vec::with_capacity(BATCH_EVENTS),
            batches: self.batches.clone(),
        }
    }

    /// Completes the file, and returns its size. Blocks until every [`TrackWriter`] has been dropped.
    pub fn finish(self) -> io::Result<u64> {
        self.builder.define(Definition::End(End {
            ended_ns: clock::now_ns(),
            exit_code: Some(0),
            ..End::default()
        }));
        drop(self.batches);
        self.writer_thread
            .join()
            .expect("the writer thread does not panic");
        // After a failed write the file still gets its name, since its earlier chunks can be read.
        let summary = self.builder.finish();
        self.output.persist_with_backup()?;
        Ok(summary?.bytes)
    }
}

/// The writer thread. Runs until every sender has been dropped.
fn write_batches(builder: &RecordingBuilder, batches: Receiver<Batch>) {
    let mut tracks = FxHashMap::default();
    for Batch { thread, events } in batches {
        let is_last = events.len() < BATCH_EVENTS;
        let track = tracks
            .entry(thread)
            .or_insert_with(|| Track::of_calls(thread));
        for TimedEvent { time_ns, event } in events {
            track.push(Ticks(time_ns), event);
        }
        if track.is_full() || is_last {
            builder.write(track, &Clock::NANOSECONDS, []);
        }
    }
}
