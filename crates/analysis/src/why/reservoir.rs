//! Keeps, in bounded memory, the instances that `why` may replay: the slowest, and a random sample of
//! the rest. The sample is stratified by duration, so that rare durations are in it too.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::cmp::Reverse;

use taillight_recording::TimeRange;

use super::instance::Instance;
use crate::stats::distribution::{Distribution, bucket_of};

/// This many of the slowest instances are in the tail one by one. The strata stand for the rest.
const EXACT_IN_TAIL: usize = 64;
/// How many of the slowest instances, and how many random ones, have their times kept.
const SLOWEST_TIMES: usize = 1024;
const RANDOM_TIMES: usize = 2048;
/// A stratum is an eighth of an octave of durations, which is this many histogram buckets.
const BUCKETS_PER_STRATUM: usize = 8;
const KEPT_PER_STRATUM: usize = 8;
const MOST_TYPICAL: usize = 24;
/// A typical instance is further from the median than the nearest one by at most the median over this.
const TYPICAL_MARGIN_DIVISOR: u64 = 5;
/// An outlier takes more than this many times the median.
const OUTLIER_RATIO: u64 = 3;

/// Knuth's MMIX linear congruential generator.
///
/// Its sequence decides which instances are replayed, and so every figure of `why`. A file must give
/// the same figures in every release, and `fastrand` has another sequence, which it may change.
struct Random {
    state: u64,
}

impl Random {
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    const INCREMENT: u64 = 1_442_695_040_888_963_407;

    #[inline]
    fn next(&mut self) -> u64 {
        self.state = self
            .state
            .wrapping_mul(Self::MULTIPLIER)
            .wrapping_add(Self::INCREMENT);
        self.state
    }
}

/// A uniform random sample of at most `CAPACITY` items, by Vitter's algorithm R.
#[derive(Default)]
struct UniformSample<T, const CAPACITY: usize> {
    offered: u64,
    kept: Vec<T>,
}

impl<T, const CAPACITY: usize> UniformSample<T, CAPACITY> {
    #[inline]
    fn offer(&mut self, random: u64, make: impl FnOnce() -> T) {
        self.offered += 1;
        if self.kept.len() < CAPACITY {
            return self.kept.push(make());
        }
        // Scales `random` to `0..offered`.
        let index = (u128::from(random) * u128::from(self.offered)) >> u64::BITS;
        if let Some(slot) = self.kept.get_mut(index as usize) {
            *slot = make();
        }
    }
}

/// Keeps the `capacity` items with the longest durations. It sorts only when it holds twice as many.
struct Longest<T> {
    capacity: usize,
    /// Anything shorter is known not to be among the longest.
    threshold_ns: u64,
    kept: Vec<Timed<T>>,
}

struct Timed<T> {
    ns: u64,
    item: T,
}

impl<T> Longest<T> {
    fn new(capacity: usize) -> Self {
        Self {
            capacity,
            threshold_ns: 0,
            kept: Vec::new(),
        }
    }

    #[inline]
    fn offer(&mut self, ns: u64, make: impl FnOnce() -> T) {
        if ns < self.threshold_ns {
            return;
        }
        self.kept.push(Timed { ns, item: make() });
        if self.kept.len() / 2 >= self.capacity {
            self.kept.sort_by_key(|timed| Reverse(timed.ns));
            self.kept.truncate(self.capacity);
            self.threshold_ns = self.kept[self.capacity - 1].ns + 1;
        }
    }

    /// At most `count` items, the longest first.
    fn sorted(&self, count: usize) -> Vec<&T> {
        let mut kept = Vec::from_iter(&self.kept);
        kept.sort_by_key(|timed| Reverse(timed.ns));
        kept.truncate(count.min(self.capacity));
        kept.into_iter().map(|timed| &timed.item).collect()
    }
}

/// An instance of the tail.
pub struct Weighted<'a> {
    pub instance: &'a Instance,
    /// How many instances it stands for.
    pub weight: f64,
}

/// What is kept of the instances of one name.
pub struct Reservoir {
    pub durations: Distribution,
    /// From the first instance's beginning to the last one's end.
    pub time_range: TimeRange,
    /// Instances that [`Self::slowest`] prefers, whatever their durations.
    pub pinned: Vec<Instance>,
    slowest: Longest<Instance>,
    slowest_times: Longest<TimeRange>,
    random_times: UniformSample<TimeRange, RANDOM_TIMES>,
    /// The shortest durations first.
    strata: Vec<UniformSample<Instance, KEPT_PER_STRATUM>>,
    random: Random,
}

impl Reservoir {
    /// A reservoir that keeps at least the `top` slowest instances.
    pub fn new(top: usize) -> Self {
        Self {
            durations: Distribution::default(),
            time_range: TimeRange {
                from: u64::MAX,
                to: 0,
            },
            pinned: Vec::new(),
            slowest: Longest::new(top.max(EXACT_IN_TAIL)),
            slowest_times: Longest::new(SLOWEST_TIMES),
            random_times: UniformSample {
                offered: 0,
                kept: Vec::new(),
            },
            strata: Vec::new(),
            random: Random { state: 1 },
        }
    }

    /// Counts an instance that ran in `time`. `make` is called only if the instance is kept.
    #[inline]
    pub fn add(&mut self, time: TimeRange, make: impl Fn() -> Instance) {
        let ns = time.length();
        self.durations.add(ns as f64);
        self.time_range.from = self.time_range.from.min(time.from);
        self.time_range.to = self.time_range.to.max(time.to);
        self.slowest.offer(ns, &make);
        self.slowest_times.offer(ns, || time);

        let stratum = bucket_of(ns) / BUCKETS_PER_STRATUM;
        if stratum >= self.strata.len() {
            self.strata.resize_with(stratum + 1, UniformSample::default);
        }
        let random = self.random.next();
        self.random_times.offer(random, || time);
        self.strata[stratum].offer(random, make);
    }

    /// At most `top` instances, chosen from the pinned and then from the slowest. The slowest first.
    pub fn slowest(&self, top: usize) -> Vec<&Instance> {
        let mut chosen = Vec::from_iter(&self.pinned);
        chosen.sort_by_key(|instance| Reverse(instance.duration_ns));
        for instance in self.slowest.sorted(top) {
            let is_same = |pinned: &Instance| pinned.intervals == instance.intervals;
            if !self.pinned.iter().any(is_same) {
                chosen.push(instance);
            }
        }
        chosen.truncate(top);
        chosen.sort_by_key(|instance| Reverse(instance.duration_ns));
        chosen
    }

    /// Instances that stand for all those of at least `from_ns`.
    pub fn tail(&self, from_ns: u64) -> Vec<Weighted<'_>> {
        let exact = self.slowest.sorted(EXACT_IN_TAIL);
        // With fewer than that, every instance is in `exact`.
        let sampled_below_ns = exact
            .get(EXACT_IN_TAIL - 1)
            .map_or(0, |instance| instance.duration_ns);
        let mut tail = Vec::new();
        for instance in exact {
            tail.push(Weighted {
                instance,
                weight: 1.0,
            });
        }
        for stratum in &self.strata {
            for instance in &stratum.kept {
                if instance.duration_ns < sampled_below_ns {
                    let weight = stratum.offered as f64 / stratum.kept.len() as f64;
                    tail.push(Weighted { instance, weight });
                }
            }
        }
        tail.retain(|member| member.instance.duration_ns >= from_ns);
        tail
    }

    /// The kept instances that are nearest to the median.
    pub fn typical(&self, median_ns: u64) -> Vec<&Instance> {
        let distance_ns = |instance: &&Instance| instance.duration_ns.abs_diff(median_ns);
        let mut nearest: Vec<_> = self
            .strata
            .iter()
            .flat_map(|stratum| &stratum.kept)
            .collect();
        nearest.sort_by_key(distance_ns);
        nearest.truncate(MOST_TYPICAL);
        let limit_ns = nearest.first().map_or(0, distance_ns) + median_ns / TYPICAL_MARGIN_DIVISOR;
        nearest.retain(|instance| distance_ns(instance) <= limit_ns);
        nearest
    }

    /// The times of the instances that took far longer than the median, the slowest first.
    pub fn outliers(&self, median_ns: u64) -> Vec<TimeRange> {
        let times = self
            .slowest_times
            .sorted(SLOWEST_TIMES)
            .into_iter()
            .copied();
        times
            .take_while(|time| time.length() > OUTLIER_RATIO * median_ns)
            .collect()
    }

    /// The times of some random instances, and of the slowest.
    pub fn points(&self) -> impl Iterator<Item = TimeRange> {
        let slowest = self.slowest_times.sorted(SLOWEST_TIMES);
        self.random_times.kept.iter().chain(slowest).copied()
    }

    /// The mean time from one instance to the next.
    pub fn spacing_ns(&self) -> u64 {
        self.time_range.length() / self.durations.count().max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_too_large_to_keep_is_weighted_to_its_size_and_mean() {
        let ns = |index: u64| {
            if index.is_multiple_of(50) {
                10_000 + index % 9973
            } else {
                100 + index % 7
            }
        };
        let mut reservoir = Reservoir::new(3);
        for index in 0..500_000 {
            let time = TimeRange {
                from: index,
                to: index + ns(index),
            };
            reservoir.add(time, || Instance {
                duration_ns: ns(index),
                ..Instance::default()
            });
        }
        let tail = reservoir.tail(10_000);
        let count: f64 = tail.iter().map(|member| member.weight).sum();
        let total_ns: f64 = tail
            .iter()
            .map(|member| member.weight * member.instance.duration_ns as f64)
            .sum();
        assert!(tail.len() < 200);
        assert!((count / 10_000.0 - 1.0).abs() < 0.05);
        assert!((total_ns / count / 15_000.0 - 1.0).abs() < 0.03);
        let longest_ns = (0..500_000).map(ns).max().unwrap();
        assert_eq!(reservoir.slowest(3)[0].duration_ns, longest_ns);
        for instance in reservoir.typical(103) {
            assert!(instance.duration_ns < 107);
        }
    }
}
