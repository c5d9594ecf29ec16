//! Holds the recent past, and decides which of it to save.

use std::collections::VecDeque;
use std::io;

use rustc_hash::FxHashMap;
use taillight_analysis::requests::too_many_open;
use taillight_analysis::triggers::{TriggerEvaluator, moment};
use taillight_recording::{
    Chunk, Definition, ProcessId, Run, Snapshot, SnapshotReason, ThreadId, TimeRange, Warning,
};

use super::logbook::{Logbook, window_of};
use super::{Message, WriteSummary};

const HISTOGRAM_NS: u64 = 1_000_000_000;
/// Windows that overlap become one, of up to this length.
const LONGEST_MERGED_NS: u64 = 1_000_000_000;
/// A chunk costs about this much memory besides its bytes.
const CHUNK_OVERHEAD: u64 = 128;
/// These ask a program to end, and are no crash.
const POLITE_SIGNALS: [&str; 3] = ["SIGINT", "SIGTERM", "SIGHUP"];

pub struct Cockpit {
    logbook: Logbook,
    watch: TriggerEvaluator,
    /// Each chunk, with the number of the logbook's edition that it was saved in.
    past: VecDeque<(Chunk, Option<u32>)>,
    room: i64,
    /// Every event from here on is still held.
    whole_from: u64,
    began_ns: u64,
    processes: FxHashMap<ThreadId, ProcessId>,
    ended: Vec<(ProcessId, u64)>,
    /// Windows whose events have not all come yet.
    alarms: Vec<Snapshot>,
    /// By side.
    reached: [u64; 2],
    histograms_ns: u64,
    ended_ns: Option<u64>,
    clipped: bool,
}

impl Cockpit {
    pub fn new(logbook: Logbook, run: &Run) -> Self {
        let began_ns = run.recorded_range().from;
        Self {
            logbook,
            watch: TriggerEvaluator::new(&run.settings.triggers, began_ns),
            past: VecDeque::new(),
            room: run.settings.flight_bytes.unwrap_or(0) as i64,
            whole_from: began_ns,
            began_ns,
            processes: FxHashMap::default(),
            ended: Vec::new(),
            alarms: Vec::new(),
            reached: [0; 2],
            histograms_ns: 0,
            ended_ns: None,
            clipped: false,
        }
    }

    pub fn take(&mut self, message: Message) -> io::Result<()> {
        match message {
            Message::Definition(definition) => {
                self.learn(&definition);
                return self.logbook.define(definition);
            }
            Message::Chunk(chunk) => self.hold(chunk),
            Message::Save(alarm) => self.raise(alarm),
            Message::Reached(side, time) => {
                self.reached[side as usize] = time;
                return self.advance(self.reached[0].min(self.reached[1]));
            }
        }
        Ok(())
    }

    fn learn(&mut self, definition: &Definition) {
        match definition {
            Definition::Function(function) => self.watch.define(function.clone()),
            Definition::Thread(thread) => _ = self.processes.insert(thread.id, thread.process),
            Definition::Process(process) => {
                self.ended
                    .extend(process.ended_ns.map(|ns| (process.id, ns)));
                if let Some(ns) = process.ended_ns.filter(|_| process.cut_short) {
                    self.raise(moment(
                        SnapshotReason::CutShort,
                        Some(format!("pid {}", process.pid)),
                        ns,
                    ));
                }
            }
            Definition::End(end) => {
                self.ended_ns = Some(end.ended_ns);
                if let Some(signal) = end
                    .signal
                    .clone()
                    .filter(|name| !POLITE_SIGNALS.contains(&name.as_str()))
                {
                    self.raise(moment(SnapshotReason::Crash, Some(signal), end.ended_ns));
                }
            }
            _ => {}
        }
    }

    fn hold(&mut self, chunk: Chunk) {
        let process = self
            .processes
            .get(&chunk.thread())
            .copied()
            .unwrap_or_default();
        self.watch
            .take(process, chunk.thread(), |each| _ = chunk.read(each));
        let cost = |chunk: &Chunk| (chunk.size() as u64 + CHUNK_OVERHEAD) as i64;
        self.room -= cost(&chunk);
        self.past.push_back((chunk, None));
        while self.room < 0
            && let Some((oldest, _)) = self.past.pop_front()
        {
            (self.room, self.whole_from) = (
                self.room + cost(&oldest),
                self.whole_from.max(oldest.time_range().to),
            );
        }
    }

    fn raise(&mut self, alarm: Snapshot) {
        let union = |other: &Snapshot| {
            (
                other.from_ns.min(alarm.from_ns),
                other.to_ns.max(alarm.to_ns),
            )
        };
        let merges = |other: &&mut Snapshot| {
            let (from, to) = union(other);
            let is_short = to - from <= LONGEST_MERGED_NS.max(other.to_ns - other.from_ns)
                || alarm.reason == SnapshotReason::Asked;
            other.reason == alarm.reason
                && window_of(other).touches(window_of(&alarm))
                && is_short
                && to - from <= 4 * LONGEST_MERGED_NS
        };
        match self.alarms.iter_mut().rev().take(8).find(merges) {
            Some(other) => {
                let (from_ns, to_ns) = union(other);
                *other = Snapshot {
                    from_ns,
                    to_ns,
                    ..if alarm.duration_ns > other.duration_ns {
                        alarm
                    } else {
                        other.clone()
                    }
                };
            }
            None => self.alarms.push(alarm),
        }
    }

    /// Every event up to `time` has come.
    fn advance(&mut self, time: u64) -> io::Result<()> {
        self.watch
            .advance(time)
            .into_iter()
            .for_each(|alarm| self.raise(alarm));
        for (process, ns) in self.ended.extract_if(.., |it| it.1 < time) {
            self.watch.end(process, ns);
        }
        for alarm in self
            .alarms
            .extract_if(.., |alarm| alarm.to_ns <= time)
            .collect::<Vec<_>>()
        {
            self.save(alarm)?;
        }
        if time >= self.histograms_ns.saturating_add(HISTOGRAM_NS) {
            self.histograms_ns = time;
            self.write_histograms()?;
        }
        Ok(())
    }

    fn write_histograms(&mut self) -> io::Result<()> {
        self.watch
            .histograms()
            .try_for_each(|histogram| self.logbook.define(Definition::Histogram(histogram)))?;
        self.logbook.flush()
    }

    fn save(&mut self, alarm: Snapshot) -> io::Result<()> {
        self.clipped |= alarm.reason == SnapshotReason::Slow
            && self.whole_from > alarm.time_ns.max(self.began_ns);
        let to_ns = alarm.to_ns.min(self.ended_ns.unwrap_or(u64::MAX));
        let saved = Snapshot {
            from_ns: alarm.from_ns.max(self.whole_from).min(to_ns),
            to_ns,
            ..alarm
        };
        let window: TimeRange = window_of(&saved);
        self.logbook.save(
            saved,
            self.past
                .iter_mut()
                .filter(|it| it.0.time_range().touches(window)),
        )
    }

    pub fn land(mut self) -> io::Result<WriteSummary> {
        let ended_ns = self.ended_ns.unwrap_or(self.reached[0]);
        self.advance(u64::MAX)?;
        self.watch.end_all(ended_ns);
        self.write_histograms()?;
        let mut warnings = Vec::new();
        for (name, near) in self.watch.unheard_of() {
            let near = if near.is_empty() {
                String::new()
            } else {
                format!(". Near names: {}", near.join(", "))
            };
            warnings.push((
                false,
                format!("no call, span or request is named {name}, so its --trigger could not fire{near}"),
            ));
        }
        warnings.extend(self.watch.overflowed.then(|| (true, too_many_open())));
        warnings.extend(self.clipped.then(|| {
            (true, "the start of something slow had left memory before it could be saved. Raise --flight".into())
        }));
        warnings.extend(self.logbook.left_out().map(|text| (false, text)));
        for (incomplete, text) in warnings.clone() {
            self.logbook
                .define(Definition::Warning(Warning { text, incomplete }))?;
        }
        let (bytes, windows) = self.logbook.finish()?;
        Ok(WriteSummary {
            bytes,
            snapshots: Some(windows),
            warnings: warnings.into_iter().map(|it| it.1).collect(),
        })
    }
}
