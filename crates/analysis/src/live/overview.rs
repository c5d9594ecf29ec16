//! Merges the results of the latest intervals into what one screen shows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use taillight_recording::TimeRange;

use super::functions::Function;
use super::interval::{Interval, Latency};
use super::threads::Thread;
use crate::stats::timing::Timing;
use crate::views::samples_by_key::Part;
use crate::views::waits;
use crate::why::{self, Kind};

/// Figures are of this many intervals.
const MERGED_INTERVALS: usize = 5;
/// Outliers and the history of latencies are of this many.
const REMEMBERED_INTERVALS: usize = 30;

/// The results that are still shown.
#[derive(Default)]
pub struct History {
    /// The oldest first. All but the last [`MERGED_INTERVALS`] have only their latencies and outliers.
    intervals: VecDeque<Interval>,
    lost_events: u64,
}

/// A latency over the merged intervals, and over time.
pub struct LatencyHistory {
    pub latency: Latency,
    /// One for each remembered interval, the oldest first.
    pub timings: Vec<Timing>,
}

/// The remembered outliers that share a name and a root cause.
pub struct OutlierGroup {
    pub slowest: why::Row,
    pub latest: why::Row,
}

/// The last few seconds.
pub struct Overview {
    /// The merged intervals, from the start of the recording.
    pub time: TimeRange,
    pub latencies: Vec<LatencyHistory>,
    /// The slowest first.
    pub outliers: Vec<OutlierGroup>,
    pub functions: Vec<Function>,
    /// Ordered as the waits view is. Only `total_ns` and the holders are summed.
    pub waits: Vec<waits::Row>,
    /// Each has its latest state. Only the times, and the counts of blocks and preemptions, are summed.
    pub threads: Vec<Thread>,
    /// Since the recording began.
    pub lost_events: u64,
    pub latest: Interval,
}

impl History {
    pub fn push(&mut self, interval: Interval) {
        self.lost_events = self.lost_events.saturating_add(interval.trust.lost_events);
        if self.intervals.len() == REMEMBERED_INTERVALS {
            self.intervals.pop_front();
        }
        self.intervals.push_back(interval);
        if let Some(old) = self.intervals.iter_mut().nth_back(MERGED_INTERVALS) {
            old.functions = Vec::new();
            old.waits = Vec::new();
            old.threads = Vec::new();
        }
    }

    /// `None` before the first interval.
    pub fn overview(&self) -> Option<Overview> {
        let latest = self.intervals.back()?;
        // The newest first, so that each row has its latest name and state.
        let merged = Vec::from_iter(self.intervals.iter().rev().take(MERGED_INTERVALS));
        Some(Overview {
            time: TimeRange {
                from: merged.last()?.time.from,
                to: latest.time.to,
            },
            latencies: self.latencies(&merged),
            outliers: self.outliers(),
            functions: functions(&merged),
            waits: waits(&merged),
            threads: threads(&merged),
            lost_events: self.lost_events,
            latest: latest.clone(),
        })
    }

    fn latencies(&self, merged: &[&Interval]) -> Vec<LatencyHistory> {
        let mut sums: Vec<Latency> = Vec::new();
        for latency in merged.iter().flat_map(|interval| &interval.latencies) {
            match sums.iter_mut().find(|sum| sum.is_of_same(latency)) {
                Some(sum) => sum.durations.merge(&latency.durations),
                None => sums.push(latency.clone()),
            }
        }
        let mut rows = Vec::new();
        for sum in sums {
            let timing_in = |interval: &Interval| {
                let same = interval.latencies.iter().find(|it| it.is_of_same(&sum));
                same.map(|latency| latency.timing).unwrap_or_default()
            };
            rows.push(LatencyHistory {
                timings: self.intervals.iter().map(timing_in).collect(),
                latency: Latency::new(sum.name, sum.of, sum.durations),
            });
        }
        rows.sort_by_key(|row| Reverse(row.latency.count));
        rows
    }

    fn outliers(&self) -> Vec<OutlierGroup> {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        struct Key<'a> {
            name: &'a str,
            kind: Option<Kind>,
            place: Option<&'a str>,
        }

        let mut groups: BTreeMap<Key, Vec<&why::Row>> = BTreeMap::new();
        let mut later: Vec<&why::Row> = Vec::new();
        for row in self.intervals.iter().rev().flat_map(|it| &it.outliers) {
            // Work that had not ended is explained again by the next interval.
            let is_continued =
                |next: &&why::Row| next.thread == row.thread && next.time_ns == row.time_ns;
            if row.partial && later.iter().any(is_continued) {
                continue;
            }
            later.push(row);
            let key = Key {
                name: &row.name,
                kind: row.root.as_ref().map(|root| root.kind),
                place: row.root.as_ref().map(|root| root.place.as_str()),
            };
            groups.entry(key).or_default().push(row);
        }
        let group = |rows: Vec<&why::Row>| {
            Some(OutlierGroup {
                slowest: (*rows.iter().max_by_key(|row| row.duration_ns)?).clone(),
                latest: (*rows.iter().max_by_key(|row| row.time_ns)?).clone(),
            })
        };
        let mut groups = Vec::from_iter(groups.into_values().filter_map(group));
        groups.sort_by_key(|group| Reverse(group.slowest.duration_ns));
        groups
    }
}

/// Each interval's part of the weight of all their samples.
fn sample_shares(intervals: &[&Interval]) -> Vec<f64> {
    let weights = intervals.iter().map(|interval| interval.sample_weight);
    let total = weights.clone().sum::<f64>().max(f64::MIN_POSITIVE);
    Vec::from_iter(weights.map(|weight| weight / total))
}

/// Adds `parts`, whose shares count `scale` times, and keeps the largest share first.
fn add_parts(sums: &mut Vec<Part>, parts: &[Part], scale: f64) {
    for part in parts {
        let share = part.share * scale;
        match sums.iter_mut().find(|sum| sum.name == part.name) {
            Some(sum) => {
                sum.samples += part.samples;
                sum.share += share;
            }
            None => sums.push(Part {
                share,
                ..part.clone()
            }),
        }
    }
    sums.sort_by(|a, b| b.share.total_cmp(&a.share));
}

/// Adds `more` to `sum`. The sum is `None` only if neither was measured.
fn add_measured(sum: &mut Option<u64>, more: Option<u64>) {
    if let Some(more) = more {
        *sum = Some(sum.unwrap_or(0).saturating_add(more));
    }
}

fn functions(intervals: &[&Interval]) -> Vec<Function> {
    let mut sums: BTreeMap<_, Function> = BTreeMap::new();
    for (interval, scale) in intervals.iter().zip(sample_shares(intervals)) {
        for Function { row, callers } in &interval.functions {
            let sum = sums.entry((&row.name, &row.module)).or_insert_with(|| {
                let mut row = row.clone();
                row.samples = 0;
                row.share = 0.0;
                row.cpu_ns = None;
                row.under.clear();
                let callers = Vec::new();
                Function { row, callers }
            });
            sum.row.samples += row.samples;
            sum.row.share += row.share * scale;
            add_measured(&mut sum.row.cpu_ns, row.cpu_ns);
            add_parts(&mut sum.row.under, &row.under, scale);
            add_parts(&mut sum.callers, callers, scale);
        }
    }
    let mut rows = Vec::from_iter(sums.into_values());
    rows.sort_by(|a, b| b.row.share.total_cmp(&a.row.share));
    rows
}

fn waits(intervals: &[&Interval]) -> Vec<waits::Row> {
    let mut sums: BTreeMap<_, waits::Row> = BTreeMap::new();
    for row in intervals.iter().flat_map(|interval| &interval.waits) {
        let key = (&row.name, &row.object, &row.system_call, row.idle);
        let Some(sum) = sums.get_mut(&key) else {
            sums.insert(key, row.clone());
            continue;
        };
        sum.total_ns = sum.total_ns.saturating_add(row.total_ns);
        sum.followed_ns = sum.followed_ns.saturating_add(row.followed_ns);
        for holder in &row.by {
            let is_same = |other: &&mut waits::Holder| {
                other.thread == holder.thread
                    && other.kind == holder.kind
                    && other.place == holder.place
            };
            match sum.by.iter_mut().find(is_same) {
                Some(same) => {
                    same.ns = same.ns.saturating_add(holder.ns);
                    same.inferred |= holder.inferred;
                }
                None => sum.by.push(holder.clone()),
            }
        }
        sum.by.sort_by_key(|holder| Reverse(holder.ns));
    }
    let mut rows = Vec::from_iter(sums.into_values());
    rows.sort_by_key(|row| (!row.has_place(), row.idle, Reverse(row.total_ns)));
    rows
}

fn threads(intervals: &[&Interval]) -> Vec<Thread> {
    let mut sums: BTreeMap<u32, Thread> = BTreeMap::new();
    for (interval, scale) in intervals.iter().zip(sample_shares(intervals)) {
        for thread in &interval.threads {
            let row = &thread.row;
            if let Some(Thread { row: sum, .. }) = sums.get_mut(&row.thread.tid) {
                add_measured(&mut sum.cpu_ns, row.cpu_ns);
                add_measured(&mut sum.preempted_ns, row.preempted_ns);
                add_measured(&mut sum.blocked_ns, row.blocked_ns);
                add_measured(&mut sum.preemptions, row.preemptions);
                add_measured(&mut sum.blocks, row.blocks);
            }
            let sum = sums.entry(row.thread.tid).or_insert_with(|| Thread {
                functions: Vec::new(),
                ..thread.clone()
            });
            add_parts(&mut sum.functions, &thread.functions, scale);
        }
    }
    let mut rows = Vec::from_iter(sums.into_values());
    rows.sort_by_key(|thread| Reverse(thread.row.cpu_ns));
    rows
}
