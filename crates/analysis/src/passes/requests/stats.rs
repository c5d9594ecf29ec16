//! Reads each selected process's requests, and sums them up by name.
//!
//! A request may pass between any of its process's threads, so those are read together, in order of
//! time. Each process has statistics of its own, which are then merged.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use taillight_recording::{Event, NameKind, ProcessId, ThreadId, TimeRange, Tracks};

use super::matcher::{RequestMatcher, RequestSink, too_many_open};
use super::request::{Job, Request, RequestEvent, RequestKey};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::dataset::trust::Trust;
use crate::stats::latencies::Latencies;

/// Whether to find out which job each wait was behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    Explained,
    TimedOnly,
}

/// A job is kept if it is this long, and among this many of its process's longest.
const LONG_JOB_NS: u64 = 100_000;
const MOST_LONG_JOBS: usize = 4096;

/// The requests of one name that have one label, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labelled {
    pub name: Symbol,
    pub label: Option<Symbol>,
}

pub struct RecordedJob {
    /// The recording's index in the dataset.
    pub recording: usize,
    pub job: Job,
}

/// The statistics of the requests of each name.
#[derive(Default)]
pub struct RequestStats {
    pub by_name: FxHashMap<Symbol, Latencies>,
    /// The finished requests again, if the recordings have labels.
    pub by_label: FxHashMap<Labelled, Latencies>,
    /// The longest jobs, if waits are explained.
    pub long_jobs: Vec<RecordedJob>,
    pub lost_events: u64,
    /// How many of `tracing`'s spans closed in the time range, and were not seen to open.
    pub unmatched_spans: u64,
    /// Whether a process had too many requests open.
    pub overflowed: bool,
}

impl RequestStats {
    pub fn new(dataset: &Dataset) -> Self {
        Self::visiting(dataset, Waits::TimedOnly, |_, _| {})
    }

    /// Also gives `visit` each selected request that lies wholly in the time range, as it ends.
    pub fn visiting(
        dataset: &Dataset,
        waits: Waits,
        mut visit: impl FnMut(&Recording, &Request),
    ) -> Self {
        let mut total = Self::default();
        let time_range = dataset.time_range();
        let has_labels = dataset.has_labels();
        for recording in dataset
            .recordings
            .iter()
            .filter(|recording| recording.has(NameKind::Request))
        {
            let mut threads: FxHashMap<ProcessId, Vec<ThreadId>> = FxHashMap::default();
            for thread in recording.definitions().threads.values() {
                threads.entry(thread.process).or_default().push(thread.id);
            }
            let histograms = dataset.run_histograms(recording);
            for &process in recording.selected.keys() {
                let mut reader = ProcessReader {
                    dataset,
                    recording,
                    process,
                    start_ns: recording.origin.saturating_add(time_range.from),
                    has_labels,
                    stats: Self::default(),
                    is_before_range: false,
                    visit: &mut visit,
                };
                for range in recording.complete_ranges() {
                    reader.read(&threads[&process], range, waits);
                }
                // A flight recording's histograms already count the requests in its snapshots.
                if histograms.is_some() {
                    reader.stats.by_name.clear();
                }
                total.merge(reader.stats);
            }
            for stored in histograms.into_iter().flatten() {
                if dataset.kind(stored.symbol) == NameKind::Request {
                    total
                        .by_name
                        .entry(stored.symbol)
                        .or_default()
                        .add_stored(stored.histogram, &recording.symbols);
                }
            }
        }
        total
    }

    fn merge(&mut self, other: Self) {
        for (&key, latencies) in &other.by_label {
            self.by_label.entry(key).or_default().merge(latencies);
        }
        self.long_jobs.extend(other.long_jobs);
        for (&name, latencies) in &other.by_name {
            self.by_name.entry(name).or_default().merge(latencies);
        }
        self.lost_events = self.lost_events.saturating_add(other.lost_events);
        self.unmatched_spans += other.unmatched_spans;
        self.overflowed |= other.overflowed;
    }

    /// The trust in a result that rests on these requests.
    pub fn trust(&self, dataset: &Dataset) -> Trust {
        let mut trust = dataset.trust(self.lost_events);
        self.warn_of_overflow(&mut trust);
        trust
    }

    pub fn warn_of_overflow(&self, trust: &mut Trust) {
        if self.overflowed {
            trust.complete = false;
            trust.warnings.push(too_many_open());
        }
    }
}

/// Gathers the statistics of one process.
struct ProcessReader<'a, V> {
    dataset: &'a Dataset,
    recording: &'a Recording,
    process: ProcessId,
    /// The time that the statistics count from.
    start_ns: u64,
    has_labels: bool,
    stats: RequestStats,
    /// Whether the latest event came before the time range. A live recording's requests may begin there.
    is_before_range: bool,
    visit: V,
}

impl<V: FnMut(&Recording, &Request)> ProcessReader<'_, V> {
    fn read(&mut self, threads: &[ThreadId], mut range: TimeRange, waits: Waits) {
        let recording = self.recording;
        if recording.is_live {
            range = recording.range_with_lookback();
        }
        let mut matcher = match waits {
            Waits::Explained => RequestMatcher::explaining_waits(),
            Waits::TimedOnly => RequestMatcher::default(),
        };
        recording
            .source
            .read(threads, Tracks::Calls, range, |thread, time_ns, event| {
                self.is_before_range = time_ns < recording.range.from;
                match event {
                    _ if time_ns > range.to => return ControlFlow::Break(()),
                    _ if time_ns < range.from || recording.had_other_name(thread, time_ns) => {}
                    Event::Request {
                        step,
                        name,
                        stage,
                        id,
                    } => {
                        let request = RequestKey {
                            name: recording.symbols.get(name),
                            id,
                        };
                        let stage = recording.symbols.get(stage);
                        matcher.event(
                            RequestEvent {
                                time_ns,
                                thread,
                                step,
                                request,
                                stage,
                            },
                            self,
                        );
                    }
                    Event::Delay { ns, .. } => matcher.delayed(thread, time_ns, ns),
                    Event::Lost { events } => {
                        self.stats.lost_events = self.stats.lost_events.saturating_add(events);
                        matcher.give_up(time_ns, self);
                    }
                    // In a flight recording, a gap only leads up to a thread's first saved chunk.
                    Event::Gap if !self.is_flight() => matcher.give_up(time_ns, self),
                    _ => {}
                }
                ControlFlow::Continue(())
            });
        matcher.give_up(range.to.min(recording.end_of(self.process)), self);
        self.stats.overflowed |= matcher.overflowed;
    }

    fn is_flight(&self) -> bool {
        self.recording.snapshots.is_some()
    }

    /// With a filter for threads, a request is selected if any selected thread had it.
    fn is_selected(&self, request: &Request) -> bool {
        if !self.dataset.is_label_selected(request.label) {
            return false;
        }
        if self.dataset.filter.thread.is_none() {
            return true;
        }
        let threads = &self.recording.selected[&self.process].threads;
        request
            .intervals
            .iter()
            .any(|interval| threads.contains(&interval.thread))
    }

    /// A name gets a row even if none of its requests is counted.
    fn latencies(&mut self, name: Symbol) -> &mut Latencies {
        self.stats.by_name.entry(name).or_default()
    }
}

impl<V: FnMut(&Recording, &Request)> RequestSink for ProcessReader<'_, V> {
    #[inline]
    fn finished(&mut self, request: &Request) {
        if self.is_before_range || !self.dataset.is_named(request.name) {
            return;
        }
        let is_selected = self.is_selected(request);
        let start_ns = self.start_ns;
        let add = |latencies: &mut Latencies| {
            latencies.add(
                request.began.saturating_sub(start_ns),
                request.ended.saturating_sub(start_ns),
            );
            for interval in request.intervals {
                latencies.add_stage(interval.stage_time());
            }
        };
        let latencies = self.latencies(request.name);
        if !is_selected {
            return;
        }
        add(latencies);
        if self.has_labels {
            let key = Labelled {
                name: request.name,
                label: request.label,
            };
            add(self.stats.by_label.entry(key).or_default());
        }
        (self.visit)(self.recording, request);
    }

    fn worked(&mut self, job: Job) {
        if job.time.length() < LONG_JOB_NS {
            return;
        }
        let jobs = &mut self.stats.long_jobs;
        jobs.push(RecordedJob {
            recording: self.recording.index,
            job,
        });
        if jobs.len() >= 2 * MOST_LONG_JOBS {
            jobs.sort_by_key(|kept| Reverse(kept.job.time.length()));
            jobs.truncate(MOST_LONG_JOBS);
        }
    }

    fn unfinished(&mut self, name: Symbol, began: u64, until: u64) {
        if !self.dataset.is_named(name) || self.dataset.filter.label.is_some() {
            return;
        }
        let may_end_later = self.is_flight() || self.dataset.filter.to_ns.is_some();
        let start_ns = self.start_ns;
        let latencies = self.latencies(name);
        if !may_end_later {
            latencies.add_unfinished(
                began.saturating_sub(start_ns),
                until.saturating_sub(start_ns),
            );
        }
    }

    fn unmatched_span(&mut self) {
        self.stats.unmatched_spans += u64::from(!self.is_before_range);
    }

    fn unmatched(&mut self, name: Symbol) {
        if self.is_before_range || !self.dataset.is_named(name) {
            return;
        }
        let is_cut = self.dataset.filter.from_ns.is_some() && !self.recording.is_live;
        let may_have_begun_earlier = self.is_flight() || is_cut;
        self.latencies(name).unmatched += u64::from(!may_have_begun_earlier);
    }
}
