//! Gates: limits on how far a figure may change, as set by `--fail-if` and `--fail-if-slower`.
//!
//! A *figure* is a number that each run gives, such as a request's p99 latency.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `matching` | Finds the figures that a gate applies to |
//! | `check` | Sets one figure's change against a limit |
//! | `result` | Sums up a gate's checks, and says when more runs are not needed |

pub(super) mod check;
pub(super) mod matching;
pub(super) mod result;
#[cfg(test)]
mod tests;

use super::figure::Metric;

/// A condition under which a comparison fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    /// The gate as the user typed it.
    pub text: String,
    /// A glob. Without one, the gate is on the whole run, or on every request if a run has no such metric.
    pub name: Option<String>,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// One metric has changed by more than a limit.
    Changed { metric: Metric, limit: Limit },
    /// One of the main figures has got worse by more than this share.
    Slower { share: f64 },
}

/// The largest change that a gate allows, in one direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub direction: Direction,
    /// Never negative.
    pub size: f64,
    pub scale: Scale,
    /// Whether a change of exactly `size` fails.
    pub is_inclusive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Rise,
    Fall,
}

/// What a change is measured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    /// A share of the figure before, so that 0.1 is 10%.
    Relative,
    /// The metric's own unit.
    Absolute,
}

impl Condition {
    /// The limit on a figure that the gate applies to.
    fn limit_on(self, metric: Metric) -> Limit {
        match self {
            Self::Changed { limit, .. } => limit,
            Self::Slower { share } => Limit {
                direction: if metric.is_better_if_higher() {
                    Direction::Fall
                } else {
                    Direction::Rise
                },
                size: share,
                scale: Scale::Relative,
                is_inclusive: false,
            },
        }
    }
}
