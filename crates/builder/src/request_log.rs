//! A recording of the requests that Taillight itself makes. A thread of its own compresses and writes them.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;
use taillight_recording::{
    Clock, Definition, End, Event, FunctionId, NameKind, Process, Rank, Run, Step, Thread,
    ThreadId, Ticks, Track,
};

use crate::builder::RecordingBuilder;
use crate::output::Output;
use crate::{clock, run};

const BATCH: usize = 4096;

type Batch = (ThreadId, Vec<(u64, Event)>);

pub struct RequestLog {
    builder: Arc<RecordingBuilder>,
    /// It takes its name at the end, so that a run that cannot start leaves the last recording alone.
    output: Output,
    batches: Sender<Batch>,
    writing: JoinHandle<()>,
    threads: u32,
}

/// Writes one track, whose times must not go back.
pub struct TrackWriter {
    thread: ThreadId,
    events: Vec<(u64, Event)>,
    batches: Sender<Batch>,
}

impl TrackWriter {
    #[inline]
    pub fn request(&mut self, time: u64, step: Step, [name, stage]: [FunctionId; 2], id: u64) {
        self.events.push((
            time,
            Event::Request {
                step,
                name,
                stage,
                id,
            },
        ));
        if self.events.len() == BATCH {
            let _ = self.batches.send((
                self.thread,
                std::mem::replace(&mut self.events, Vec::with_capacity(BATCH)),
            ));
        }
    }
}

impl Drop for TrackWriter {
    fn drop(&mut self) {
        let _ = self
            .batches
            .send((self.thread, std::mem::take(&mut self.events)));
    }
}

impl RequestLog {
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
        let ((batches, received), shared) = (channel::<Batch>(), builder.clone());
        let writing = std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || {
                let mut tracks = FxHashMap::default();
                for (thread, events) in received {
                    let (track, is_last) = (
                        tracks
                            .entry(thread)
                            .or_insert_with(|| Track::of_calls(thread)),
                        events.len() < BATCH,
                    );
                    events
                        .into_iter()
                        .for_each(|(time, event)| track.push(Ticks(time), event));
                    if track.is_full() || is_last {
                        shared.write(track, &Clock::NANOSECONDS, []);
                    }
                }
            })?;
        Ok(Self {
            builder,
            output,
            batches,
            writing,
            threads: 0,
        })
    }

    pub fn label(&self, kind: NameKind, name: &str) -> FunctionId {
        self.builder.label(kind, name.into()).unwrap_or_default()
    }

    pub fn track_writer(&mut self, name: String) -> TrackWriter {
        self.threads += 1;
        let thread = ThreadId(self.threads);
        self.builder.define(Definition::Thread(Thread {
            id: thread,
            tid: std::process::id(),
            name,
            ..Thread::default()
        }));
        TrackWriter {
            thread,
            events: Vec::with_capacity(BATCH),
            batches: self.batches.clone(),
        }
    }

    /// Every pen must have been dropped. Returns the size of the file.
    pub fn finish(self) -> io::Result<u64> {
        self.builder.define(Definition::End(End {
            ended_ns: clock::now_ns(),
            exit_code: Some(0),
            ..End::default()
        }));
        drop(self.batches);
        self.writing.join().expect("the journal does not panic");
        let landing = self.builder.finish();
        self.output.take_name().and(landing).map(|it| it.bytes)
    }
}
