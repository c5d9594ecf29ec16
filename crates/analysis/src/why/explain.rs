//! Builds `why`'s result from the selected instances: replays the slowest, the tail and some typical
//! ones, and compares each with the typical ones.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use taillight_recording::TimeRange;

use super::breakdown::Breakdown;
use super::call_values;
use super::cause_list::{MeanCauses, shortened};
use super::chain::{self, Link};
use super::classify::Classifier;
use super::executor;
use super::instance::{Instance, RecordedThread};
use super::periodicity;
use super::replay::replay;
use super::result::{BUSY_PERIOD, Cause, Of, Point, Row, Subject, Tail, Why};
use super::roots::roots;
use super::select::{LEADING_CANDIDATES, Scope, Selection, periods_to_explain};
use crate::dataset::Dataset;
use crate::passes::shared::SharedPasses;
use crate::stats::timing::Timing;

/// The tail is the smallest of these shares that has [`FEWEST_IN_TAIL`] instances, or else the largest.
const TAIL_SHARES: [f64; 2] = [0.001, 0.01];
const LARGEST_TAIL_SHARE: f64 = 0.1;
const FEWEST_IN_TAIL: f64 = 5.0;
/// A busy period is not listed first if another is more than this many times as long.
const LEADING_RATIO: u64 = 4;

/// The durations that say what is typical and what is in the tail.
#[derive(Default)]
struct Thresholds {
    median_ns: u64,
    tail_percentile: f64,
    tail_from_ns: u64,
}

impl Thresholds {
    fn of(selection: &Selection) -> Self {
        // No stall is typical, so all are in the tail.
        if !selection.of.has_typical() {
            return Self::default();
        }
        let durations = selection.durations();
        let tail_share = TAIL_SHARES
            .into_iter()
            .find(|share| share * durations.count() as f64 >= FEWEST_IN_TAIL)
            .unwrap_or(LARGEST_TAIL_SHARE);
        Self {
            median_ns: durations.quantile(0.5),
            tail_percentile: 100.0 - 100.0 * tail_share,
            tail_from_ns: durations.quantile(1.0 - tail_share),
        }
    }
}

/// What instances are compared with.
struct Reference<'a> {
    median_ns: u64,
    classifier: Classifier<'a>,
}

pub fn explain(passes: &SharedPasses, selection: Selection, scope: Scope) -> Why {
    let dataset = passes.dataset;
    let reservoir = &selection.reservoir;
    let thresholds = Thresholds::of(&selection);
    let median_ns = thresholds.median_ns;

    let slowest = reservoir.slowest(match selection.of {
        Of::BusyPeriods => periods_to_explain(scope),
        _ if selection.is_shortcut => 1,
        _ => scope.top,
    });
    let tail = match selection.is_shortcut {
        true => Vec::new(),
        false => reservoir.tail(thresholds.tail_from_ns),
    };
    let mut instances = slowest.clone();
    instances.extend(tail.iter().map(|member| member.instance));
    let typical = match selection.of.has_typical() {
        true => reservoir.typical(median_ns),
        false => Vec::new(),
    };
    instances.extend(&typical);
    instances.extend(selection.groups.iter().flat_map(|group| &group.instances));
    let outliers = reservoir.outliers(median_ns);

    let with_holds;
    if selection.of == Of::Requests {
        with_holds =
            executor::with_holds(passes, &instances, &typical, &selection.requests.long_jobs);
        instances = with_holds.iter().collect();
    }
    let replayed = replay(passes, &instances, Some(&outliers));
    let mut rest = &replayed.breakdowns[..];
    let mut take = |count| {
        rest.split_off(..count)
            .expect("each instance has a breakdown")
    };
    let [of_slowest, of_tail, of_typical] =
        [slowest.len(), tail.len(), typical.len()].map(&mut take);
    let reference = |median_ns, typical| Reference {
        median_ns,
        classifier: Classifier::new(passes, &replayed.paths, &replayed.baseline, typical),
    };
    let overall = reference(median_ns, of_typical);
    let of_groups = Vec::from_iter(
        selection
            .groups
            .iter()
            .map(|group| reference(group.median_ns, take(group.instances.len()))),
    );
    let reference_of = |instance: &Instance| {
        let thread = RecordedThread {
            recording: instance.recording,
            id: instance.intervals[0].thread,
        };
        let group = selection
            .groups
            .iter()
            .position(|group| group.threads.contains(&thread));
        group.map_or(&overall, |index| &of_groups[index])
    };

    let mut rows = Vec::new();
    for (instance, breakdown) in slowest.iter().zip(of_slowest) {
        let Reference {
            median_ns,
            classifier,
        } = reference_of(instance);
        rows.push(row(
            dataset,
            &selection,
            instance,
            *median_ns,
            classifier.causes(breakdown),
        ));
    }
    find_roots(passes, &mut rows, of_slowest);
    if selection.of == Of::BusyPeriods {
        rank_periods(&mut rows);
        rows.truncate(scope.top);
    }
    let mut typical_causes = MeanCauses::default();
    for (instance, breakdown) in typical.iter().zip(of_typical) {
        typical_causes.add(reference_of(instance).classifier.causes(breakdown), 1.0);
    }
    let mut tail_causes = MeanCauses::default();
    for (member, breakdown) in tail.iter().zip(of_tail) {
        tail_causes.add(
            reference_of(member.instance).classifier.causes(breakdown),
            member.weight,
        );
    }
    let tail_count: f64 = tail.iter().map(|member| member.weight).sum();

    let origin = dataset.recordings[0].origin;
    Why {
        rows,
        subject: Some(subject(&selection)),
        typical: typical_causes.finish(),
        tail: (!tail.is_empty()).then(|| Tail {
            percentile: thresholds.tail_percentile,
            from_ns: thresholds.tail_from_ns,
            count: tail_count.round() as u64,
            causes: tail_causes.finish(),
            period_ns: period_ns(dataset, &selection, &outliers),
            warm_up_until_ns: warm_up_until_ns(dataset, &selection, &outliers),
        }),
        points: reservoir
            .points()
            .map(|time| Point {
                time_ns: time.from.saturating_sub(origin),
                duration_ns: time.length(),
            })
            .collect(),
        symbol: selection.symbol,
        other_labels: selection.requests.other_labels,
        others: selection.others,
        trust: selection.trust,
    }
}

/// Follows each row's waits. There is one of `breakdowns` for each row.
fn find_roots(passes: &SharedPasses, rows: &mut [Row], breakdowns: &[Breakdown]) {
    let links = rows
        .iter_mut()
        .zip(breakdowns)
        .flat_map(|(row, breakdown)| {
            Link::all(&mut row.causes, breakdown.recording, row.duration_ns)
        });
    chain::follow(passes, links.collect());
    for row in rows {
        row.root = row
            .causes
            .first()
            .and_then(|cause| roots(cause, &row.thread).into_iter().next());
    }
}

/// Orders busy periods by their length without the recorder's part. The first place is an exception: it
/// goes to the longest period that has the costliest root cause, summed over the longest periods. So a
/// single chance preemption is not listed first.
fn rank_periods(rows: &mut [Row]) {
    let key = |row: &Row| {
        row.root
            .as_ref()
            .map(|root| (root.kind, root.place.clone()))
    };
    let candidates = rows.len().min(LEADING_CANDIDATES);
    let candidates = &mut rows[..candidates];
    candidates.sort_by_cached_key(|row| Reverse(row.own_ns()));
    let mut by_root: FxHashMap<_, u64> = FxHashMap::default();
    for row in candidates.iter() {
        let root_ns = row.root.as_ref().map_or(0, |root| root.ns);
        *by_root.entry(key(row)).or_default() += root_ns.min(row.own_ns());
    }
    let longest_ns = candidates.first().map_or(0, Row::own_ns);
    let comparable = candidates
        .iter()
        .enumerate()
        .filter(|(_, row)| row.own_ns() >= longest_ns / LEADING_RATIO);
    if let Some((index, _)) = comparable.min_by_key(|(_, row)| Reverse(by_root[&key(row)])) {
        rows[..=index].rotate_right(1);
        rows[1..].sort_by_cached_key(|row| Reverse(row.own_ns()));
    }
}

fn subject(selection: &Selection) -> Subject {
    Subject {
        name: selection.name.clone(),
        label: selection.requests.label.clone(),
        of: selection.of,
        count: selection.durations().count(),
        timing: Timing::as_recorded(selection.durations()).corrected_to(selection.corrected),
        groups: Vec::from_iter(selection.groups.iter().map(|group| group.summary.clone())),
    }
}

fn row(
    dataset: &Dataset,
    selection: &Selection,
    instance: &Instance,
    typical_ns: u64,
    causes: Vec<Cause>,
) -> Row {
    let recording = &dataset.recordings[instance.recording];
    let first = &instance.intervals[0];
    let thread = recording.thread_name_at(first.thread, first.to);
    Row {
        name: match instance.name {
            Some(name) => dataset.catalog.name(name).into(),
            None if selection.of == Of::BusyPeriods => BUSY_PERIOD.into(),
            None => thread.thread.clone(),
        },
        id: instance.id,
        is_span_id: first.is_await,
        label: instance
            .label
            .map(|label| dataset.catalog.name(label).into()),
        duration_ns: instance.duration_ns,
        partial: instance.is_partial,
        typical_ns,
        corrected_typical_ns: selection.corrected.map_or(typical_ns, |spread| spread.p50),
        time_ns: first.from.saturating_sub(recording.origin),
        thread,
        causes: shortened(causes),
        root: None,
        values: call_values::of(dataset, instance),
    }
}

/// The times of several recordings do not form one series, so they have no period.
fn period_ns(dataset: &Dataset, selection: &Selection, outliers: &[TimeRange]) -> Option<u64> {
    if dataset.recordings.len() != 1 {
        return None;
    }
    periodicity::period(outliers, selection.reservoir.spacing_ns())
}

/// A warm-up shows only in all the instances of one run.
fn warm_up_until_ns(
    dataset: &Dataset,
    selection: &Selection,
    outliers: &[TimeRange],
) -> Option<u64> {
    let [recording] = &dataset.recordings[..] else {
        return None;
    };
    if selection.all_durations.is_some() || !selection.of.has_typical() {
        return None;
    }
    let ended_ns = periodicity::warm_up(outliers, selection.reservoir.time_range)?;
    Some(ended_ns.saturating_sub(recording.origin))
}
