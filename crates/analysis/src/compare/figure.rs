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
}

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    WallNs,
    CpuNs,
    /// Takes the place of CPU time where samples cannot be turned into time.
    Samples,
    /// CPU time in a function and in all that it calls.
    TotalCpuNs,
    TotalSamples,
    /// The self time of traced calls.
    SelfNs,
    /// The time of traced calls, with their callees.
    TotalNs,
    BlockedNs,
    /// Requests a second.
    RatePerS,
    MeanNs,
    P50Ns,
    P90Ns,
    P99Ns,
    P999Ns,
    MaxNs,
    /// A counter's total, or the number of calls or requests.
    Count,
}

impl Metric {
    pub const ALL: [Self; 16] = [
        Self::WallNs,
        Self::CpuNs,
        Self::Samples,
        Self::TotalCpuNs,
        Self::TotalSamples,
        Self::SelfNs,
        Self::TotalNs,
        Self::BlockedNs,
        Self::RatePerS,
        Self::MeanNs,
        Self::P50Ns,
        Self::P90Ns,
        Self::P99Ns,
        Self::P999Ns,
        Self::MaxNs,
        Self::Count,
    ];

    /// As a user types it in a gate.
    pub fn name(self) -> &'static str {
        match self {
            Self::WallNs => "wall",
            Self::CpuNs => "cpu",
            Self::Samples => "samples",
            Self::TotalCpuNs => "total_cpu",
            Self::TotalSamples => "total_samples",
            Self::SelfNs => "self",
            Self::TotalNs => "total",
            Self::BlockedNs => "blocked",
            Self::RatePerS => "rate",
            Self::MeanNs => "mean",
            Self::P50Ns => "p50",
            Self::P90Ns => "p90",
            Self::P99Ns => "p99",
            Self::P999Ns => "p99.9",
            Self::MaxNs => "max",
            Self::Count => "count",
        }
    }

    /// Whether the metric is in nanoseconds.
    pub fn is_time(self) -> bool {
        !matches!(
            self,
            Self::Samples | Self::TotalSamples | Self::RatePerS | Self::Count
        )
    }

    pub fn is_better_if_higher(self) -> bool {
        self == Self::RatePerS
    }

    pub(super) fn is_of_whole_run(self) -> bool {
        matches!(self, Self::WallNs | Self::CpuNs | Self::Samples)
    }

    /// Whether the metric describes the durations of single calls or requests.
    fn is_latency(self) -> bool {
        matches!(
            self,
            Self::MeanNs | Self::P50Ns | Self::P90Ns | Self::P99Ns | Self::P999Ns | Self::MaxNs
        )
    }

    /// Whether a function has the metric only if its calls are traced.
    pub(super) fn is_traced(self) -> bool {
        self.is_latency() || matches!(self, Self::SelfNs | Self::TotalNs | Self::Count)
    }

    /// Whether it is partly chance that a run has such a figure for a name.
    pub(super) fn is_sporadic(self) -> bool {
        matches!(
            self,
            Self::CpuNs | Self::Samples | Self::TotalCpuNs | Self::TotalSamples | Self::BlockedNs
        )
    }
}

/// Identifies a figure in every run. Builds are matched by name alone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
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

    /// Whether a run that lacks the figure spent no time on it.
    pub fn is_zero_if_absent(&self) -> bool {
        (self.category.is_part_of_run() || self.category == Category::Wait)
            && !self.metric.is_latency()
    }

    /// Whether the figure has a row whenever both sides have it, whatever its size and with no gate.
    pub fn is_always_listed(&self) -> bool {
        match self.category {
            Category::Run | Category::Counter => true,
            Category::Request => matches!(
                self.metric,
                Metric::RatePerS | Metric::P50Ns | Metric::P99Ns | Metric::P999Ns
            ),
            Category::Function | Category::Syscall | Category::Wait => false,
        }
    }
}

/// One figure's values on one side.
#[derive(Default)]
pub struct Figure {
    /// Each run's value, by the run's index. A run that lacks the figure has no entry.
    pub by_run: BTreeMap<usize, f64>,
    /// For a traced time that a gate applies to, the same before the hooks' cost is subtracted.
    pub raw_by_run: BTreeMap<usize, f64>,
    /// Whether some run missed calls that the figure should hold.
    pub is_lower_bound: bool,
    /// The least change that a value can show, such as one sample's time, in the coarsest run.
    pub resolution: f64,
}

impl Figure {
    /// The sum over all runs.
    pub fn sum(&self) -> f64 {
        self.by_run.values().sum()
    }
}
