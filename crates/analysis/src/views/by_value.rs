//! `--view histogram --by WHAT`: a function's durations, split by a value that `--value` recorded, or
//! those of requests, split by their labels.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;
use taillight_recording::NameKind;

use super::histogram::MOST_BUCKETS;
use super::requests::label_text;
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::trust::Trust;
use crate::passes::calls::reader::CallReader;
use crate::passes::calls::values::{CommonValues, DurationsByValue, OwnedValue, ValuePass};
use crate::passes::requests::stats::RequestStats;
use crate::stats::distribution::{Bucket, Distribution, Spread};
use crate::stats::timing::{Durations, Timing};

/// How many values get a row, unless the user says.
const DEFAULT_GROUPS: usize = 100;
/// The `group` of the calls whose values have no row, and of the calls that have no value.
pub const OTHER: &str = "[other]";
const NOT_RECORDED: &str = "[not recorded]";

/// The calls of one function that had one value.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub kind: NameKind,
    /// The value as text, or in brackets what else the calls have in common.
    pub group: String,
    /// The value, if it is a number that fits.
    pub value: Option<i64>,
    pub count: u64,
    #[serde(flatten)]
    pub timing: Timing,
    /// For a positive value: the mean duration divided by the value.
    pub per_unit_ns: Option<f64>,
    pub raw_per_unit_ns: Option<f64>,
    /// Without the hooks' cost. Empty buckets are left out.
    pub buckets: Vec<Bucket>,
    #[serde(skip)]
    pub symbol: Symbol,
}

/// The whole view.
#[derive(Debug)]
pub struct ByValue {
    /// The most called function first. Its numbers are in order, and its other values follow with the
    /// commonest first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

/// No call that the filter selects has the value.
#[derive(Debug, PartialEq, Eq)]
pub struct NotRecorded {
    /// What `--value` asked for, each as `FUNCTION:WHAT`.
    pub recorded: Vec<String>,
}

/// Splits the calls of each function that the filter matches by `what`. The `top` commonest values get a row.
pub fn by_value(dataset: &Dataset, what: &str, top: Option<usize>) -> Result<ByValue, NotRecorded> {
    let catalog = &dataset.catalog;
    let is_wanted =
        |&symbol: &Symbol| dataset.kind(symbol) == NameKind::Value && catalog.name(symbol) == what;
    let name = catalog
        .symbols()
        .find(is_wanted)
        .ok_or_else(|| not_recorded(dataset))?;
    let reader = CallReader::new(dataset);

    let chosen = catalog.symbols().filter(|&symbol| dataset.is_named(symbol));
    let empty = ValuePass {
        name,
        tallies: chosen
            .map(|symbol| (symbol, CommonValues::default()))
            .collect(),
    };
    let mut common = empty.clone();
    reader.read_all(&mut common, || empty.clone());
    let mut functions = Vec::from_iter(common.tallies);
    functions.retain(|(_, values)| values.calls > 0);
    functions.sort_by_key(|(symbol, values)| (Reverse(values.calls), *symbol));
    if functions.is_empty() {
        return Err(not_recorded(dataset));
    }
    let symbols: Vec<Symbol> = functions.iter().map(|&(symbol, _)| symbol).collect();

    let most = top.unwrap_or(DEFAULT_GROUPS);
    let groups = functions
        .into_iter()
        .map(|(symbol, values)| (symbol, values.into_groups(most)));
    let empty = ValuePass {
        name,
        tallies: groups.collect(),
    };
    let mut grouped = empty.clone();
    let read = reader.read_all(&mut grouped, || empty.clone());

    let mut trust = read.trust(dataset);
    let mut all_rows = Vec::new();
    for symbol in symbols {
        all_rows.extend(rows(dataset, symbol, &grouped.tallies[&symbol]));
        if read
            .processes
            .iter()
            .any(|muting| muting.muted_ns(symbol) > 0)
        {
            trust.warnings.push(format!(
                "{} was muted for some of the run, and only its timed calls have values",
                catalog.name(symbol)
            ));
        }
    }
    Ok(ByValue {
        rows: all_rows,
        trust,
    })
}

/// Splits the requests of each name that the filter matches by their labels. The `top` commonest get a row.
pub fn by_label(dataset: &Dataset, top: Option<usize>) -> ByValue {
    let stats = RequestStats::new(dataset);
    let mut labelled = Vec::from_iter(&stats.by_label);
    labelled.sort_by_key(|&(key, latencies)| (key.name, Reverse(latencies.durations.count()), key));
    let mut rows = Vec::new();
    for of_name in labelled.chunk_by(|a, b| a.0.name == b.0.name) {
        let symbol = of_name[0].0.name;
        let mut groups: Vec<(&str, Distribution)> = Vec::new();
        let mut all = Distribution::default();
        let mut other = Distribution::default();
        for (key, latencies) in of_name {
            all.absorb(&latencies.durations);
            match label_text(dataset, key.label) {
                text if text == OTHER || groups.len() >= top.unwrap_or(DEFAULT_GROUPS) => {
                    other.absorb(&latencies.durations)
                }
                text => groups.push((text, latencies.durations.clone())),
            }
        }
        groups.extend((other.count() > 0).then_some((OTHER, other)));
        let coarseness = all.coarseness(MOST_BUCKETS);
        rows.extend(groups.into_iter().map(|(group, durations)| Row {
            name: dataset.catalog.name(symbol).into(),
            kind: NameKind::Request,
            group: group.into(),
            value: None,
            count: durations.count(),
            timing: Timing::as_recorded(&durations),
            per_unit_ns: None,
            raw_per_unit_ns: None,
            buckets: durations.coarse_buckets(coarseness),
            symbol,
        }));
    }
    ByValue {
        rows,
        trust: stats.trust(dataset),
    }
}

fn not_recorded(dataset: &Dataset) -> NotRecorded {
    let recordings = dataset.recordings.iter();
    let typed = recordings.flat_map(|recording| &recording.definitions().run.settings.values);
    NotRecorded {
        recorded: Vec::from_iter(BTreeSet::from_iter(typed.cloned())),
    }
}

/// One function's rows. All have buckets of the same width.
fn rows(dataset: &Dataset, symbol: Symbol, calls: &DurationsByValue) -> Vec<Row> {
    let mut all = Durations::default();
    for durations in calls.groups.values().chain([&calls.other, &calls.without]) {
        all.merge(durations);
    }
    let coarseness = all.corrected.coarseness(MOST_BUCKETS);
    let row = |group: String, number: Option<i128>, durations: &Durations| {
        let timing = durations.timing();
        let units = number.filter(|&number| number > 0);
        let per_unit = |spread: Option<Spread>| Some(spread?.mean / units? as f64);
        Row {
            name: dataset.catalog.name(symbol).into(),
            kind: dataset.kind(symbol),
            group,
            value: number.and_then(|number| number.try_into().ok()),
            count: durations.count(),
            timing,
            per_unit_ns: per_unit(timing.corrected()),
            raw_per_unit_ns: per_unit(timing.raw()),
            buckets: durations.corrected.coarse_buckets(coarseness),
            symbol,
        }
    };
    let number = |value: &OwnedValue| match value {
        OwnedValue::Number(number) => Some(*number),
        _ => None,
    };
    let mut groups = Vec::from_iter(&calls.groups);
    groups.sort_by_key(|&(value, durations)| {
        (
            number(value).unwrap_or(i128::MAX),
            Reverse(durations.count()),
            value,
        )
    });
    let mut rows = Vec::new();
    for (value, durations) in groups {
        rows.push(row(value.to_string(), number(value), durations));
    }
    rows.push(row(OTHER.into(), None, &calls.other));
    rows.push(row(NOT_RECORDED.into(), None, &calls.without));
    rows.retain(|row| row.count > 0);
    rows
}

#[cfg(test)]
mod tests {
    use taillight_recording::Value;

    use super::*;
    use crate::dataset::filter::Filter;
    use crate::passes::calls::values::MOST_GROUPS;
    use crate::timeline::{EXIT, Timeline, enter};

    /// Calls of `f1` with these durations and values of `ret`. Each calls `f2`, whose `ret` is 99.
    fn polls<'a>(calls: impl IntoIterator<Item = (u64, Option<Value<'a>>)>) -> Timeline {
        let mut timeline = Timeline::default();
        timeline.definitions.run.settings.values = vec!["f1:ret".into()];
        let ret = timeline.name(NameKind::Value, "ret");
        let mut events = Vec::new();
        for (index, (ns, value)) in (1..).zip(calls) {
            let began = 1000 * index;
            events.extend([(began, enter(1)), (began, enter(2))]);
            events.extend(Value::Signed(99).events(ret).map(|event| (began, event)));
            events.push((began, EXIT));
            let ending = value.into_iter().flat_map(|value| value.events(ret));
            events.extend(ending.chain([EXIT]).map(|event| (began + ns, event)));
        }
        timeline.add(0, &events);
        timeline
    }

    fn split(
        timeline: &Timeline,
        name: &str,
        what: &str,
        top: Option<usize>,
    ) -> Result<ByValue, NotRecorded> {
        let filter = Filter {
            name: Some(name.into()),
            ..Filter::default()
        };
        by_value(&timeline.filtered(filter), what, top)
    }

    #[test]
    fn each_value_has_a_row_and_a_positive_one_has_a_time_per_unit() {
        let number = |number| Some(Value::Signed(number));
        let mut timeline = polls([
            (64, number(32)),
            (5, number(0)),
            (20, Some(Value::Text(b"a text of more than one piece"))),
            (128, number(32)),
            (7, number(-1)),
            (9, None),
            (9, Some(Value::Unreadable)),
        ]);
        timeline.events_per_chunk = 1;
        let rows = split(&timeline, "f1", "ret", None).unwrap().rows;
        let found = rows
            .iter()
            .map(|row| (row.group.as_str(), row.count, row.per_unit_ns));
        let expected = [
            ("-1", 1, None),
            ("0", 1, None),
            ("32", 2, Some(3.0)),
            ("a text of more than one piece", 1, None),
            ("[unreadable]", 1, None),
            (NOT_RECORDED, 1, None),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }

    #[test]
    fn a_common_value_that_comes_late_among_countless_others_is_counted_exactly() {
        let rare = 5 * MOST_GROUPS as u64;
        let values = (0..rare).chain([u64::MAX; 50]).map(Value::Unsigned);
        let timeline = polls(values.map(|value| (10, Some(value))));
        let rows = split(&timeline, "f1", "ret", Some(1)).unwrap().rows;
        let found = rows.iter().map(|row| (row.group.as_str(), row.count));
        assert_eq!(
            Vec::from_iter(found),
            [("18446744073709551615", 50), (OTHER, rare)]
        );
    }

    #[test]
    fn a_value_that_was_not_recorded_gets_those_that_were() {
        let timeline = polls([(5, Some(Value::Signed(0)))]);
        for (name, what) in [("f1", "arg1"), ("f3", "ret")] {
            assert_eq!(
                split(&timeline, name, what, None).unwrap_err().recorded,
                ["f1:ret"]
            );
        }
    }
}
