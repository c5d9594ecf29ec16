//! Keeps, from any number of instances, the slowest and a fair sample of the rest.

use std::cmp::Reverse;

use taillight_recording::TimeRange;

use crate::Symbol;
use crate::passes::requests::request::StageInterval;
use crate::stats::distribution::{Distribution, bucket_of};

/// This many of the slowest are in the tail one by one, and the strata stand for the rest.
const EXACT: usize = 64;
const MARKS: usize = 1024;
const SCATTERED: usize = 2048;
/// A stratum is this many doublings of a bucket, which is an eighth of an octave.
const COARSENESS: u32 = 3;
const PER_STRATUM: usize = 8;
const TYPICAL: usize = 24;
/// An outlier takes this many times the median.
const OUTLIER_RATIO: u64 = 3;

/// One call, span, request or stall.
#[derive(Clone, Debug, Default)]
pub struct Instance {
    /// The number of its recording.
    pub recording: usize,
    /// `None` for a stall.
    pub name: Option<Symbol>,
    pub id: Option<u64>,
    pub ns: u64,
    pub legs: Vec<StageInterval>,
}

impl Instance {
    pub fn began(&self) -> u64 {
        self.legs[0].from
    }
}

/// Keeps at least the `most` largest.
struct Largest<T> {
    most: usize,
    least: u64,
    kept: Vec<(u64, T)>,
}

impl<T> Largest<T> {
    fn new(most: usize) -> Self {
        Self {
            most,
            least: 0,
            kept: Vec::new(),
        }
    }

    #[inline]
    fn offer(&mut self, size: u64, make: impl FnOnce() -> T) {
        if size >= self.least {
            self.kept.push((size, make()));
            if self.kept.len() / 2 >= self.most {
                self.kept.sort_by_key(|it| Reverse(it.0));
                self.kept.truncate(self.most);
                self.least = self.kept[self.most - 1].0 + 1;
            }
        }
    }

    /// The largest first.
    fn sorted(&self, most: usize) -> Vec<&T> {
        let mut kept: Vec<_> = self.kept.iter().collect();
        kept.sort_by_key(|it| Reverse(it.0));
        kept.into_iter()
            .take(most.min(self.most))
            .map(|it| &it.1)
            .collect()
    }
}

pub struct Pool {
    pub durations: Distribution,
    /// From the first beginning to the last end.
    pub span: TimeRange,
    slowest: Largest<Instance>,
    /// Instances that are among the slowest whatever their durations.
    pub pinned: Vec<Instance>,
    marks: Largest<TimeRange>,
    /// A fair sample of all.
    scattered: Vec<TimeRange>,
    /// By duration: how many there were, and a random few.
    strata: Vec<(u64, Vec<Instance>)>,
    random: u64,
}

impl Pool {
    pub fn new(top: usize) -> Self {
        Self {
            durations: Distribution::default(),
            span: TimeRange {
                from: u64::MAX,
                to: 0,
            },
            slowest: Largest::new(top.max(EXACT)),
            pinned: Vec::new(),
            marks: Largest::new(MARKS),
            scattered: Vec::new(),
            strata: Vec::new(),
            random: 1,
        }
    }

    #[inline]
    pub fn add(&mut self, time: TimeRange, make: impl Fn() -> Instance) {
        let ns = time.to - time.from;
        self.durations.add(ns as f64);
        self.span = TimeRange {
            from: self.span.from.min(time.from),
            to: self.span.to.max(time.to),
        };
        self.slowest.offer(ns, &make);
        self.marks.offer(ns, || time);
        let stratum = bucket_of(ns) >> COARSENESS;
        if stratum >= self.strata.len() {
            self.strata.resize_with(stratum + 1, Default::default);
        }
        let (count, kept) = &mut self.strata[stratum];
        *count += 1;
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        if self.scattered.len() < SCATTERED {
            self.scattered.push(time);
        } else if let Some(slot) = self.scattered.get_mut(
            ((u128::from(self.random) * u128::from(self.durations.count())) >> 64) as usize,
        ) {
            *slot = time;
        }
        if kept.len() < PER_STRATUM {
            kept.push(make());
        } else if let Some(slot) =
            kept.get_mut(((u128::from(self.random) * u128::from(*count)) >> 64) as usize)
        {
            *slot = make();
        }
    }

    pub fn slowest(&self, top: usize) -> Vec<&Instance> {
        let is_pinned = |it: &&Instance| self.pinned.iter().any(|pinned| pinned.legs == it.legs);
        let mut chosen: Vec<_> = self.pinned.iter().collect();
        chosen.sort_by_key(|it| Reverse(it.ns));
        chosen.extend(
            self.slowest
                .sorted(top)
                .into_iter()
                .filter(|it| !is_pinned(it)),
        );
        chosen.truncate(top);
        chosen.sort_by_key(|it| Reverse(it.ns));
        chosen
    }

    /// Instances of at least `from_ns`, each with how many it stands for.
    pub fn tail(&self, from_ns: u64) -> Vec<(f64, &Instance)> {
        let exact = self.slowest.sorted(EXACT);
        let below = exact
            .last()
            .filter(|_| exact.len() == EXACT)
            .map_or(0, |it| it.ns);
        let sampled = self.strata.iter().flat_map(|(count, kept)| {
            kept.iter()
                .map(|it| (*count as f64 / kept.len() as f64, it))
        });
        let all = exact
            .into_iter()
            .map(|it| (1.0, it))
            .chain(sampled.filter(|it| it.1.ns < below));
        all.filter(|it| it.1.ns >= from_ns).collect()
    }

    /// The nearest to the median, and none that is far from it.
    pub fn typical(&self, median_ns: u64) -> Vec<&Instance> {
        let mut near: Vec<_> = self.strata.iter().flat_map(|stratum| &stratum.1).collect();
        near.sort_by_key(|it| it.ns.abs_diff(median_ns));
        let limit = near.first().map_or(0, |it| it.ns.abs_diff(median_ns)) + median_ns / 5;
        near.into_iter()
            .take(TYPICAL)
            .take_while(|it| it.ns.abs_diff(median_ns) <= limit)
            .collect()
    }

    /// The times of the slowest that stand out, slowest first.
    pub fn outliers(&self, median_ns: u64) -> Vec<TimeRange> {
        self.marks
            .sorted(MARKS)
            .into_iter()
            .copied()
            .take_while(|it| it.to - it.from > OUTLIER_RATIO * median_ns)
            .collect()
    }

    pub fn points(&self) -> impl Iterator<Item = TimeRange> {
        self.scattered
            .iter()
            .chain(self.marks.sorted(MARKS))
            .copied()
    }

    /// The mean time from one instance to the next.
    pub fn spacing_ns(&self) -> u64 {
        self.span.to.saturating_sub(self.span.from) / self.durations.count().max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_too_large_to_keep_is_weighted_to_its_size_and_mean() {
        let mut pool = Pool::new(3);
        let ns = |index: u64| {
            if index.is_multiple_of(50) {
                10_000 + index % 9973
            } else {
                100 + index % 7
            }
        };
        for index in 0..500_000 {
            pool.add(
                TimeRange {
                    from: index,
                    to: index + ns(index),
                },
                || Instance {
                    ns: ns(index),
                    ..Instance::default()
                },
            );
        }
        let tail = pool.tail(10_000);
        let count: f64 = tail.iter().map(|it| it.0).sum();
        let mean = tail.iter().map(|it| it.0 * it.1.ns as f64).sum::<f64>() / count;
        assert!(
            tail.len() < 200
                && (count / 10_000.0 - 1.0).abs() < 0.05
                && (mean / 15_000.0 - 1.0).abs() < 0.03
        );
        assert_eq!(pool.slowest(3)[0].ns, (0..500_000).map(ns).max().unwrap());
        assert!(pool.typical(103).iter().all(|it| it.ns < 107));
    }
}
