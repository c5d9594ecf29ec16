//! `--view histogram`: the durations of a function, a span or a request. A function's or a span's are
//! also split by the set of functions that ran under each call.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::NameKind;

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::trust::Trust;
use crate::passes::calls::callee_sets::{CalleeSets, GroupedCalls};
use crate::passes::calls::reader::CallReader;
use crate::passes::requests::stats::RequestStats;
use crate::stats::distribution::Bucket;
use crate::stats::latencies::Latencies;
use crate::stats::timing::{Durations, Timing};

/// Buckets are widened until a name's durations fill at most this many.
pub(crate) const MOST_BUCKETS: usize = 24;
pub const PATHS_OMIT_REMOVED: &str = "paths leave out the functions whose patches were removed, which `--view calls` marks. `record --keep` keeps one timed";

/// Which of a name's calls a row is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    /// Every call that was seen from start to end.
    All,
    /// The calls that made one set of callees.
    Path,
    /// Calls during which some functions were muted, so that their callees are not known.
    Unknown,
    /// Calls whose sets of callees came after the first 256.
    Other,
}

/// The durations of one group of one name's calls.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub kind: NameKind,
    pub group: Group,
    /// For [`Group::Path`], all that ran under the call, sorted.
    pub callees: Option<Vec<String>>,
    pub count: u64,
    #[serde(flatten)]
    pub timing: Timing,
    /// Without the hooks' cost. Empty buckets are left out.
    pub buckets: Vec<Bucket>,
}

/// The whole view.
pub struct Histogram {
    /// For each name, all its calls, and then each group of them, the largest first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

/// The durations of each name that the filter matches, or of the `top` most called of those.
pub fn histogram(dataset: &Dataset, top: Option<usize>) -> Histogram {
    let chosen: Vec<bool> = dataset
        .catalog
        .symbols()
        .map(|symbol| dataset.is_named(symbol))
        .collect();
    let reader = CallReader::new(dataset);
    let removed = removed_functions(dataset, &reader);
    let new_sets = || CalleeSets::new(&chosen).ignoring(&removed);
    let mut sets = new_sets();
    let read = reader.read_all(&mut sets, new_sets);

    let mut by_name = sets.by_function;
    by_name.extend(ungrouped(dataset, RequestStats::new(dataset)));
    let mut by_name = Vec::from_iter(by_name);
    by_name.sort_by_key(|(symbol, groups)| (Reverse(groups.all.count()), *symbol));
    by_name.truncate(top.unwrap_or(usize::MAX));
    let rows: Vec<_> = by_name
        .iter()
        .flat_map(|(symbol, groups)| rows(dataset, *symbol, groups))
        .collect();

    let mut trust = read.trust(dataset);
    if !rows.is_empty() {
        trust.drop_no_calls_hint();
    }
    if removed.contains(&true) && rows.iter().any(|row| row.group == Group::Path) {
        trust.warnings.push(PATHS_OMIT_REMOVED.into());
    }
    Histogram { rows, trust }
}

/// Whether each symbol was removed at some time. The same path would otherwise be two paths, one
/// before the removal and one after.
pub(crate) fn removed_functions(dataset: &Dataset, reader: &CallReader) -> Vec<bool> {
    let mut removed = vec![false; dataset.catalog.len()];
    for muting in reader.processes() {
        for symbol in muting.muted_symbols() {
            removed[symbol.index()] |= muting.removed_ns(symbol) > 0;
        }
    }
    removed
}

/// The names whose durations have no groups: requests, and what a flight recording has a histogram of.
pub(crate) fn ungrouped(
    dataset: &Dataset,
    requests: RequestStats,
) -> FxHashMap<Symbol, GroupedCalls> {
    let mut by_name = requests.by_name;
    for recording in &dataset.recordings {
        for stored in dataset.run_histograms(recording).into_iter().flatten() {
            if dataset.kind(stored.symbol) != NameKind::Request {
                by_name
                    .entry(stored.symbol)
                    .or_default()
                    .add_stored(stored.histogram, &recording.symbols);
            }
        }
    }
    let without_groups = |(symbol, Latencies { durations, .. })| {
        let calls = GroupedCalls {
            all: Durations::as_recorded(&durations),
            ..GroupedCalls::default()
        };
        (symbol, calls)
    };
    by_name.into_iter().map(without_groups).collect()
}

/// One name's rows. All have buckets of the same width.
pub(crate) fn rows(dataset: &Dataset, symbol: Symbol, groups: &GroupedCalls) -> Vec<Row> {
    let name = |symbol: Symbol| dataset.catalog.name(symbol).to_owned();
    let coarseness = groups.all.corrected.coarseness(MOST_BUCKETS);
    let row = |group, durations: &Durations| Row {
        name: name(symbol),
        kind: dataset.kind(symbol),
        group,
        callees: None,
        count: durations.count(),
        timing: durations.timing(),
        buckets: durations.corrected.coarse_buckets(coarseness),
    };
    let mut paths = Vec::new();
    for (callees, durations) in &groups.by_callees {
        let mut names: Vec<_> = callees.iter().copied().map(name).collect();
        names.sort();
        paths.push(Row {
            callees: Some(names),
            ..row(Group::Path, durations)
        });
    }
    paths.sort_by(|a, b| (b.count, &a.callees).cmp(&(a.count, &b.callees)));

    let mut rows = vec![row(Group::All, &groups.all)];
    rows.extend(paths);
    rows.push(row(Group::Other, &groups.other));
    rows.push(row(Group::Unknown, &groups.unknown));
    rows.retain(|row| row.count > 0);
    rows
}

#[cfg(test)]
mod tests {
    use taillight_recording::{Event, FunctionId, Muting, TraceLevel, Visibility};

    use super::*;
    use crate::dataset::filter::Filter;
    use crate::timeline::{EXIT, Timeline, enter};

    #[test]
    fn removing_a_callee_does_not_make_a_second_path() {
        let calls = [enter(1), enter(2), EXIT, EXIT, enter(1), EXIT];
        let mut timeline = Timeline::of(&Vec::from_iter((10..).zip(calls)));
        let removed = Event::Muting {
            function: FunctionId(2),
            state: Muting::Removed,
        };
        timeline.control(&[(1, Event::Level(TraceLevel::Normal)), (13, removed)]);
        let Histogram { rows, trust } = histogram(&timeline.dataset(), Some(1));
        assert_eq!((rows[1].count, &rows[1].callees), (2, &Some(vec![])));
        assert_eq!(trust.warnings, [PATHS_OMIT_REMOVED]);
    }

    #[test]
    fn a_call_whose_callees_were_muted_is_not_taken_for_an_empty_one() {
        let calls = [
            vec![enter(1), EXIT],
            vec![
                enter(1),
                enter(2),
                enter(3),
                EXIT,
                EXIT,
                enter(2),
                EXIT,
                EXIT,
            ],
            vec![Event::Visibility(Visibility::Partial), enter(1), EXIT],
        ];
        let events: Vec<_> = (1..).zip(calls.concat()).collect();
        let dataset = Timeline::of(&events).filtered(Filter {
            name: Some("f1".into()),
            ..Filter::default()
        });
        let rows = histogram(&dataset, None).rows;
        let describe = |row: &Row| {
            let callees = row.callees.as_ref().map(|names| names.join(" "));
            (row.group, callees, row.count, row.timing.raw().unwrap().max)
        };
        let expected = [
            (Group::All, None, 3, 7),
            (Group::Path, Some("".into()), 1, 1),
            (Group::Path, Some("f2 f3".into()), 1, 7),
            (Group::Unknown, None, 1, 1),
        ];
        assert_eq!(rows.iter().map(describe).collect::<Vec<_>>(), expected);
    }
}
