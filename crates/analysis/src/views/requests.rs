//! Latency, stages, throughput and load for each name of request.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Event, NameKind, TimeRange, Tracks};

use crate::dataset::dataset::Recording;
use crate::passes::request_matcher::{MOST_OPEN, Request, RequestMatcher, Sink, StageInterval};
use crate::stats::latencies::Latencies;
use crate::views::calls::Timing;
use crate::{Dataset, Symbol, Trust};

/// What the time before a request's first stage is called.
pub const FIRST_STAGE: &str = "begin";

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    /// Those that were seen from beginning to end.
    pub count: u64,
    pub unfinished: u64,
    /// Ends that had no beginning.
    pub unmatched: u64,
    #[serde(flatten, serialize_with = "Timing::serialize_as_recorded")]
    pub timing: Timing,
    pub rate_per_s: f64,
    /// Their means add up to the mean latency.
    pub stages: Vec<Stage>,
    pub from_ns: u64,
    pub interval_ns: u64,
    /// For each interval, how many ended a second, and how many were open on average.
    pub throughput: Vec<f64>,
    pub in_flight: Vec<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Stage {
    pub name: String,
    pub mean_ns: f64,
    /// Whether no thread works on a request in it.
    pub waiting: bool,
}

pub struct Requests {
    /// The most requests first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

/// What a pass over the requests finds.
#[derive(Default)]
pub(crate) struct RequestStats {
    pub by_name: FxHashMap<Symbol, Latencies>,
    pub lost_events: u64,
    overflowed: bool,
}

struct Collector<'a, F> {
    dataset: &'a Dataset,
    by_name: &'a mut FxHashMap<Symbol, Latencies>,
    each: F,
    /// Whether the filter leaves a request with these legs.
    selects: &'a dyn Fn(&[StageInterval]) -> bool,
    from: u64,
    /// Whether requests may have begun before what is read, and may end after it.
    is_cut: (bool, bool),
}

impl<F> Collector<'_, F> {
    fn latencies(&mut self, name: Symbol) -> Option<&mut Latencies> {
        self.dataset
            .is_named(name)
            .then(|| self.by_name.entry(name).or_default())
    }
}

impl<F: FnMut(&Request)> Sink for Collector<'_, F> {
    #[inline]
    fn finished(&mut self, request: &Request) {
        let (from, is_selected) = (self.from, (self.selects)(request.legs));
        if let Some(latencies) = self.latencies(request.name).filter(|_| is_selected) {
            latencies.add(
                request.began.saturating_sub(from),
                request.ended.saturating_sub(from),
                request.legs,
            );
            (self.each)(request);
        }
    }

    fn unfinished(&mut self, name: Symbol, began: u64, until: u64) {
        let (from, counts) = (self.from, !self.is_cut.1);
        if let Some(latencies) = self.latencies(name).filter(|_| counts) {
            latencies.add_unfinished(began.saturating_sub(from), until.saturating_sub(from));
        }
    }

    fn unmatched(&mut self, name: Symbol) {
        let counts = !self.is_cut.0;
        self.latencies(name)
            .into_iter()
            .for_each(|latencies| latencies.unmatched += u64::from(counts));
    }
}

impl RequestStats {
    /// Passes `each` the requests that lie wholly in the window, with the number of their recording.
    pub fn new(dataset: &Dataset, explains: bool, mut each: impl FnMut(usize, &Request)) -> Self {
        let mut this = Self::default();
        for (number, recording) in dataset
            .recordings
            .iter()
            .enumerate()
            .filter(|it| it.1.has(NameKind::Request))
        {
            // Histograms hold the saved requests too, so those are not counted again.
            let histograms = recording.histograms(dataset);
            let before = histograms
                .as_ref()
                .map(|_| std::mem::take(&mut this.by_name));
            this.follow(dataset, recording, explains, |request| {
                each(number, request)
            });
            this.by_name = before.unwrap_or(this.by_name);
            for (name, histogram) in histograms
                .into_iter()
                .flatten()
                .filter(|it| dataset.kind(it.0) == NameKind::Request)
            {
                this.by_name
                    .entry(name)
                    .or_default()
                    .merge(histogram, &recording.symbols);
            }
        }
        this
    }

    fn follow(
        &mut self,
        dataset: &Dataset,
        recording: &Recording,
        explains: bool,
        mut each: impl FnMut(&Request),
    ) {
        let is_flight = recording.saved.is_some();
        let mut threads: FxHashMap<_, Vec<_>> = FxHashMap::default();
        recording
            .source
            .definitions
            .threads
            .values()
            .for_each(|it| threads.entry(it.process).or_default().push(it.id));
        for (process, (selected, _)) in &recording.selected {
            let selects = |legs: &[StageInterval]| {
                dataset.filter.thread.is_none()
                    || legs.iter().any(|leg| selected.contains(&leg.thread))
            };
            let mut sink = Collector {
                dataset,
                by_name: &mut self.by_name,
                each: &mut each,
                selects: &selects,
                from: recording.origin.saturating_add(dataset.span().from),
                is_cut: (
                    is_flight || dataset.filter.from_ns.is_some(),
                    is_flight || dataset.filter.to_ns.is_some(),
                ),
            };
            for window in recording.whole_windows() {
                let mut tracker = if explains {
                    RequestMatcher::explaining()
                } else {
                    RequestMatcher::default()
                };
                recording.source.read(
                    &threads[process],
                    Tracks::Calls,
                    window,
                    |thread, time, event| {
                        match event {
                            _ if time > window.to => return ControlFlow::Break(()),
                            _ if time < window.from => {}
                            Event::Request {
                                step,
                                name,
                                stage,
                                id,
                            } => {
                                let leg = StageInterval {
                                    from: time,
                                    thread,
                                    stage: recording.symbols.get(stage),
                                    ..StageInterval::default()
                                };
                                tracker.step(
                                    step,
                                    (recording.symbols.get(name), id),
                                    leg,
                                    &mut sink,
                                );
                            }
                            Event::Delay { ns, .. } => tracker.delayed(thread, time, ns),
                            Event::Lost { events } => {
                                self.lost_events = self.lost_events.saturating_add(events);
                                tracker.give_up(time, &mut sink);
                            }
                            Event::Gap if !is_flight => tracker.give_up(time, &mut sink),
                            _ => {}
                        }
                        ControlFlow::Continue(())
                    },
                );
                let ended = recording.process(*process).and_then(|it| it.ended_ns);
                tracker.give_up(
                    window
                        .to
                        .min(ended.unwrap_or_else(|| recording.source.time_range().to)),
                    &mut sink,
                );
                self.overflowed |= tracker.overflowed;
            }
        }
    }

    pub fn trust(&self, dataset: &Dataset) -> Trust {
        let mut trust = dataset.trust(self.lost_events);
        if self.overflowed {
            trust.complete = false;
            trust.warnings.push(too_many_open());
        }
        trust
    }

    pub fn rows(&self, dataset: &Dataset) -> Vec<Row> {
        let span = dataset.span();
        let mut rows: Vec<_> = self
            .by_name
            .iter()
            .map(|(&name, it)| row(dataset, name, it, span))
            .collect();
        rows.sort_by(|a, b| (b.count, &a.name).cmp(&(a.count, &b.name)));
        rows
    }
}

pub fn too_many_open() -> String {
    format!(
        "over {MOST_OPEN} requests and stages were open in one process, so the oldest count as unfinished"
    )
}

fn row(dataset: &Dataset, name: Symbol, latencies: &Latencies, span: TimeRange) -> Row {
    let (count, length, mut pace) = (
        latencies.durations.count(),
        (span.to - span.from).max(1),
        latencies.pace.clone(),
    );
    let used = pace.reach(length - 1) + 1;
    let series = |figure: fn(&(u64, u64)) -> f64| {
        let length_of = |at: u64| pace.interval_ns.min(length - at * pace.interval_ns) as f64;
        (0..)
            .zip(&pace.intervals[..used])
            .map(|(at, interval)| thousandths(figure(interval) / length_of(at)))
            .collect()
    };
    let stage = |&(stage, waiting, ns): &(Symbol, bool, u64)| Stage {
        name: stage_name(dataset, name, stage).into(),
        mean_ns: thousandths(ns as f64 / count.max(1) as f64),
        waiting,
    };
    Row {
        name: dataset.catalog.name(name).into(),
        count,
        unfinished: latencies.unfinished,
        unmatched: latencies.unmatched,
        timing: Timing::as_recorded(&latencies.durations),
        rate_per_s: thousandths(count as f64 * 1e9 / length as f64),
        stages: latencies.stages.iter().map(stage).collect(),
        from_ns: span.from,
        interval_ns: pace.interval_ns,
        throughput: series(|it| it.0 as f64 * 1e9),
        in_flight: series(|it| it.1 as f64),
    }
}

fn thousandths(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

pub fn requests(dataset: &Dataset) -> Requests {
    let followed = RequestStats::new(dataset, false, |_, _| {});
    Requests {
        rows: followed.rows(dataset),
        trust: followed.trust(dataset),
    }
}

/// One request, with times from the start of its recording.
pub struct Finished<'a> {
    pub pid: u32,
    pub name: &'a str,
    pub id: u64,
    pub began_ns: u64,
    pub ended_ns: u64,
    pub(crate) request: &'a Request<'a>,
    dataset: &'a Dataset,
}

pub struct Staged<'a> {
    pub name: &'a str,
    pub from_ns: u64,
    pub to_ns: u64,
}

impl<'a> Finished<'a> {
    pub fn has_stages(&self) -> bool {
        self.request.legs.len() > 1
    }

    pub fn stages(&self) -> impl Iterator<Item = Staged<'a>> {
        let since = |time: u64| self.began_ns + (time - self.request.began);
        self.request.legs.iter().map(move |leg| Staged {
            name: stage_name(self.dataset, self.request.name, leg.stage),
            from_ns: since(leg.from),
            to_ns: since(leg.to),
        })
    }
}

fn stage_name(dataset: &Dataset, request: Symbol, stage: Symbol) -> &str {
    if stage == request {
        FIRST_STAGE
    } else {
        dataset.catalog.name(stage)
    }
}

/// Passes on each request that the filter leaves, as it ends.
pub fn each(dataset: &Dataset, mut each: impl FnMut(&Finished)) {
    let mut known = (None, 0);
    RequestStats::new(dataset, false, |number, request| {
        let (recording, thread) = (&dataset.recordings[number], request.legs[0].thread);
        if known.0.replace((number, thread)) != Some((number, thread)) {
            known.1 = recording
                .process(recording.source.definitions.threads[&thread].process)
                .map_or(0, |it| it.pid);
        }
        let began_ns = request.began.saturating_sub(recording.origin);
        let (name, ended_ns) = (
            dataset.catalog.name(request.name),
            began_ns + (request.ended - request.began),
        );
        each(&Finished {
            pid: known.1,
            name,
            id: request.id,
            began_ns,
            ended_ns,
            request,
            dataset,
        });
    });
}
