//! Two sides' trees and durations, laid over each other.

use std::collections::BTreeMap;

use super::Side;
use crate::Bucket;

/// A path, with its mean total in a run of each side.
pub struct Branch<'a> {
    pub path: &'a [String],
    pub totals: [f64; 2],
}

/// A parent comes before its children.
pub fn branches(sides: [&Side; 2]) -> Vec<Branch<'_>> {
    let mut totals: BTreeMap<&[String], [f64; 2]> = BTreeMap::new();
    for (index, side) in sides.into_iter().enumerate() {
        for (path, own) in &side.paths {
            (1..=path.len()).for_each(|depth| {
                totals.entry(&path[..depth]).or_default()[index] += own / side.runs() as f64
            });
        }
    }
    totals
        .into_iter()
        .map(|(path, totals)| Branch { path, totals })
        .collect()
}

/// For each name that both sides timed, their buckets over all runs. Requests come first.
pub fn durations([before, after]: [&Side; 2]) -> Vec<(&str, [Vec<Bucket>; 2])> {
    let both = before
        .durations
        .iter()
        .filter_map(|(name, first)| Some((name.as_str(), [first, after.durations.get(name)?])));
    let mut all: Vec<_> = both
        .filter(|it| it.1.iter().all(|it| !it.is_empty()))
        .map(|(name, both)| (name, both.map(|it| it.values().copied().collect())))
        .collect();
    all.sort_by_key(|it| {
        !before
            .figures
            .contains_key(&(super::Of::Request, it.0.into(), super::Metric::P50Ns))
    });
    all
}
