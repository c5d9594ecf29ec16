//! The confidence interval for the ratio, or the difference, between two sets of runs.
//!
//! A side's figure is its 20% trimmed mean, so that one disturbed run decides nothing. The interval is
//! Fieller's, with Yuen's variances. Unlike a test on logarithms or on order, this copes with zeroes
//! and with few runs.
//!
//! A *side* is the set of runs of one build or command. A *figure* is a number that each run gives,
//! such as its wall time.

use serde::{Serialize, Serializer};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// With fewer runs nothing is trimmed, because the remaining runs would understate the noise.
const MIN_RUNS_TO_TRIM: usize = 7;
/// One run in this many is trimmed from each end.
const TRIM_ONE_IN: usize = 5;
/// An inconclusive figure is said to need at least this many times its present runs.
const MIN_RUNS_GROWTH: f64 = 1.5;

/// The plausible ratios of after to before.
#[derive(Clone, Copy, Debug)]
pub struct RatioInterval {
    pub low: f64,
    /// Infinite if the figure before may be 0.
    pub high: f64,
}

impl RatioInterval {
    /// `None` if the interval has no upper end.
    pub fn finite_high(self) -> Option<f64> {
        self.high.is_finite().then_some(self.high)
    }
}

/// As `[low, high]`, with `null` for no upper end.
impl Serialize for RatioInterval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.low, self.finite_high()).serialize(serializer)
    }
}

/// A change from before to after, with its confidence interval. JSON has `null` for an infinite value.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Change {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

/// How the runs of two sides relate.
#[derive(Clone, Copy)]
pub enum RunPairing {
    /// Runs with the same index were made in the same round, so a drift in speed affects both.
    ByRound,
    Independent,
}

/// The two sides' trimmed means, and how sure their ratio is.
pub struct Estimate {
    pub before: f64,
    pub after: f64,
    /// `None` if a side has only one run.
    pub interval: Option<RatioInterval>,
}

/// `resolution` is the least change that one run can show. `error_rate` is how often the interval may
/// miss the true ratio.
pub fn estimate(
    before: &[f64],
    after: &[f64],
    pairing: RunPairing,
    resolution: f64,
    error_rate: f64,
) -> Estimate {
    let before = TrimmedMean::new(before);
    let after = TrimmedMean::new(after);
    let has_variance = before.kept_runs > 1.0 && after.kept_runs > 1.0;
    Estimate {
        before: before.mean,
        after: after.mean,
        interval: has_variance.then(|| fieller(&before, &after, pairing, resolution, error_rate)),
    }
}

/// `after` less `before`, by Yuen's test. The arguments are as for [`estimate`], and each side needs two runs.
pub fn difference(
    before: &[f64],
    after: &[f64],
    pairing: RunPairing,
    resolution: f64,
    error_rate: f64,
) -> Change {
    let before = TrimmedMean::new(before);
    let after = TrimmedMean::new(after);
    let mut variance = before.variance(resolution) + after.variance(resolution);
    let degrees_of_freedom = match pairing {
        RunPairing::ByRound => {
            variance -= 2.0 * before.covariance(&after);
            before.degrees_of_freedom()
        }
        RunPairing::Independent => welch_degrees_of_freedom(&before, &after, 1.0, resolution),
    };
    let half_width = (t_squared(degrees_of_freedom, error_rate) * variance.max(0.0)).sqrt();
    let estimate = after.mean - before.mean;
    Change {
        estimate,
        low: estimate - half_width,
        high: estimate + half_width,
    }
}

/// About how many runs would make an interval `factor` times narrower than it is with `runs`.
pub fn runs_to_narrow(runs: usize, factor: f64) -> Option<u64> {
    let growth = factor.powi(2).max(MIN_RUNS_GROWTH);
    factor
        .is_finite()
        .then(|| (runs as f64 * growth).ceil() as u64)
}

/// The square of Student's two-sided critical value.
fn t_squared(degrees_of_freedom: f64, error_rate: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, degrees_of_freedom) {
        Ok(students_t) => students_t.inverse_cdf(1.0 - error_rate / 2.0).powi(2),
        Err(_) => f64::MAX,
    }
}

struct TrimmedMean {
    mean: f64,
    /// How many runs are left after trimming.
    kept_runs: f64,
    /// Each run's distance from the winsorized mean, with the trimmed runs clamped to the kept range.
    deviations: Vec<f64>,
}

impl TrimmedMean {
    fn new(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let trimmed = if values.len() < MIN_RUNS_TO_TRIM {
            0
        } else {
            values.len() / TRIM_ONE_IN
        };
        let kept = &sorted[trimmed..values.len() - trimmed];
        let winsorized = values
            .iter()
            .map(|value| value.clamp(kept[0], kept[kept.len() - 1]));
        let winsorized_mean = winsorized.clone().sum::<f64>() / values.len() as f64;
        Self {
            mean: kept.iter().sum::<f64>() / kept.len() as f64,
            kept_runs: kept.len() as f64,
            deviations: winsorized.map(|value| value - winsorized_mean).collect(),
        }
    }

    fn degrees_of_freedom(&self) -> f64 {
        self.kept_runs - 1.0
    }

    /// Yuen's covariance of two trimmed means, whose runs are paired.
    fn covariance(&self, other: &Self) -> f64 {
        let pairs = self.deviations.iter().zip(&other.deviations);
        let sum_of_products: f64 = pairs.map(|(a, b)| a * b).sum();
        sum_of_products / (self.kept_runs * self.degrees_of_freedom())
    }

    /// The variance of the trimmed mean. Even identical runs are uncertain by their resolution.
    fn variance(&self, resolution: f64) -> f64 {
        self.covariance(self) + resolution * resolution / self.deviations.len() as f64
    }
}

fn fieller(
    before: &TrimmedMean,
    after: &TrimmedMean,
    pairing: RunPairing,
    resolution: f64,
    error_rate: f64,
) -> RatioInterval {
    let covariance = match pairing {
        RunPairing::ByRound => before.covariance(after),
        RunPairing::Independent => 0.0,
    };
    let degrees_of_freedom = match pairing {
        RunPairing::ByRound => before.degrees_of_freedom(),
        RunPairing::Independent => {
            let ratio = if before.mean > 0.0 {
                after.mean / before.mean
            } else {
                0.0
            };
            welch_degrees_of_freedom(before, after, ratio, resolution)
        }
    };
    let t_squared = t_squared(degrees_of_freedom, error_rate);
    // No ratio would be plausible if `before` were exactly 0, so it is then taken to be below one unit.
    let resolution_before = if before.mean == 0.0 {
        resolution.max(1.0)
    } else {
        resolution
    };
    // A ratio r is plausible where a r² - 2 b r + c is not above zero.
    let a = before.mean * before.mean - t_squared * before.variance(resolution_before);
    let b = before.mean * after.mean - t_squared * covariance;
    let c = after.mean * after.mean - t_squared * after.variance(resolution);
    // The roots are c / q and q / a. This form stays accurate when a is near zero.
    let q = b + (b * b - a * c).max(0.0).sqrt();
    RatioInterval {
        low: if c > 0.0 && q > 0.0 { c / q } else { 0.0 },
        high: if a > 0.0 { q / a } else { f64::INFINITY },
    }
}

/// The Welch–Satterthwaite approximation, for `after` less `before` times `ratio`.
fn welch_degrees_of_freedom(
    before: &TrimmedMean,
    after: &TrimmedMean,
    ratio: f64,
    resolution: f64,
) -> f64 {
    let variance_before = before.variance(resolution) * ratio.powi(2);
    let variance_after = after.variance(resolution);
    let denominator = variance_before.powi(2) / before.degrees_of_freedom()
        + variance_after.powi(2) / after.degrees_of_freedom();
    ((variance_before + variance_after).powi(2) / denominator).max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::error_rate::{ERROR_RATE, error_rate_of_look};

    /// The times before and after. One run in twenty has a Pareto stall, and the machine's speed drifts.
    fn simulate(random: &mut fastrand::Rng, runs: usize, ratio: f64, drift: f64) -> [Vec<f64>; 2] {
        let true_times = [1.0, ratio];
        let mut sides = [Vec::new(), Vec::new()];
        let mut slowdown = 1.0;
        for _ in 0..runs {
            let first = random.usize(..2);
            for side in [first, 1 - first] {
                slowdown *= 1.0 + drift * (random.f64() - 0.45);
                let stall = if random.f64() < 0.05 {
                    0.2 / random.f64().powf(0.7)
                } else {
                    0.0
                };
                let noise = -0.03 * (random.f64() * random.f64()).ln();
                sides[side].push(true_times[side] * slowdown * (1.0 + noise + stall));
            }
        }
        sides
    }

    fn holds(interval: RatioInterval, ratio: f64) -> bool {
        (interval.low..=interval.high).contains(&ratio)
    }

    #[test]
    fn intervals_cover_the_truth_93_to_97_times_in_a_hundred() {
        const TRIALS: u32 = 4000;
        let mut random = fastrand::Rng::with_seed(1);
        for (runs, ratio, drift, pairing) in [
            (10, 1.0, 0.03, RunPairing::ByRound),
            (30, 1.1, 0.03, RunPairing::ByRound),
            (100, 0.5, 0.02, RunPairing::ByRound),
            (10, 2.0, 0.0, RunPairing::Independent),
            (30, 1.0, 0.0, RunPairing::Independent),
        ] {
            let mut covered = 0;
            for _ in 0..TRIALS {
                let [before, after] = simulate(&mut random, runs, ratio, drift);
                let interval = estimate(&before, &after, pairing, 0.0, ERROR_RATE).interval;
                covered += u32::from(holds(interval.unwrap(), ratio));
            }
            let share = f64::from(covered) / f64::from(TRIALS);
            assert!(
                (0.93..=0.97).contains(&share),
                "{share} at {runs} runs, with drift {drift}"
            );
        }
    }

    #[test]
    fn intervals_of_a_difference_cover_the_truth_93_to_97_times_in_a_hundred() {
        const TRIALS: u32 = 2000;
        const SHIFT: f64 = 0.25;
        let mut random = fastrand::Rng::with_seed(3);
        for (drift, pairing) in [(0.03, RunPairing::ByRound), (0.0, RunPairing::Independent)] {
            let mut covered = 0;
            for _ in 0..TRIALS {
                let [before, after] = simulate(&mut random, 20, 1.0, drift);
                let after: Vec<_> = after.iter().map(|time| time + SHIFT).collect();
                let change = difference(&before, &after, pairing, 0.0, ERROR_RATE);
                covered += u32::from((change.low..=change.high).contains(&SHIFT));
            }
            let share = f64::from(covered) / f64::from(TRIALS);
            assert!((0.93..=0.97).contains(&share), "{share} with drift {drift}");
        }
    }

    #[test]
    fn stopping_at_the_first_verdict_keeps_the_error_rate() {
        const TRIALS: u32 = 2000;
        const MAX_RUNS: usize = 100;
        let mut random = fastrand::Rng::with_seed(2);
        let mut false_verdicts = 0;
        for _ in 0..TRIALS {
            let [before, after] = simulate(&mut random, MAX_RUNS, 1.0, 0.02);
            let errs = |runs: usize, error_rate| {
                let estimate = estimate(
                    &before[..runs],
                    &after[..runs],
                    RunPairing::ByRound,
                    0.0,
                    error_rate,
                );
                !holds(estimate.interval.unwrap(), 1.0)
            };
            let errs_early = (1..MAX_RUNS)
                .any(|runs| error_rate_of_look(runs).is_some_and(|rate| errs(runs, rate)));
            false_verdicts += u32::from(errs_early || errs(MAX_RUNS, ERROR_RATE / 2.0));
        }
        assert!(f64::from(false_verdicts) <= ERROR_RATE * f64::from(TRIALS));
    }

    #[test]
    fn a_function_that_is_new_or_gone_differs_but_one_stray_sample_does_not() {
        let interval = |before, after| {
            let estimate = estimate(&[before; 10], &[after; 10], RunPairing::ByRound, 1.0, 0.001);
            estimate.interval.unwrap()
        };
        assert!(interval(0.0, 50.0).low > 10.0);
        assert!(interval(50.0, 0.0).high < 0.1);
        assert!(interval(0.0, 1.0).low < 1.0);
        assert!(interval(1.0, 0.0).high > 1.0);
    }

    #[test]
    fn a_wait_that_is_new_differs_although_its_time_has_no_resolution() {
        let estimate = estimate(&[0.0; 5], &[5e6; 5], RunPairing::ByRound, 0.0, ERROR_RATE);
        let interval = estimate.interval.unwrap();
        assert!(interval.low > 10.0 && interval.low.is_finite());
    }
}
