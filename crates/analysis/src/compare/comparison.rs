//! Chooses the figures to compare between sides, and gives each a ratio, an interval and a verdict.
//!
//! A *side* is the set of runs of one build or command. A *figure* is a number that each run gives,
//! such as its wall time.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::caveats;
use super::figure::{Category, Figure, FigureKey, Metric, RUN_NAME};
use super::gate::Gate;
use super::gate::result::{self, GateResult, SideGates};
use super::interval::{self, RatioInterval};
use super::pair::SidePair;
use super::side::Side;
use crate::dataset::trust::Trust;

/// A function or system call gets a row if it has this share of either side's time.
const MIN_SHARE: f64 = 0.005;

/// How a figure of a later side stands to the first side's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Faster,
    Slower,
    /// The whole interval is within the threshold of no change.
    Same,
    /// The interval holds both no change and a change beyond the threshold, or there is no interval.
    Inconclusive,
}

/// One figure, on the first side and on one later side.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub metric: Metric,
    /// The trimmed means of the two sides' runs.
    pub before: f64,
    pub after: f64,
    /// `after` over `before`, unless `before` is 0.
    pub ratio: Option<f64>,
    /// The ratio's confidence interval. `None` if a side has only one run.
    pub ci: Option<RatioInterval>,
    pub verdict: Verdict,
    /// About how many runs of each side would settle an inconclusive verdict.
    pub runs_needed: Option<u64>,
    #[serde(rename = "of")]
    pub category: Category,
    /// The index of the later side.
    pub side: usize,
}

impl Row {
    pub fn has_changed(&self) -> bool {
        matches!(self.verdict, Verdict::Faster | Verdict::Slower)
    }
}

/// Each later side, compared with the first.
pub struct Comparison<'a> {
    pub sides: &'a [Side],
    /// The largest relative change that counts as the same.
    pub threshold: f64,
    /// For each later side: the whole run, functions and system calls, requests, and counters.
    pub rows: Vec<Row>,
    /// For each later side, the result of each gate.
    pub gates: Vec<GateResult>,
    pub trust: Trust,
}

impl Comparison<'_> {
    /// The rows of each later side.
    pub fn by_side(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.side == b.side)
    }

    /// Whether more runs are not needed: for the gates if there are any, and else for each later
    /// side's overall verdict.
    pub fn is_settled(&self) -> bool {
        if !self.gates.is_empty() {
            let mut by_side = self.gates.chunk_by(|a, b| a.side == b.side);
            return by_side.all(result::are_settled);
        }
        self.by_side()
            .map(|rows| &rows[0])
            .all(|row| row.category != Category::Run || row.verdict != Verdict::Inconclusive)
    }
}

/// Compares each later side with the first. Every side needs a run, and must have been made with `gates`.
///
/// The first row of each side has the overall verdict. Those rows share `error_rate`, by Bonferroni's
/// correction. The rows that gates apply to share a second `error_rate`, and all other rows a third.
pub fn compare<'a>(
    sides: &'a [Side],
    gates: &[Gate],
    threshold: f64,
    error_rate: f64,
) -> Comparison<'a> {
    let side_error_rate = error_rate / (sides.len() - 1) as f64;
    let mut rows = Vec::new();
    let mut gate_results = Vec::new();
    for after_index in 1..sides.len() {
        let pair = SidePair::new(sides, after_index, threshold);
        let side_gates = result::judge(gates, &pair, side_error_rate);
        rows.extend(pair.rows(&side_gates, side_error_rate));
        gate_results.extend(side_gates.results);
    }
    Comparison {
        sides,
        threshold,
        rows,
        gates: gate_results,
        trust: caveats::trust(sides),
    }
}

impl SidePair<'_> {
    fn rows(&self, gates: &SideGates, error_rate: f64) -> Vec<Row> {
        let mut keys = self.keys();
        keys.extend(&gates.figures);
        let mut rows = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            let row_error_rate = if gates.figures.contains(key) {
                gates.error_rate
            } else if index == 0 {
                error_rate
            } else {
                error_rate / (keys.len() - 1) as f64
            };
            rows.extend(self.row(key, row_error_rate));
        }
        // Functions and system calls are listed together: clear changes first, and then by size.
        for group in
            rows.chunk_by_mut(|a, b| a.category.is_part_of_run() && b.category.is_part_of_run())
        {
            group.sort_by_key(|row| {
                let change = (row.after - row.before).abs() as i64;
                (!row.has_changed(), Reverse(change))
            });
        }
        rows
    }

    /// The functions and system calls that are large on either side, and the other figures that both
    /// sides have.
    fn keys(&self) -> BTreeSet<&FigureKey> {
        let mut keys = BTreeSet::new();
        for key in self.before.figures.keys() {
            if key.is_always_listed() && self.after.figures.contains_key(key) {
                keys.insert(key);
            }
        }
        for metric in [Metric::CpuNs, Metric::Samples, Metric::SelfNs] {
            if let Some(before) = large_parts(self.before, metric)
                && let Some(after) = large_parts(self.after, metric)
            {
                keys.extend(before);
                keys.extend(after);
            }
        }
        if self.before.knows_waits && self.after.knows_waits {
            keys.extend([self.before, self.after].into_iter().flat_map(large_waits));
        }
        // Most calls of a muted function are not timed.
        let is_muted = |name| self.before.muted.contains(name) || self.after.muted.contains(name);
        keys.retain(|key| key.metric != Metric::SelfNs || !is_muted(&key.name));
        keys
    }

    /// `None` if a side did not measure the figure, or if it is 0 on both.
    fn row(&self, key: &FigureKey, error_rate: f64) -> Option<Row> {
        let values = self.values(key)?;
        let estimate = values.estimate(error_rate);

        let ratio = (estimate.before > 0.0).then(|| estimate.after / estimate.before);
        let verdict = match estimate.interval {
            Some(interval) => self.verdict(interval, key.metric),
            None => Verdict::Inconclusive,
        };
        let runs_needed = match (verdict, ratio, estimate.interval) {
            (Verdict::Inconclusive, Some(ratio), Some(interval)) => {
                self.runs_needed(values.runs(), ratio, interval)
            }
            _ => None,
        };
        (estimate.before + estimate.after > 0.0).then(|| Row {
            name: key.name.clone(),
            metric: key.metric,
            before: estimate.before,
            after: estimate.after,
            ratio,
            ci: estimate.interval,
            verdict,
            runs_needed,
            category: key.category,
            side: self.after_index,
        })
    }

    fn verdict(&self, RatioInterval { low, high }: RatioInterval, metric: Metric) -> Verdict {
        let has_risen = low > 1.0;
        if low >= 1.0 - self.threshold && high <= 1.0 + self.threshold {
            Verdict::Same
        } else if low <= 1.0 && high >= 1.0 {
            Verdict::Inconclusive
        } else if has_risen == metric.is_better_if_higher() {
            Verdict::Faster
        } else {
            Verdict::Slower
        }
    }

    /// An interval narrows with the square root of the runs. It must narrow until it either excludes
    /// no change or lies within the threshold.
    fn runs_needed(&self, runs: usize, ratio: f64, interval: RatioInterval) -> Option<u64> {
        let change = (ratio - 1.0).abs();
        let half_width = (interval.high - interval.low) / 2.0;
        let wanted_half_width = change.max(self.threshold - change);
        interval::runs_to_narrow(runs, half_width / wanted_half_width)
    }
}

/// The functions and system calls that have at least [`MIN_SHARE`] of the side's `metric`. `None` if
/// the side did not measure `metric`.
fn large_parts(side: &Side, metric: Metric) -> Option<Vec<&FigureKey>> {
    let figures = side.figures.iter();
    let parts = figures.filter(|(key, _)| key.category.is_part_of_run() && key.metric == metric);
    let total: f64 = parts.clone().map(|(_, figure)| figure.sum()).sum();
    let large = parts.filter(|(_, figure)| figure.sum() >= MIN_SHARE * total);
    (total > 0.0).then(|| large.map(|(key, _)| key).collect())
}

/// The waits that take at least [`MIN_SHARE`] of the side's wall time.
fn large_waits(side: &Side) -> impl Iterator<Item = &FigureKey> {
    let wall_time = FigureKey::new(Category::Run, RUN_NAME, Metric::WallNs);
    let least_ns = MIN_SHARE * side.figures.get(&wall_time).map_or(0.0, Figure::sum);
    let figures = side.figures.iter();
    let large = figures
        .filter(move |(key, figure)| key.category == Category::Wait && figure.sum() >= least_ns);
    large.map(|(key, _)| key)
}
