//! Sets one figure's change against a gate's limit.
//!
//! A check fails if the change is clear, in that its interval leaves out 0, and its estimate is past
//! the limit. So an unchanged figure fails no more often than its interval misses. Demanding that
//! the whole interval be past the limit was rejected: a gate of 10% would let "+40% (+8% to +75%)" by.

use serde::Serialize;

use super::{Condition, Direction, Limit, Scale, matching};
use crate::compare::figure::{Category, FigureKey, Metric};
use crate::compare::interval::{self, Change};
use crate::compare::pair::{FigureValues, SidePair};

/// What a gate says of one figure, or of all its figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The whole interval of the change is within the limit.
    Passed,
    /// The figure has clearly changed, and the estimate of the change is past the limit.
    Failed,
    /// The change may be on either side of the limit.
    Inconclusive,
    /// There is no interval to judge.
    NotJudged,
}

/// One figure under one gate.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    #[serde(rename = "of")]
    pub category: Category,
    pub metric: Metric,
    #[serde(rename = "result")]
    pub outcome: Outcome,
    /// Why the figure was not judged.
    pub reason: Option<String>,
    /// The trimmed means of the two sides' runs.
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// The same for a traced time, before the hooks' cost is subtracted.
    pub raw_before: Option<f64>,
    pub raw_after: Option<f64>,
    /// On the limit's scale. For a traced time, the interval covers the raw figure's too.
    pub change: Option<Change>,
    /// How many runs of each side to try, for an inconclusive check.
    pub runs_needed: Option<u64>,
    #[serde(skip)]
    pub scale: Scale,
    /// Whether the whole interval is on one side of the limit.
    #[serde(skip)]
    pub(super) is_settled: bool,
}

impl Check {
    /// `error_rate` is how often the interval of the change may miss.
    pub(super) fn new(
        key: &FigureKey,
        condition: Condition,
        pair: &SidePair,
        error_rate: f64,
    ) -> Self {
        let limit = condition.limit_on(key.metric);
        let mut check = Self {
            name: key.name.clone(),
            category: key.category,
            metric: key.metric,
            outcome: Outcome::NotJudged,
            reason: matching::obstacle(key, limit.direction, pair),
            before: None,
            after: None,
            raw_before: None,
            raw_after: None,
            change: None,
            runs_needed: None,
            scale: limit.scale,
            is_settled: false,
        };
        let (None, Some(values)) = (&check.reason, pair.values(key)) else {
            return check;
        };
        let corrected = Measured::new(&values, limit.scale, error_rate);
        let raw = pair
            .raw_values(key)
            .map(|values| Measured::new(&values, limit.scale, error_rate));
        check.before = Some(corrected.before);
        check.after = Some(corrected.after);
        check.raw_before = raw.as_ref().map(|raw| raw.before);
        check.raw_after = raw.as_ref().map(|raw| raw.after);
        let Some(change) = corrected.change else {
            check.reason = Some(
                "a gate needs at least two runs a side, to know the noise between runs".into(),
            );
            return check;
        };

        // A traced time lies between its corrected and its raw value, so both must agree.
        let raw_change = raw.and_then(|raw| raw.change).unwrap_or(change);
        let covering = Change {
            estimate: change.estimate,
            low: change.low.min(raw_change.low),
            high: change.high.max(raw_change.high),
        };
        let Change { low, high, .. } = limit.oriented(covering);
        let is_past_limit = limit.is_exceeded_by(limit.oriented(change).estimate);
        let is_raw_past_limit = limit.is_exceeded_by(limit.oriented(raw_change).estimate);
        // `--fail-if-slower` never fails a figure whose verdict is `same`.
        let is_same = matches!(condition, Condition::Slower { .. })
            && low >= -pair.threshold
            && high <= pair.threshold;
        check.change = Some(covering);
        check.outcome = if is_same || !limit.is_exceeded_by(high) {
            Outcome::Passed
        } else if low > 0.0 && is_past_limit && is_raw_past_limit {
            Outcome::Failed
        } else {
            Outcome::Inconclusive
        };
        check.is_settled = check.outcome == Outcome::Passed || limit.is_exceeded_by(low);
        // No number of runs narrows the range between the corrected and the raw value.
        if check.outcome == Outcome::Inconclusive && is_past_limit == is_raw_past_limit {
            check.runs_needed = limit.runs_needed(values.runs(), limit.oriented(covering));
        }
        check
    }
}

/// The two sides' trimmed means, and the change between them.
struct Measured {
    before: f64,
    after: f64,
    /// `None` if a side has only one run.
    change: Option<Change>,
}

impl Measured {
    fn new(values: &FigureValues, scale: Scale, error_rate: f64) -> Self {
        let estimate = values.estimate(error_rate);
        let mut all_values = values.before.iter().chain(&values.after);
        let change = match (estimate.interval, scale) {
            (None, _) => None,
            // A figure that is 0 in every run has no ratio, and has not changed.
            _ if all_values.all(|&value| value == 0.0) => Some(Change::default()),
            (Some(ratio), Scale::Relative) => Some(Change {
                estimate: if estimate.after == estimate.before {
                    0.0
                } else {
                    (estimate.after - estimate.before) / estimate.before
                },
                low: ratio.low - 1.0,
                high: ratio.high - 1.0,
            }),
            (Some(_), Scale::Absolute) => Some(values.difference(error_rate)),
        };
        Self {
            before: estimate.before,
            after: estimate.after,
            change,
        }
    }
}

impl Limit {
    /// `change` with the sign that makes it positive in the limit's direction.
    fn oriented(self, change: Change) -> Change {
        match self.direction {
            Direction::Rise => change,
            Direction::Fall => Change {
                estimate: -change.estimate,
                low: -change.high,
                high: -change.low,
            },
        }
    }

    /// Whether an oriented change is past the limit. No change at all never is.
    fn is_exceeded_by(self, change: f64) -> bool {
        change > self.size || (self.is_inclusive && change == self.size && change > 0.0)
    }

    /// The interval of an oriented change must narrow until it leaves out either 0 or the limit. An
    /// estimate just under the limit would ask for any number of runs, so it counts as half the limit.
    fn runs_needed(self, runs: usize, change: Change) -> Option<u64> {
        let narrowing = if self.is_exceeded_by(change.estimate) {
            (change.estimate - change.low) / change.estimate
        } else {
            (change.high - change.estimate) / (self.size - change.estimate.min(self.size / 2.0))
        };
        interval::runs_to_narrow(runs, narrowing)
    }
}
