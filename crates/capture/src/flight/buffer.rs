//! The flight recorder's logic: holds recent chunks, and decides which time ranges of them to save.
//!
//! The tracer and the sampler deliver chunks independently, and each reports how far it has got.
//! A snapshot is saved only when both have passed its end, so that it has every thread's events.
//! Nothing here reads a clock: all times come from the events and those reports.
//!
//! A chunk is a run of one thread's events, stored as a unit. A snapshot is a time range whose
//! events the flight recorder saves.

use std::io;

use rustc_hash::FxHashMap;
use taillight_analysis::requests::too_many_open;
use taillight_analysis::triggers::{TriggerEvaluator, snapshot_around};
use taillight_builder::sink::WriteSummary;
use taillight_builder::tasks::Producer;
use taillight_recording::{
    Chunk, Definition, End, Process, ProcessId, Run, Snapshot, SnapshotReason, ThreadId, Warning,
};

use super::history::History;
use super::pending::PendingSnapshots;
use super::snapshot_file::{SnapshotFile, time_range_of};

/// Histograms are written this often, so that the file has recent ones if the recorder is killed.
const HISTOGRAM_INTERVAL_NS: u64 = 1_000_000_000;
/// A command that dies of one of these signals was asked to end, and has not crashed.
const STOP_SIGNALS: [&str; 3] = ["SIGINT", "SIGTERM", "SIGHUP"];

/// Takes a whole recording, and writes its snapshots and histograms to a [`SnapshotFile`].
pub struct FlightBuffer {
    file: SnapshotFile,
    history: History,
    pending: PendingSnapshots,
    /// Times every call, span and request for the histograms, and requests snapshots of slow ones.
    triggers: TriggerEvaluator,
    process_of_thread: FxHashMap<ThreadId, ProcessId>,
    /// Exits that `triggers` is told of once the process's last events have arrived.
    pending_exits: Vec<ProcessExit>,
    /// The tracer has delivered all its events up to this time.
    tracer_reached_ns: u64,
    /// The sampler has delivered all its events up to this time.
    sampler_reached_ns: u64,
    histograms_written_ns: u64,
    began_ns: u64,
    /// When the recording ended, once that is known.
    ended_ns: Option<u64>,
    /// Whether the start of a slow call, span or request was evicted before its snapshot was saved.
    evicted_slow_start: bool,
}

struct ProcessExit {
    process: ProcessId,
    time_ns: u64,
}

impl FlightBuffer {
    pub fn new(file: SnapshotFile, run: &Run) -> Self {
        let began_ns = run.recorded_range().from;
        Self {
            file,
            history: History::new(run.settings.flight_bytes.unwrap_or(0), began_ns),
            pending: PendingSnapshots::default(),
            triggers: TriggerEvaluator::new(&run.settings.triggers, began_ns),
            process_of_thread: FxHashMap::default(),
            pending_exits: Vec::new(),
            tracer_reached_ns: 0,
            sampler_reached_ns: 0,
            histograms_written_ns: 0,
            began_ns,
            ended_ns: None,
            evicted_slow_start: false,
        }
    }

    /// Passes `definition` on to the file. One that reports an abnormal exit requests a snapshot.
    pub fn define(&mut self, definition: Definition) -> io::Result<()> {
        match &definition {
            Definition::Function(function) => self.triggers.define(function.clone()),
            Definition::Thread(thread) => {
                self.process_of_thread.insert(thread.id, thread.process);
            }
            Definition::Process(process) => self.note_process_exit(process),
            Definition::End(end) => self.note_end(end),
            _ => {}
        }
        self.file.define(definition)
    }

    fn note_process_exit(&mut self, process: &Process) {
        let Some(time_ns) = process.ended_ns else {
            return;
        };
        self.pending_exits.push(ProcessExit {
            process: process.id,
            time_ns,
        });
        if process.cut_short {
            let name = format!("pid {}", process.pid);
            self.request_snapshot(snapshot_around(
                SnapshotReason::CutShort,
                Some(name),
                time_ns,
            ));
        }
    }

    fn note_end(&mut self, end: &End) {
        self.ended_ns = Some(end.ended_ns);
        if let Some(signal) = &end.signal
            && !STOP_SIGNALS.contains(&signal.as_str())
        {
            let name = Some(signal.clone());
            self.request_snapshot(snapshot_around(SnapshotReason::Crash, name, end.ended_ns));
        }
    }

    /// Evaluates the triggers on the events of `chunk`, and adds it to the history.
    pub fn append(&mut self, chunk: Chunk) {
        let thread = chunk.thread();
        let process = self.process_of_thread.get(&thread).copied();
        self.triggers
            .take(process.unwrap_or_default(), thread, |on_event| {
                // This process packed the chunk, so decoding cannot fail.
                let _ = chunk.read(on_event);
            });
        self.history.push(chunk);
    }

    /// Has `snapshot` saved once all its events have arrived.
    pub fn request_snapshot(&mut self, snapshot: Snapshot) {
        self.pending.add(snapshot);
    }

    /// `producer` has delivered all its events up to `time_ns`.
    pub fn reached(&mut self, producer: Producer, time_ns: u64) -> io::Result<()> {
        match producer {
            Producer::Tracer => self.tracer_reached_ns = time_ns,
            Producer::Sampler => self.sampler_reached_ns = time_ns,
        }
        self.advance(self.tracer_reached_ns.min(self.sampler_reached_ns))
    }

    /// Does what had to wait until every event up to `time_ns` had arrived.
    fn advance(&mut self, time_ns: u64) -> io::Result<()> {
        for snapshot in self.triggers.advance(time_ns) {
            self.pending.add(snapshot);
        }
        for exit in self
            .pending_exits
            .extract_if(.., |exit| exit.time_ns < time_ns)
        {
            self.triggers.end(exit.process, exit.time_ns);
        }
        for snapshot in self.pending.take_ended_by(time_ns) {
            self.save(snapshot)?;
        }
        let histograms_due_ns = self
            .histograms_written_ns
            .saturating_add(HISTOGRAM_INTERVAL_NS);
        if time_ns >= histograms_due_ns {
            self.histograms_written_ns = time_ns;
            self.write_histograms()?;
        }
        Ok(())
    }

    fn write_histograms(&mut self) -> io::Result<()> {
        for histogram in self.triggers.histograms() {
            self.file.define(Definition::Histogram(histogram))?;
        }
        self.file.flush()
    }

    /// Narrows `snapshot` to the time range for which the history has every event, and writes it.
    fn save(&mut self, mut snapshot: Snapshot) -> io::Result<()> {
        let complete_from_ns = self.history.complete_from_ns();
        if snapshot.reason == SnapshotReason::Slow
            && complete_from_ns > snapshot.time_ns.max(self.began_ns)
        {
            self.evicted_slow_start = true;
        }
        if let Some(ended_ns) = self.ended_ns {
            snapshot.to_ns = snapshot.to_ns.min(ended_ns);
        }
        snapshot.from_ns = snapshot.from_ns.max(complete_from_ns).min(snapshot.to_ns);
        let chunks = self.history.chunks_touching(time_range_of(&snapshot));
        self.file.save(snapshot, chunks)
    }

    /// Saves the snapshots that are still pending, and completes the file.
    pub fn finish(mut self) -> io::Result<WriteSummary> {
        self.advance(u64::MAX)?;
        self.triggers
            .end_all(self.ended_ns.unwrap_or(self.tracer_reached_ns));
        self.write_histograms()?;
        let warnings = self.warnings();
        for warning in &warnings {
            self.file.define(Definition::Warning(warning.clone()))?;
        }
        Ok(WriteSummary {
            snapshots: Some(self.file.snapshot_count()),
            bytes: self.file.finish()?,
            warnings: warnings.into_iter().map(|warning| warning.text).collect(),
        })
    }

    fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (name, near_names) in self.triggers.unmatched_triggers() {
            let mut text = format!(
                "no call, span or request is named {name}, so its --trigger could not fire"
            );
            if !near_names.is_empty() {
                text += &format!(". Near names: {}", near_names.join(", "));
            }
            warnings.push(Warning {
                text,
                incomplete: false,
            });
        }
        if self.triggers.overflowed {
            warnings.push(Warning {
                text: too_many_open(),
                incomplete: true,
            });
        }
        if self.evicted_slow_start {
            let text = "the start of something slow had left memory before it could be saved. Raise --flight";
            warnings.push(Warning {
                text: text.into(),
                incomplete: true,
            });
        }
        let dropped = self.file.dropped_snapshots();
        if dropped > 0 {
            warnings.push(Warning {
                text: format!(
                    "{dropped} windows were left out to keep the file small. The slowest were kept"
                ),
                incomplete: false,
            });
        }
        warnings
    }
}
