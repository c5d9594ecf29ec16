//! Pairs two sides' call paths and histograms, so that the HTML page can draw one over the other.
//!
//! A *side* is the set of runs of one build or command.

use std::collections::BTreeMap;

use taillight_recording::{Histogram, HistogramBucket};

use super::figure::{Category, FigureKey, Metric};
use super::side::{HISTOGRAM_COARSENESS, Side};
use crate::stats::distribution::{Bucket, Distribution};
use crate::views::histogram::MOST_BUCKETS;

/// A call path, with its total weight in a mean run of each side.
#[derive(Default)]
pub struct PathPair<'a> {
    /// The outermost function first.
    pub path: &'a [String],
    pub before: f64,
    pub after: f64,
}

/// The durations of one function or request, over all runs of each side.
pub struct HistogramPair<'a> {
    pub name: &'a str,
    pub before: PooledDurations,
    pub after: PooledDurations,
}

/// One side's durations of one name.
pub struct PooledDurations {
    /// Few buckets, as wide as the other side's.
    pub buckets: Vec<Bucket>,
    /// Narrow buckets, for percentiles.
    pub fine_buckets: Vec<Bucket>,
}

fn distribution<'a>(buckets: impl Iterator<Item = &'a Bucket>) -> Distribution {
    let stored = buckets.map(|&Bucket { from_ns, count, .. }| HistogramBucket { from_ns, count });
    let mut durations = Distribution::default();
    durations.add_stored(&Histogram {
        buckets: stored.collect(),
        ..Histogram::default()
    });
    durations
}

/// The call paths of either side, in depth-first order.
pub fn paths<'a>(before: &'a Side, after: &'a Side) -> Vec<PathPair<'a>> {
    let mut pairs: BTreeMap<&[String], PathPair> = BTreeMap::new();
    for (path, weight) in mean_totals(before) {
        pairs.entry(path).or_default().before = weight;
    }
    for (path, weight) in mean_totals(after) {
        pairs.entry(path).or_default().after = weight;
    }
    pairs
        .into_iter()
        .map(|(path, pair)| PathPair { path, ..pair })
        .collect()
}

/// Each path's weight in a mean run, with its callees' weights.
fn mean_totals(side: &Side) -> BTreeMap<&[String], f64> {
    let mut totals = BTreeMap::new();
    for (path, self_weight) in &side.paths {
        for depth in 1..=path.len() {
            *totals.entry(&path[..depth]).or_default() += self_weight / side.runs() as f64;
        }
    }
    totals
}

/// The histograms of the names that both sides timed. Requests come first.
pub fn histograms<'a>(before: &'a Side, after: &Side) -> Vec<HistogramPair<'a>> {
    let mut pairs = Vec::new();
    for (name, buckets_before) in &before.histograms {
        if let Some(buckets_after) = after.histograms.get(name)
            && !buckets_before.is_empty()
            && !buckets_after.is_empty()
        {
            let both = distribution(buckets_before.values().chain(buckets_after.values()));
            let coarseness = both.coarseness(MOST_BUCKETS).max(HISTOGRAM_COARSENESS);
            let pooled = |buckets: &BTreeMap<u64, Bucket>| PooledDurations {
                buckets: distribution(buckets.values()).coarse_buckets(coarseness),
                fine_buckets: buckets.values().copied().collect(),
            };
            pairs.push(HistogramPair {
                name,
                before: pooled(buckets_before),
                after: pooled(buckets_after),
            });
        }
    }
    let is_request = |name| {
        let median_latency = FigureKey::new(Category::Request, name, Metric::P50Ns);
        before.figures.contains_key(&median_latency)
    };
    pairs.sort_by_key(|pair| !is_request(pair.name));
    pairs
}
