//! The baseline profile: what the replayed threads run outside the outliers. `why` blames a sampled
//! function for a slow instance if the function is rare in this profile.
//!
//! An *instance* is one call, span, request, busy period or stall.

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{SamplerId, StackId, TimeRange};

use super::sample_clock::SampleClock;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// With fewer samples than this, no function is known to be rare.
const FEWEST_SAMPLES: u64 = 20;
/// A function is rare if it is in less than this share of the samples.
const RARE_SHARE: f64 = 0.02;

/// One recording's samples of CPU time outside the outliers, counted by stack.
pub struct BaselineSamples<'a> {
    sampler: Option<SamplerId>,
    outliers: &'a [TimeRange],
    by_stack: FxHashMap<StackId, u64>,
}

impl<'a> BaselineSamples<'a> {
    /// `outliers` must be sorted, and must not overlap.
    pub fn new(recording: &Recording, outliers: &'a [TimeRange]) -> Self {
        Self {
            sampler: SampleClock::of(recording).and_then(|clock| clock.stack_sampler),
            outliers,
            by_stack: FxHashMap::default(),
        }
    }

    /// Counts a sample, unless it is of another event or inside an outlier.
    pub fn add(&mut self, time: u64, sampler: SamplerId, stack: StackId) {
        if self.sampler == Some(sampler) && !self.is_in_outlier(time) {
            *self.by_stack.entry(stack).or_default() += 1;
        }
    }

    fn is_in_outlier(&self, time: u64) -> bool {
        let index = self.outliers.partition_point(|outlier| outlier.to < time);
        self.outliers
            .get(index)
            .is_some_and(|outlier| outlier.contains(time))
    }
}

/// How many of the samples outside the outliers have each function on their stack.
#[derive(Default)]
pub struct BaselineProfile {
    by_symbol: FxHashMap<Symbol, u64>,
    samples: u64,
}

impl BaselineProfile {
    pub fn add(&mut self, recording: &Recording, samples: BaselineSamples) {
        for (stack, count) in samples.by_stack {
            self.samples += count;
            let distinct: FxHashSet<_> = recording.stacks.symbols(stack).collect();
            for symbol in distinct {
                *self.by_symbol.entry(symbol).or_default() += count;
            }
        }
    }

    /// Whether the profile can say what is rare.
    pub fn has_enough_samples(&self) -> bool {
        self.samples >= FEWEST_SAMPLES
    }

    pub fn is_rare(&self, symbol: Symbol) -> bool {
        let samples = self.by_symbol.get(&symbol).copied().unwrap_or(0);
        self.has_enough_samples() && (samples as f64) < RARE_SHARE * self.samples as f64
    }
}
