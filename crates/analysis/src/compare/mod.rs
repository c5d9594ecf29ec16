//! Whether a change helped. The unit of evidence is the run.

mod caveats;
mod interval;
pub mod shapes;
mod side;

use std::collections::BTreeSet;

use serde::Serialize;

use self::side::Key;
pub use self::side::{Metric, Of, Side};
use crate::Trust;

pub const RUN: &str = "run";
pub const ERROR_RATE: f64 = 0.05;
/// A comparison with no fixed count looks at its verdict after this many rounds.
pub const LOOKS: [usize; 8] = [7, 14, 28, 56, 112, 224, 448, 896];
/// A function or system call gets a row from this share of its side.
const LEAST_SHARE: f64 = 0.005;

/// The looks share half of the error rate. The other half is for when the time is up.
pub fn error_rate_of_look(rounds: usize) -> Option<f64> {
    LOOKS
        .contains(&rounds)
        .then_some(ERROR_RATE / 2.0 / LOOKS.len() as f64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    Same,
    Inconclusive,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub metric: Metric,
    pub before: f64,
    pub after: f64,
    /// After over before, unless that was 0.
    pub ratio: Option<f64>,
    /// An upper end that does not exist is `None`.
    pub ci: Option<(f64, Option<f64>)>,
    pub verdict: Verdict,
    /// About how many a side would settle an inconclusive verdict.
    pub runs_needed: Option<u64>,
    pub of: Of,
    /// The index of the side that is set against the first.
    pub side: usize,
}

pub struct Comparison<'a> {
    pub sides: &'a [Side],
    pub threshold: f64,
    /// For each later side: the whole run, what took its time with the clearest and largest change first, requests and counters.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

/// Whether the runs were made in rounds of one a side.
fn is_paired(before: &Side, after: &Side) -> bool {
    let rounds: Vec<_> = before.began.iter().zip(&after.began).collect();
    before.runs() == after.runs()
        && rounds
            .windows(2)
            .all(|it| it[0].0.max(it[0].1) < it[1].0.min(it[1].1))
}

fn is_part(key: &Key) -> bool {
    matches!(key.0, Of::Function | Of::Syscall)
}

/// A run that lacks a function spent nothing in it. A run that lacks anything else did not measure it.
fn values(side: &Side, key: &Key) -> Option<(Vec<f64>, f64)> {
    let found = side.figures.get(key);
    let each = (0..side.runs()).map(|run| {
        found
            .and_then(|it| it.0.get(&run).copied())
            .or(is_part(key).then_some(0.0))
    });
    let values: Vec<_> = each.flatten().collect();
    (!values.is_empty()).then(|| (values, found.map_or(0.0, |it| it.1)))
}

fn keys<'a>(before: &'a Side, after: &'a Side) -> BTreeSet<&'a Key> {
    let sum = |side: &Side, key| side.figures[key].0.values().sum::<f64>();
    let mut keys = BTreeSet::from_iter(
        before
            .figures
            .keys()
            .filter(|key| !is_part(key) && after.figures.contains_key(key)),
    );
    for metric in [Metric::CpuNs, Metric::Samples, Metric::SelfNs] {
        let parts = |side: &'a Side| {
            side.figures
                .keys()
                .filter(move |key| is_part(key) && key.2 == metric)
        };
        let wholes =
            [before, after].map(|side| (side, parts(side).map(|key| sum(side, key)).sum::<f64>()));
        let is_muted = |key: &Key| {
            metric == Metric::SelfNs
                && (before.muted.contains(&key.1) || after.muted.contains(&key.1))
        };
        for (side, whole) in wholes
            .into_iter()
            .filter(|_| wholes.iter().all(|it| it.1 > 0.0))
        {
            keys.extend(
                parts(side).filter(|key| sum(side, key) >= LEAST_SHARE * whole && !is_muted(key)),
            );
        }
    }
    keys
}

fn row(sides: &[Side], side: usize, key: &Key, threshold: f64, error_rate: f64) -> Option<Row> {
    let ((before, first_grain), (after, grain)) =
        (values(&sides[0], key)?, values(&sides[side], key)?);
    let is_paired =
        is_paired(&sides[0], &sides[side]) && before.len() + after.len() == 2 * sides[0].runs();
    let it = interval::estimate(
        &before,
        &after,
        is_paired,
        grain.max(first_grain),
        error_rate,
    );
    let ratio = (it.before > 0.0).then(|| it.after / it.before);
    let verdict = match it.interval {
        Some([low, high]) if low >= 1.0 - threshold && high <= 1.0 + threshold => Verdict::Same,
        Some([low, high]) if low <= 1.0 && high >= 1.0 => Verdict::Inconclusive,
        Some([low, _]) if (low > 1.0) == (key.2 == Metric::RatePerS) => Verdict::Faster,
        Some(_) => Verdict::Slower,
        None => Verdict::Inconclusive,
    };
    let needed = |(ratio, [low, high]): (f64, [f64; 2])| {
        let (runs, change) = (before.len().min(after.len()) as f64, (ratio - 1.0).abs());
        let runs =
            (runs * ((high - low) / 2.0 / change.max(threshold - change)).powi(2)).max(1.5 * runs);
        (verdict == Verdict::Inconclusive && runs.is_finite()).then_some(runs.ceil() as u64)
    };
    let (runs_needed, ci) = (
        ratio.zip(it.interval).and_then(needed),
        it.interval
            .map(|[low, high]| (low, high.is_finite().then_some(high))),
    );
    let row = Row {
        name: key.1.clone(),
        metric: key.2,
        before: it.before,
        after: it.after,
        ratio,
        ci,
        verdict,
        runs_needed,
        of: key.0,
        side,
    };
    (row.before + row.after > 0.0).then_some(row)
}

/// Sets each later side against the first. Every side needs a run.
///
/// The first row of each side has the verdict. Those rows share one `error_rate`, and all others share another.
pub fn compare(sides: &[Side], threshold: f64, error_rate: f64) -> Comparison<'_> {
    let (error_rate, mut rows) = (error_rate / (sides.len() - 1) as f64, Vec::new());
    for side in 1..sides.len() {
        let keys = keys(&sides[0], &sides[side]);
        let rate = |index| {
            if index == 0 {
                error_rate
            } else {
                error_rate / (keys.len() - 1) as f64
            }
        };
        let mut own: Vec<_> = keys
            .iter()
            .enumerate()
            .filter_map(|(index, key)| row(sides, side, key, threshold, rate(index)))
            .collect();
        own.sort_by_key(|row| match row.of {
            Of::Function | Of::Syscall => (
                Of::Function,
                !row.has_changed(),
                -((row.after - row.before).abs() as i64),
            ),
            of => (of, false, 0),
        });
        rows.extend(own);
    }
    Comparison {
        sides,
        threshold,
        rows,
        trust: caveats::trust(sides),
    }
}

impl Row {
    pub fn has_changed(&self) -> bool {
        matches!(self.verdict, Verdict::Faster | Verdict::Slower)
    }
}

impl Comparison<'_> {
    /// The rows of each later side.
    pub fn by_side(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.side == b.side)
    }

    /// The row that has each side's verdict.
    pub fn verdicts(&self) -> impl Iterator<Item = &Row> {
        self.by_side()
            .map(|rows| &rows[0])
            .filter(|row| row.of == Of::Run)
    }
}
