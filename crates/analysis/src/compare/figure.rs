//! The figures that a comparison sets against each other, such as a request's p99 latency.
//!
//! A *side* is the set of runs of one build or command.

use std::collections::BTreeMap;

use serde::Serialize;

/// The name of the figures of a whole run.
pub const RUN_NAME: &str = "run";

/// What a figure is about. Rows are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Run,
    Function,
    Syscall,
    /// A place where threads sleep in the middle of work.
    Wait,
    Request,
    Counter,
}

impl Category {
    /// Whether the category's figures are parts of a run's time, which add up to the whole.
    pub fn is_part_of_run(self) -> bool {
        matches!(self, Self::Function | Self::Syscall)
    }

    /// Whether a run that lacks such a figure spent no time on it.
    pub fn is_zero_if_absent(self) -> bool {
        self.is_part_of_run() || self == Self::Wait
    }
}

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    WallNs,
    CpuNs,
    /// Takes the place of CPU time where samples cannot be turned into time.
    Samples,
    /// The self time of traced calls.
    SelfNs,
    BlockedNs,
    /// Requests a second. This is the only metric for which more is better.
    RatePerS,
    P50Ns,
    P99Ns,
    P999Ns,
    /// A counter's total.
    Count,
}

/// Identifies a figure in every run. Builds are matched by name alone.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct FigureKey {
    pub category: Category,
    pub name: String,
    pub metric: Metric,
}

impl FigureKey {
    pub fn new(category: Category, name: &str, metric: Metric) -> Self {
        Self {
            category,
            name: name.into(),
            metric,
        }
    }
}

/// One figure's values on one side.
#[derive(Default)]
pub struct Figure {
    /// Each run's value, by the run's index. A run that lacks the figure has no entry.
    pub by_run: BTreeMap<usize, f64>,
    /// The least change that a value can show, such as one sample's time, in the coarsest run.
    pub resolution: f64,
}

impl Figure {
    /// The sum over all runs.
    pub fn sum(&self) -> f64 {
        self.by_run.values().sum()
    }
}
