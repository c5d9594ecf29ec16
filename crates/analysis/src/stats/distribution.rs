//! Durations, summarised in little memory.
//!
//! Buckets are log-linear, as in an HDR histogram, but only the range that is used is held. A
//! recording can have a hundred thousand functions, and most take about the same time each call.

use serde::{Deserialize, Serialize};
use taillight_recording::{Histogram, HistogramBucket};

/// Each power of two has 2^BITS buckets, so a percentile is within 0.8%.
const BITS: u32 = 6;

/// Limits on a stored histogram. No run is long enough to pass them, and they keep the sums of a
/// damaged file from overflowing.
const LONGEST_STORED_NS: u64 = 1 << 60;
const LARGEST_STORED_COUNT: u64 = 1 << 44;
const MOST_STORED_BUCKETS: usize = 4096;

/// A histogram of durations, with their exact count, extremes, mean and variance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Distribution {
    count: u64,
    min: u64,
    max: u64,
    /// The first duration. The sums are of differences from it, which keeps the variance accurate.
    origin: f64,
    sum: f64,
    sum_of_squares: f64,
    /// The number of the bucket that `buckets` starts with.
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

/// The number of the bucket that holds `ns`.
#[inline]
pub(crate) fn bucket_of(ns: u64) -> usize {
    // This is `ilog2`, read from a float's exponent because x86's `bsr` is slow on AMD processors.
    let log2 = (((ns >> 1 | 1 << (BITS - 1)) as i64 as f64).to_bits() >> 52) as u32 - 1022;
    let shift = log2 - BITS;
    ((shift as usize) << BITS) + (ns >> shift) as usize
}

/// The least duration in a bucket.
fn start_of(bucket: usize) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1);
    ((bucket - (shift << BITS)) as u64) << shift
}

/// `ns` to the nearest whole number, a half upwards, and within 0 and 2^52 (which is 52 days).
#[inline(always)]
fn round_to_whole(ns: f64) -> u64 {
    // Floats from 2^52 to 2^53 are the whole numbers, so the addition rounds. That is several
    // instructions shorter than a cast, which has to handle every special value.
    const TWO_TO_52: f64 = (1_u64 << 52) as f64;
    const TIE_BREAK_NS: f64 = 1e-6;
    let shifted = (ns + TIE_BREAK_NS + TWO_TO_52).clamp(TWO_TO_52, 2.0 * TWO_TO_52);
    shifted.to_bits() - TWO_TO_52.to_bits()
}

impl Distribution {
    /// Subtracting the hooks' cost can make `ns` negative. The mean then takes `ns` as it is, so that
    /// errors cancel, and the other figures take 0.
    #[inline(always)]
    pub fn add(&mut self, ns: f64) {
        self.add_rounded(ns, round_to_whole(ns));
    }

    /// As [`Self::add`], and faster.
    #[inline(always)]
    pub(crate) fn add_whole(&mut self, ns: u64) {
        self.add_rounded(ns as i64 as f64, (ns as i64).max(0) as u64);
    }

    #[inline(always)]
    fn add_rounded(&mut self, ns: f64, rounded_ns: u64) {
        // One comparison finds a duration that is outside `min..=max` on either side.
        let is_new_extreme = rounded_ns.wrapping_sub(self.min) > self.max.wrapping_sub(self.min);
        let index = bucket_of(rounded_ns).wrapping_sub(self.first_bucket);
        match self.buckets.get_mut(index) {
            Some(count) if !is_new_extreme => *count += 1,
            _ => self.count_extreme(ns, rounded_ns),
        }
        self.count += 1;
        let offset = ns - self.origin;
        self.sum += offset;
        self.sum_of_squares += offset * offset;
    }

    #[cold]
    fn count_extreme(&mut self, ns: f64, rounded_ns: u64) {
        self.widen(ns, rounded_ns, rounded_ns);
        *self.bucket_mut(bucket_of(rounded_ns)) += 1;
    }

    /// Lets the extremes cover `min..=max`. An empty distribution also takes `origin`.
    fn widen(&mut self, origin: f64, min: u64, max: u64) {
        if self.count == 0 {
            self.origin = origin;
            self.min = min;
        }
        self.min = self.min.min(min);
        self.max = self.max.max(max).max(self.min);
    }

    /// A bucket's count. The held range of buckets grows to include it.
    fn bucket_mut(&mut self, bucket: usize) -> &mut u64 {
        if self.buckets.is_empty() {
            self.first_bucket = bucket;
        }
        if bucket < self.first_bucket {
            self.buckets
                .splice(..0, std::iter::repeat_n(0, self.first_bucket - bucket));
            self.first_bucket = bucket;
        }
        let index = bucket - self.first_bucket;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, 0);
        }
        &mut self.buckets[index]
    }

    /// Adds the durations of another distribution.
    pub fn absorb(&mut self, other: &Self) {
        if other.count == 0 {
            return;
        }
        self.widen(other.origin, other.min, other.max);
        for (bucket, &count) in (other.first_bucket..).zip(&other.buckets) {
            *self.bucket_mut(bucket) += count;
        }
        let count = other.count as f64;
        let shift = other.origin - self.origin;
        self.sum += other.sum + count * shift;
        self.sum_of_squares += other.sum_of_squares + shift * (2.0 * other.sum + count * shift);
        self.count += other.count;
    }

    /// Adds the durations of a histogram that a flight recording stores.
    pub fn add_stored(&mut self, histogram: &Histogram) {
        let mut stored = Self {
            min: histogram.min_ns,
            max: histogram.max_ns,
            origin: histogram.mean_ns,
            ..Self::default()
        };
        let is_plausible = |bucket: &&HistogramBucket| {
            bucket.from_ns < LONGEST_STORED_NS && (1..LARGEST_STORED_COUNT).contains(&bucket.count)
        };
        for bucket in histogram
            .buckets
            .iter()
            .filter(is_plausible)
            .take(MOST_STORED_BUCKETS)
        {
            *stored.bucket_mut(bucket_of(bucket.from_ns)) += bucket.count;
            stored.count += bucket.count;
        }
        stored.sum_of_squares = (stored.count as f64 - 1.0) * histogram.stddev_ns.powi(2);
        self.absorb(&stored);
    }

    /// The form in which a flight recording stores the durations.
    pub fn to_histogram(&self) -> Histogram {
        let spread = self.spread().unwrap_or_default();
        let buckets = self.coarse_buckets(0).into_iter();
        Histogram {
            min_ns: spread.min,
            max_ns: spread.max,
            mean_ns: spread.mean,
            stddev_ns: spread.stddev,
            buckets: buckets
                .map(|Bucket { from_ns, count, .. }| HistogramBucket { from_ns, count })
                .collect(),
            ..Histogram::default()
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn max(&self) -> u64 {
        self.max
    }

    /// The least duration that `share` of all durations are at or under.
    pub fn quantile(&self, share: f64) -> u64 {
        let wanted = (share * self.count as f64).ceil() as u64;
        if wanted < self.count {
            let mut seen = 0;
            for (bucket, count) in (self.first_bucket..).zip(&self.buckets) {
                seen += count;
                if seen >= wanted {
                    let middle = start_of(bucket).midpoint(start_of(bucket + 1) - 1);
                    return middle.clamp(self.min, self.max);
                }
            }
        }
        self.max
    }

    /// `None` if there are no durations.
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

    /// The fewest doublings of the buckets' width that leave at most `most` buckets in use.
    pub fn coarseness(&self, most: usize) -> u32 {
        (0..BITS)
            .find(|&coarseness| self.coarse_buckets(coarseness).len() <= most)
            .unwrap_or(BITS)
    }

    /// The buckets in use, each 2^`coarseness` times as wide as the distribution's own.
    pub fn coarse_buckets(&self, coarseness: u32) -> Vec<Bucket> {
        let mut coarse: Vec<Bucket> = Vec::new();
        for (bucket, &count) in (self.first_bucket..).zip(&self.buckets) {
            if count == 0 {
                continue;
            }
            let first = bucket >> coarseness << coarseness;
            let from_ns = start_of(first);
            match coarse.last_mut() {
                Some(last) if last.from_ns == from_ns => last.count += count,
                _ => coarse.push(Bucket {
                    from_ns,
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
            for &value in &values {
                distribution.add(value as f64);
            }
            values.sort();
            let spread = distribution.spread().unwrap();
            let count = values.len() as f64;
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
    fn merged_parts_give_the_figures_of_the_whole() {
        let values = [900.0, -3.0, 17.5, 40_000.0, 12.0, 12.0, 7e9, 333.0];
        let of = |values: &[f64]| {
            let mut distribution = Distribution::default();
            for &ns in values {
                distribution.add(ns);
            }
            distribution
        };
        let whole = of(&values).spread().unwrap();
        for cut in 0..=values.len() {
            let mut merged = of(&values[..cut]);
            merged.absorb(&of(&values[cut..]));
            let spread = merged.spread().unwrap();
            assert!((spread.mean / whole.mean - 1.0).abs() < 1e-12);
            assert!((spread.stddev / whole.stddev - 1.0).abs() < 1e-12);
            assert_eq!(
                Spread {
                    mean: whole.mean,
                    stddev: whole.stddev,
                    ..spread
                },
                whole
            );
        }
    }

    #[test]
    fn every_bucket_starts_where_the_last_one_ends() {
        for bucket in 1..bucket_of(1 << 62) {
            assert_eq!(bucket_of(start_of(bucket)), bucket);
            assert_eq!(bucket_of(start_of(bucket) - 1), bucket - 1);
        }
    }

    #[test]
    fn rounding_takes_a_half_upwards_and_nothing_below_zero() {
        let rounded = [-7.0, -0.4, 0.499, 0.5, 2.5, 1e12 + 0.25].map(round_to_whole);
        assert_eq!(rounded, [0, 0, 0, 1, 3, 1_000_000_000_000]);
    }

    #[test]
    fn overshoot_cancels_in_the_mean() {
        let mut distribution = Distribution::default();
        distribution.add(-4.0);
        distribution.add(6.0);
        let spread = distribution.spread().unwrap();
        assert_eq!((spread.min, spread.mean), (0, 1.0));
    }
}
