//! Picks one figure, such as the p99, from a distribution of durations.

use taillight_analysis::{Spread, Timing};

use crate::units::{estimate, or_dash};

/// One figure of a distribution of durations.
#[derive(Clone, Copy)]
pub enum Statistic {
    Min,
    Mean,
    P50,
    P90,
    P99,
    P999,
    Max,
}

impl Statistic {
    /// In nanoseconds.
    pub fn of(self, spread: &Spread) -> f64 {
        match self {
            Self::Min => spread.min as f64,
            Self::Mean => spread.mean,
            Self::P50 => spread.p50 as f64,
            Self::P90 => spread.p90 as f64,
            Self::P99 => spread.p99 as f64,
            Self::P999 => spread.p999 as f64,
            Self::Max => spread.max as f64,
        }
    }

    /// A duration, a range if the hooks' cost matters, or a dash if nothing was timed.
    pub fn format(self, timing: &Timing) -> String {
        or_dash(timing.corrected().zip(timing.raw()), |(corrected, raw)| {
            estimate(self.of(&corrected), self.of(&raw))
        })
    }
}
