//! The durations of one function, span or request. A call's are split by the set of functions that ran under each call.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use taillight_recording::NameKind;

use crate::passes::pairing::{Call, Observer};
use crate::stats::latencies::Latencies;
use crate::views::calls::{Durations, Timing};
use crate::views::requests::RequestStats;
use crate::{Bucket, Dataset, Symbol, Trust};

const MOST_PATHS: usize = 256;
const MOST_BUCKETS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    /// Every call that was seen from start to end.
    All,
    /// The calls that made one set of callees.
    Path,
    /// Calls during which some functions were muted, so that their callees are not known.
    Unknown,
    /// Calls whose paths came after the first 256.
    Other,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub kind: NameKind,
    pub group: Group,
    /// For a path, all that ran under the call, sorted.
    pub callees: Option<Vec<String>>,
    pub count: u64,
    #[serde(flatten)]
    pub timing: Timing,
    /// Without the hooks' cost. Empty buckets are left out.
    pub buckets: Vec<Bucket>,
}

pub struct Histogram {
    /// For each function, all its calls, and then each group of them, the largest first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

#[derive(Default)]
struct Split {
    all: Durations,
    paths: FxHashMap<Vec<Symbol>, Durations>,
    unknown: Durations,
    other: Durations,
}

#[derive(Default)]
struct Splitter {
    named: Vec<bool>,
    splits: FxHashMap<Symbol, Split>,
    /// For each open call of a named function, what has run under it.
    callees: Vec<FxHashSet<Symbol>>,
    sorted: Vec<Symbol>,
}

impl Observer for Splitter {
    /// How many calls of named functions are open, this one included.
    type Frame = usize;

    fn enter(&mut self, symbol: Symbol, parent: Option<&usize>) -> usize {
        let around = parent.copied().unwrap_or(0);
        if around > 0 {
            self.callees[around - 1].insert(symbol);
        }
        if !self.named[symbol.index()] {
            return around;
        }
        self.callees
            .resize_with(self.callees.len().max(around + 1), FxHashSet::default);
        self.callees[around].clear();
        around + 1
    }

    fn leave(&mut self, call: &Call, depth: usize, _: Option<&mut usize>) {
        if !self.named[call.symbol.index()] {
            return;
        }
        self.sorted.clear();
        self.sorted.extend(&self.callees[depth - 1]);
        self.sorted.sort_unstable();
        if depth > 1 {
            self.callees[depth - 2].extend(&self.sorted);
        }
        if call.is_whole() {
            let split = self.splits.entry(call.symbol).or_default();
            split.all.add(call);
            if !call.in_full_sight {
                split.unknown.add(call);
            } else if let Some(path) = split.paths.get_mut(&self.sorted) {
                path.add(call);
            } else if split.paths.len() < MOST_PATHS {
                split
                    .paths
                    .entry(self.sorted.clone())
                    .or_default()
                    .add(call);
            } else {
                split.other.add(call);
            }
        }
    }
}

/// Splits the calls of each function that the filter names, or of the `top` most called of those.
pub fn histogram(dataset: &Dataset, top: Option<usize>) -> Histogram {
    let named = (0..dataset.catalog.len() as u32)
        .map(|symbol| dataset.is_named(Symbol(symbol)))
        .collect();
    let mut splitter = Splitter {
        named,
        ..Splitter::default()
    };
    let pass = dataset.pair(&mut splitter, |_, _| {});
    let RequestStats { mut by_name, .. } = RequestStats::new(dataset, false, |_, _| {});
    for recording in &dataset.recordings {
        for (symbol, histogram) in recording
            .histograms(dataset)
            .into_iter()
            .flatten()
            .filter(|it| dataset.kind(it.0) != NameKind::Request)
        {
            by_name
                .entry(symbol)
                .or_default()
                .merge(histogram, &recording.symbols);
        }
    }
    let whole = |(symbol, Latencies { durations, .. })| {
        (
            symbol,
            Split {
                all: Durations {
                    corrected: durations.clone(),
                    raw: durations,
                },
                ..Split::default()
            },
        )
    };
    splitter.splits.extend(by_name.into_iter().map(whole));
    let mut splits: Vec<_> = splitter.splits.into_iter().collect();
    splits.sort_by_key(|(symbol, split)| (std::cmp::Reverse(split.all.raw.count()), *symbol));

    let name = |symbol: &Symbol| dataset.catalog.name(*symbol).to_owned();
    let mut rows = Vec::new();
    for (symbol, split) in splits.iter().take(top.unwrap_or(usize::MAX)) {
        let coarseness = split.all.corrected.coarseness(MOST_BUCKETS);
        let row = |group, callees: Option<&Vec<Symbol>>, durations: &Durations| Row {
            name: name(symbol),
            kind: dataset.kind(*symbol),
            group,
            callees: callees.map(|callees| {
                let mut names: Vec<_> = callees.iter().map(name).collect();
                names.sort();
                names
            }),
            count: durations.raw.count(),
            timing: durations.timing(),
            buckets: durations.corrected.coarse_buckets(coarseness),
        };
        let mut paths: Vec<_> = split
            .paths
            .iter()
            .map(|(callees, durations)| row(Group::Path, Some(callees), durations))
            .collect();
        paths.sort_by(|a, b| (b.count, &a.callees).cmp(&(a.count, &b.callees)));
        let rest = [
            row(Group::Other, None, &split.other),
            row(Group::Unknown, None, &split.unknown),
        ];
        rows.extend(
            [row(Group::All, None, &split.all)]
                .into_iter()
                .chain(paths)
                .chain(rest)
                .filter(|row| row.count > 0),
        );
    }
    let mut trust = dataset.trust_after(&pass);
    trust
        .warnings
        .retain(|warning| rows.is_empty() || warning != crate::NO_CALLS);
    Histogram { rows, trust }
}

#[cfg(test)]
mod tests {
    use taillight_recording::{Event, TimeRange, Visibility};

    use super::*;
    use crate::timeline::{EXIT, SYMBOLS, enter, play};

    #[test]
    fn a_call_whose_callees_were_muted_is_not_taken_for_an_empty_one() {
        let events = [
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
        let events: Vec<_> = (1..).zip(events.concat()).collect();
        let mut splitter = Splitter {
            named: (0..SYMBOLS).map(|symbol| symbol == 1).collect(),
            ..Splitter::default()
        };
        play(&mut splitter, &events, TimeRange::ALL);
        let split = &splitter.splits[&Symbol(1)];
        assert_eq!(
            (
                split.all.raw.count(),
                split.unknown.raw.count(),
                split.paths.len()
            ),
            (3, 1, 2)
        );
        assert_eq!(split.paths[&vec![]].raw.max(), 1);
        assert_eq!(split.paths[&vec![Symbol(2), Symbol(3)]].raw.max(), 7);
    }
}
