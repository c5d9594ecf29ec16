//! Durations, summarised in little memory.
//!
//! Buckets are log-linear, as in an HDR histogram, but only the range that is used is held. A
//! recording can have a hundred thousand functions, and most take about the same time each call.

use serde::{Deserialize, Serialize};
use taillight_recording::Histogram;

/// Each power of two has 2^BITS buckets, so a percentile is within 0.8%.
const BITS: u32 = 6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Distribution {
    count: u64,
    min: u64,
    max: u64,
    /// Sums are of differences from the first value, which keeps the variance exact.
    origin: f64,
    sum: f64,
    sum_of_squares: f64,
    first_bucket: usize,
    buckets: Vec<u64>,
}

/// A distribution's figures, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    pub min: u64,
    pub mean: f64,
    pub stddev: f64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

/// How many durations were at least `from_ns` and below `to_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bucket {
    pub from_ns: u64,
    pub to_ns: u64,
    pub count: u64,
}

#[inline]
pub(crate) fn bucket_of(ns: u64) -> usize {
    let shift = (ns | 1 << BITS).ilog2() - BITS;
    ((shift as usize) << BITS) + (ns >> shift) as usize
}

fn start_of(bucket: usize) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1);
    ((bucket - (shift << BITS)) as u64) << shift
}

impl Distribution {
    /// Subtracting the hooks' cost can make `ns` negative. It counts so in the mean, and as 0 elsewhere.
    #[inline(always)]
    pub fn add(&mut self, ns: f64) {
        self.add_rounded(ns, ((ns + 0.5) as i64).max(0) as u64);
    }

    #[inline(always)]
    pub(crate) fn add_whole(&mut self, ns: u64) {
        self.add_rounded(ns as i64 as f64, (ns as i64).max(0) as u64);
    }

    #[inline(always)]
    fn add_rounded(&mut self, ns: f64, whole: u64) {
        let bucket = bucket_of(whole);
        match self.buckets.get_mut(bucket.wrapping_sub(self.first_bucket)) {
            Some(count) => *count += 1,
            None => self.widen(bucket, ns, whole),
        }
        self.count += 1;
        if whole.wrapping_sub(self.min) > self.max.wrapping_sub(self.min) {
            self.stretch(whole);
        }
        let offset = ns - self.origin;
        self.sum += offset;
        self.sum_of_squares += offset * offset;
    }

    #[cold]
    fn stretch(&mut self, whole: u64) {
        (self.min, self.max) = (self.min.min(whole), self.max.max(whole));
    }

    #[cold]
    fn widen(&mut self, bucket: usize, ns: f64, whole: u64) {
        if self.count == 0 {
            (self.first_bucket, self.origin, self.min, self.max) = (bucket, ns, whole, whole);
        }
        let missing = self.first_bucket.saturating_sub(bucket);
        self.buckets.splice(..0, std::iter::repeat_n(0, missing));
        self.first_bucket -= missing;
        self.buckets
            .resize(self.buckets.len().max(bucket - self.first_bucket + 1), 0);
        self.buckets[bucket - self.first_bucket] = 1;
    }

    pub fn merge(&mut self, histogram: &Histogram) {
        let before = self.count;
        // No run is long enough for more, and the limits keep sums from overflowing.
        for &(ns, count) in histogram
            .buckets
            .iter()
            .filter(|it| it.0 < 1 << 60 && (1..1 << 44).contains(&it.1))
            .take(4096)
        {
            let bucket = bucket_of(ns);
            match self.buckets.get_mut(bucket.wrapping_sub(self.first_bucket)) {
                Some(known) => *known += 1,
                None => self.widen(bucket, histogram.mean_ns, histogram.min_ns),
            }
            self.buckets[bucket - self.first_bucket] += count - 1;
            self.count += count;
        }
        if let count @ 1.. = self.count - before {
            let (count, offset) = (count as f64, histogram.mean_ns - self.origin);
            (self.min, self.max) = (
                self.min.min(histogram.min_ns),
                self.max.max(histogram.max_ns).max(self.min),
            );
            self.sum += count * offset;
            self.sum_of_squares +=
                (count - 1.0) * histogram.stddev_ns.powi(2) + count * offset * offset;
        }
    }

    pub fn to_histogram(&self) -> Histogram {
        let Spread {
            min,
            max,
            mean,
            stddev,
            ..
        } = self.spread().unwrap_or_default();
        let buckets = self
            .coarse_buckets(0)
            .iter()
            .map(|bucket| (bucket.from_ns, bucket.count))
            .collect();
        Histogram {
            min_ns: min,
            max_ns: max,
            mean_ns: mean,
            stddev_ns: stddev,
            buckets,
            ..Histogram::default()
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.merge(&other.to_histogram());
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn max(&self) -> u64 {
        self.max
    }

    /// The least duration that `share` of all are at or under.
    pub fn quantile(&self, share: f64) -> u64 {
        let rank = (share * self.count as f64).ceil() as u64;
        if rank >= self.count {
            return self.max;
        }
        let mut seen = 0;
        let bucket = self.first_bucket
            + self
                .buckets
                .iter()
                .take_while(|&&count| {
                    seen += count;
                    seen < rank
                })
                .count();
        start_of(bucket)
            .midpoint(start_of(bucket + 1) - 1)
            .clamp(self.min, self.max)
    }

    pub fn spread(&self) -> Option<Spread> {
        let count = self.count as f64;
        let variance = (self.sum_of_squares - self.sum * self.sum / count) / (count - 1.0).max(1.0);
        (self.count > 0).then(|| Spread {
            min: self.min,
            mean: (self.origin + self.sum / count).max(self.min as f64),
            stddev: variance.max(0.0).sqrt(),
            p50: self.quantile(0.5),
            p90: self.quantile(0.9),
            p99: self.quantile(0.99),
            p999: self.quantile(0.999),
            max: self.max,
        })
    }

    /// The fewest doublings of the buckets' width that leave at most `most` in use.
    pub fn coarseness(&self, most: usize) -> u32 {
        (0..BITS)
            .find(|&coarseness| self.coarse_buckets(coarseness).len() <= most)
            .unwrap_or(BITS)
    }

    /// The buckets in use, each 2^`coarseness` times as wide.
    pub fn coarse_buckets(&self, coarseness: u32) -> Vec<Bucket> {
        let mut coarse: Vec<Bucket> = Vec::new();
        for (bucket, &count) in (self.first_bucket..)
            .zip(&self.buckets)
            .filter(|it| *it.1 > 0)
        {
            let first = bucket >> coarseness << coarseness;
            match coarse
                .last_mut()
                .filter(|last| last.from_ns == start_of(first))
            {
                Some(last) => last.count += count,
                None => coarse.push(Bucket {
                    from_ns: start_of(first),
                    to_ns: start_of(first + (1 << coarseness)),
                    count,
                }),
            }
        }
        coarse
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::timeline::seeded())]

        #[test]
        fn figures_agree_with_sorting(mut values in prop::collection::vec((0..40_u32, 0..1_u64 << 40).prop_map(|(shift, bits)| bits >> shift), 2..400)) {
            let mut distribution = Distribution::default();
            values.iter().for_each(|&value| distribution.add(value as f64));
            values.sort();
            let (spread, count) = (distribution.spread().unwrap(), values.len() as f64);
            let mean = values.iter().sum::<u64>() as f64 / count;
            let stddev = (values.iter().map(|&value| (value as f64 - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
            prop_assert_eq!((spread.min, spread.max), (values[0], values[values.len() - 1]));
            prop_assert!((spread.mean - mean).abs() <= mean * 1e-9 && (spread.stddev - stddev).abs() <= stddev * 1e-6);
            for (share, got) in [(0.5, spread.p50), (0.9, spread.p90), (0.99, spread.p99)] {
                let exact = values[(share * count).ceil() as usize - 1];
                prop_assert!(got.abs_diff(exact) <= exact / 127, "{got} for {exact}");
            }
            for bucket in distribution.coarse_buckets(distribution.coarseness(12)) {
                prop_assert_eq!(bucket.count, values.iter().filter(|value| (bucket.from_ns..bucket.to_ns).contains(value)).count() as u64);
            }
        }
    }

    #[test]
    fn overshoot_cancels_in_the_mean() {
        let mut distribution = Distribution::default();
        [-4.0, 6.0].into_iter().for_each(|ns| distribution.add(ns));
        let spread = distribution.spread().unwrap();
        assert_eq!((spread.min, spread.mean), (0, 1.0));
    }
}
