//! Picks one figure, such as the p99, from a distribution of durations.

use taillight_analysis::{Spread, Timing};

use crate::figure::Figure;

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
    pub fn figure(self, timing: &Timing) -> Figure {
        Figure::measured(timing.corrected().zip(timing.raw()), |(corrected, raw)| {
            Figure::estimate(self.of(&corrected), self.of(&raw))
        })
    }

    /// The words of [`Self::figure`], for a sentence.
    pub fn format(self, timing: &Timing) -> String {
        self.figure(timing).to_string()
    }
}
