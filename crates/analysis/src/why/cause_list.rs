//! Prepares lists of causes for `why`'s result: orders and shortens one list, or averages several.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::result::{Cause, Kind};

/// The place of several small causes of one kind, taken together.
pub const ELSEWHERE: &str = "elsewhere";
/// How many causes are listed one by one. The rest are merged by kind.
const MOST_LISTED: usize = 10;
/// A cause with no excess is as worth listing as an excess this many times smaller.
const TIME_PER_EXCESS: i64 = 4;

/// The largest excess comes first. The rest of the key makes the order repeatable.
fn display_order(cause: &Cause) -> impl Ord + use<> {
    (
        Reverse(cause.excess_ns),
        Reverse(cause.ns),
        cause.kind,
        cause.place.clone(),
    )
}

fn importance(cause: &Cause) -> i64 {
    cause.excess_ns.abs().max(cause.ns as i64 / TIME_PER_EXCESS)
}

/// Merges the least important causes by kind, and puts the largest excess first. No time is dropped.
pub fn shortened(mut causes: Vec<Cause>) -> Vec<Cause> {
    causes.retain(|cause| cause.ns > 0);
    causes.sort_by_cached_key(|cause| (Reverse(importance(cause)), display_order(cause)));
    let mut merged: Vec<Cause> = Vec::new();
    for cause in causes.split_off(MOST_LISTED.min(causes.len())) {
        match merged.iter_mut().find(|sum| sum.kind == cause.kind) {
            Some(sum) => {
                let ns = sum.ns + cause.ns;
                let excess_ns = sum.excess_ns + cause.excess_ns;
                *sum = Cause::new(cause.kind, ELSEWHERE.into(), ns, excess_ns);
            }
            None => merged.push(cause),
        }
    }
    causes.extend(merged);
    causes.sort_by_cached_key(display_order);
    causes
}

/// The weighted mean of each cause over several instances.
#[derive(Default)]
pub struct MeanCauses {
    by_kind_and_place: FxHashMap<(Kind, String), WeightedSum>,
    total_weight: f64,
}

#[derive(Default)]
struct WeightedSum {
    ns: f64,
    excess_ns: f64,
}

impl MeanCauses {
    /// Adds the causes of one instance, which stands for `weight` instances.
    pub fn add(&mut self, causes: Vec<Cause>, weight: f64) {
        self.total_weight += weight;
        for cause in causes {
            let key = (cause.kind, cause.place);
            let sum = self.by_kind_and_place.entry(key).or_default();
            sum.ns += weight * cause.ns as f64;
            sum.excess_ns += weight * cause.excess_ns as f64;
        }
    }

    /// The means, [`shortened`].
    pub fn finish(self) -> Vec<Cause> {
        let mut causes = Vec::new();
        for ((kind, place), sum) in self.by_kind_and_place {
            let ns = (sum.ns / self.total_weight).round() as u64;
            let excess_ns = (sum.excess_ns / self.total_weight).round() as i64;
            causes.push(Cause::new(kind, place, ns, excess_ns));
        }
        shortened(causes)
    }
}
