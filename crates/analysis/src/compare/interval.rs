//! How two sets of runs differ, and how sure that is.
//!
//! A side's figure is its 20% trimmed mean, so that one disturbed run decides nothing. The interval
//! for the ratio is Fieller's, with Yuen's variances. Unlike a log or a rank, that copes with zeroes
//! and with few runs.

use statrs::distribution::{ContinuousCDF, StudentsT};

pub struct Estimate {
    pub before: f64,
    pub after: f64,
    /// For the ratio. It may have no upper end. `None` with one run a side.
    pub interval: Option<[f64; 2]>,
}

struct Trimmed {
    mean: f64,
    kept: f64,
    /// Each value's distance from their mean, after the trimmed ones are pulled in.
    deviations: Vec<f64>,
}

impl Trimmed {
    fn new(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        // With fewer runs, the few that are left would understate the noise.
        let cut = if values.len() < 7 {
            0
        } else {
            values.len() / 5
        };
        let kept = &sorted[cut..values.len() - cut];
        let pulled = || {
            values
                .iter()
                .map(|value| value.clamp(kept[0], kept[kept.len() - 1]))
        };
        let centre = pulled().sum::<f64>() / values.len() as f64;
        Self {
            mean: kept.iter().sum::<f64>() / kept.len() as f64,
            kept: kept.len() as f64,
            deviations: pulled().map(|it| it - centre).collect(),
        }
    }

    fn covariance(&self, other: &Self) -> f64 {
        self.deviations
            .iter()
            .zip(&other.deviations)
            .map(|(a, b)| a * b)
            .sum::<f64>()
            / (self.kept * (self.kept - 1.0))
    }
}

/// `grain` is the least change that one run can show. `error_rate` is how often the interval may miss.
pub fn estimate(
    before: &[f64],
    after: &[f64],
    is_paired: bool,
    grain: f64,
    error_rate: f64,
) -> Estimate {
    let (x, y) = (Trimmed::new(before), Trimmed::new(after));
    let interval = (x.kept.min(y.kept) > 1.0).then(|| {
        let [xx, yy] = [&x, &y]
            .map(|side| side.covariance(side) + grain * grain / side.deviations.len() as f64);
        let scaled = xx
            * if x.mean > 0.0 {
                (y.mean / x.mean).powi(2)
            } else {
                0.0
            };
        let welch =
            (scaled + yy).powi(2) / (scaled.powi(2) / (x.kept - 1.0) + yy.powi(2) / (y.kept - 1.0));
        let (xy, freedom) = if is_paired {
            (x.covariance(&y), x.kept - 1.0)
        } else {
            (0.0, welch.max(1.0))
        };
        let square = StudentsT::new(0.0, 1.0, freedom).map_or(f64::MAX, |it| {
            it.inverse_cdf(1.0 - error_rate / 2.0).powi(2)
        });
        // A ratio r is plausible while a r² - 2 b r + c is not above zero.
        let (a, b, c) = (
            x.mean * x.mean - square * xx,
            x.mean * y.mean - square * xy,
            y.mean * y.mean - square * yy,
        );
        let far = b + (b * b - a * c).max(0.0).sqrt();
        [
            if c > 0.0 && far > 0.0 { c / far } else { 0.0 },
            if a > 0.0 { far / a } else { f64::INFINITY },
        ]
    });
    Estimate {
        before: x.mean,
        after: y.mean,
        interval,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::{ERROR_RATE, error_rate_of_look};

    /// Runs of which one in twenty is hit by a Pareto stall, on a machine whose speed wanders.
    fn simulate(random: &mut fastrand::Rng, runs: usize, ratio: f64, drift: f64) -> [Vec<f64>; 2] {
        let (mut sides, mut speed) = ([Vec::new(), Vec::new()], 1.0);
        for _ in 0..runs {
            let first = random.usize(..2);
            for side in [first, 1 - first] {
                speed *= 1.0 + drift * (random.f64() - 0.45);
                let stall = if random.f64() < 0.05 {
                    0.2 / random.f64().powf(0.7)
                } else {
                    0.0
                };
                sides[side].push(
                    [1.0, ratio][side]
                        * speed
                        * (1.0 - 0.03 * (random.f64() * random.f64()).ln() + stall),
                );
            }
        }
        sides
    }

    #[test]
    fn intervals_cover_the_truth_93_to_97_times_in_a_hundred() {
        let mut random = fastrand::Rng::with_seed(1);
        for (runs, ratio, drift) in [
            (10, 1.0, 0.03),
            (30, 1.1, 0.03),
            (100, 0.5, 0.02),
            (10, 2.0, 0.0),
            (30, 1.0, 0.0),
        ] {
            let covers = |_: &usize| {
                let [before, after] = simulate(&mut random, runs, ratio, drift);
                let [low, high] = estimate(&before, &after, drift > 0.0, 0.0, ERROR_RATE)
                    .interval
                    .unwrap();
                (low..=high).contains(&ratio)
            };
            let share = (0..4000).filter(covers).count() as f64 / 4000.0;
            assert!(
                (0.93..=0.97).contains(&share),
                "{share} at {runs} runs, with drift {drift}"
            );
        }
    }

    #[test]
    fn stopping_at_the_first_verdict_keeps_the_error_rate() {
        let mut random = fastrand::Rng::with_seed(2);
        let errs = |_: &usize| {
            let [before, after] = simulate(&mut random, 100, 1.0, 0.02);
            let looks = (1..100)
                .filter_map(|runs| Some((runs, error_rate_of_look(runs)?)))
                .chain([(100, ERROR_RATE / 2.0)]);
            let mut intervals = looks.filter_map(|(runs, rate)| {
                estimate(&before[..runs], &after[..runs], true, 0.0, rate).interval
            });
            intervals.any(|[low, high]| low > 1.0 || high < 1.0)
        };
        assert!((0..2000).filter(errs).count() <= 100);
    }

    #[test]
    fn a_function_that_is_new_or_gone_differs_but_one_stray_sample_does_not() {
        let interval = |before, after| {
            estimate(&[before; 10], &[after; 10], true, 1.0, 0.001)
                .interval
                .unwrap()
        };
        assert!(interval(0.0, 50.0)[0] > 10.0 && interval(50.0, 0.0)[1] < 0.1);
        assert!(interval(0.0, 1.0)[0] < 1.0 && interval(1.0, 0.0)[1] > 1.0);
    }
}
