//! `--view requests`: the latency, stages, throughput and load of each name of request. Exports also
//! get the requests one by one from here.

use serde::Serialize;
use taillight_recording::{IntervalLoad, TimeRange};

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::dataset::trust::Trust;
use crate::passes::requests::request::Request;
use crate::passes::requests::stats::{RequestStats, Waits};
use crate::stats::latencies::{Latencies, StageTime};
use crate::stats::timing::Timing;

pub use crate::passes::requests::matcher::too_many_open;

/// What the time before a request's first stage is called.
pub const FIRST_STAGE: &str = "begin";
const NO_LABEL: &str = "[no label]";

/// All the requests of one name.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    /// Only where the rows are split by label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The requests that were seen from beginning to end.
    pub count: u64,
    /// The requests that began and were not seen to end.
    pub unfinished: u64,
    /// Ends that had no beginning.
    pub unmatched: u64,
    #[serde(flatten, serialize_with = "Timing::serialize_as_recorded")]
    pub timing: Timing,
    pub rate_per_s: f64,
    /// Their means add up to the mean latency.
    pub stages: Vec<Stage>,
    /// When the first interval begins, from the start of the recording, and each one's length.
    pub from_ns: u64,
    pub interval_ns: u64,
    /// For each interval, how many requests ended a second.
    pub throughput: Vec<f64>,
    /// For each interval, how many requests were open on average.
    pub in_flight: Vec<f64>,
}

/// The mean time of a name's requests in one stage.
#[derive(Clone, Debug, Serialize)]
pub struct Stage {
    pub name: String,
    pub mean_ns: f64,
    /// Whether no thread works on a request in this stage.
    pub waiting: bool,
}

/// The whole view.
pub struct Requests {
    /// The most requests first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

pub fn requests(dataset: &Dataset) -> Requests {
    let stats = RequestStats::new(dataset);
    Requests {
        rows: rows(dataset, &stats),
        trust: stats.trust(dataset),
    }
}

/// A row for each label of each name. Only finished requests have labels.
pub fn by_label(dataset: &Dataset) -> Requests {
    let stats = RequestStats::new(dataset);
    Requests {
        rows: label_rows(dataset, &stats),
        trust: stats.trust(dataset),
    }
}

pub(crate) fn label_rows(dataset: &Dataset, stats: &RequestStats) -> Vec<Row> {
    let range = dataset.time_range();
    let mut rows = Vec::from_iter(stats.by_label.iter().map(|(key, latencies)| Row {
        label: Some(label_text(dataset, key.label).into()),
        ..row(dataset, key.name, latencies, range)
    }));
    rows.sort_by(|a, b| (&a.name, b.count, &a.label).cmp(&(&b.name, a.count, &b.label)));
    rows
}

pub(crate) fn label_text(dataset: &Dataset, label: Option<Symbol>) -> &str {
    label.map_or(NO_LABEL, |label| dataset.catalog.name(label))
}

/// As `get[/users]`, which is also how a gate names the requests that have one label.
pub fn full_name(name: &str, label: Option<&str>) -> String {
    match label {
        Some(label) => format!("{name}[{label}]"),
        None => name.into(),
    }
}

pub(crate) fn rows(dataset: &Dataset, stats: &RequestStats) -> Vec<Row> {
    let range = dataset.time_range();
    let mut rows: Vec<_> = stats
        .by_name
        .iter()
        .map(|(&name, latencies)| row(dataset, name, latencies, range))
        .collect();
    rows.sort_by(|a, b| (b.count, &a.name).cmp(&(a.count, &b.name)));
    rows
}

fn row(dataset: &Dataset, name: Symbol, latencies: &Latencies, range: TimeRange) -> Row {
    let count = latencies.durations.count();
    let length_ns = range.length().max(1);
    let mut load = latencies.load.clone();
    let last_interval = load.interval_at(length_ns - 1);

    let mut throughput = Vec::new();
    let mut in_flight = Vec::new();
    for (number, &IntervalLoad { ended, open_ns }) in (0..).zip(&load.intervals[..=last_interval]) {
        // The last interval may be cut short by the end of the time range.
        let interval_ns = load.interval_ns.min(length_ns - number * load.interval_ns) as f64;
        throughput.push(thousandths(ended as f64 * 1e9 / interval_ns));
        in_flight.push(thousandths(open_ns as f64 / interval_ns));
    }
    let stage = |time: &StageTime| Stage {
        name: stage_name(dataset, name, time.stage).into(),
        mean_ns: thousandths(time.total_ns as f64 / count.max(1) as f64),
        waiting: time.is_wait,
    };
    Row {
        name: dataset.catalog.name(name).into(),
        label: None,
        count,
        unfinished: latencies.unfinished,
        unmatched: latencies.unmatched,
        timing: Timing::as_recorded(&latencies.durations),
        rate_per_s: thousandths(count as f64 * 1e9 / length_ns as f64),
        stages: latencies.stages.iter().map(stage).collect(),
        from_ns: range.from,
        interval_ns: load.interval_ns,
        throughput,
        in_flight,
    }
}

fn thousandths(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

/// Before its first stage, a request is in a stage that has the request's own name.
fn stage_name(dataset: &Dataset, request: Symbol, stage: Symbol) -> &str {
    if stage == request {
        FIRST_STAGE
    } else {
        dataset.catalog.name(stage)
    }
}

/// One request. Its times count from the start of its recording.
pub struct Finished<'a> {
    pub pid: u32,
    pub name: &'a str,
    pub id: u64,
    pub began_ns: u64,
    pub ended_ns: u64,
    pub(crate) request: &'a Request<'a>,
    pub(crate) recording: &'a Recording,
    dataset: &'a Dataset,
}

/// One request's time in one stage, from the start of its recording.
pub struct Staged<'a> {
    pub name: &'a str,
    pub from_ns: u64,
    pub to_ns: u64,
}

impl<'a> Finished<'a> {
    pub fn has_stages(&self) -> bool {
        self.request.intervals.len() > 1
    }

    pub fn stages(&self) -> impl Iterator<Item = Staged<'a>> {
        let since_origin = |time: u64| self.began_ns + (time - self.request.began);
        self.request.intervals.iter().map(move |interval| Staged {
            name: stage_name(self.dataset, self.request.name, interval.stage),
            from_ns: since_origin(interval.from),
            to_ns: since_origin(interval.to),
        })
    }
}

/// Passes on each selected request, as it ends.
pub fn each(dataset: &Dataset, mut each: impl FnMut(&Finished)) {
    // Looking a pid up costs more than the rest, and most requests begin where the last one did.
    let mut last_thread = None;
    let mut pid = 0;
    RequestStats::visiting(dataset, Waits::TimedOnly, |recording, request| {
        let thread = request.intervals[0].thread;
        if last_thread != Some((recording.index, thread)) {
            last_thread = Some((recording.index, thread));
            pid = recording
                .process(recording.thread(thread).process)
                .map_or(0, |process| process.pid);
        }
        let began_ns = request.began.saturating_sub(recording.origin);
        each(&Finished {
            pid,
            name: dataset.catalog.name(request.name),
            id: request.id,
            began_ns,
            ended_ns: began_ns + (request.ended - request.began),
            request,
            recording,
            dataset,
        });
    });
}
