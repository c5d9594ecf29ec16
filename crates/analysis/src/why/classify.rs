//! Compares an instance's breakdown with those of typical instances, and lists its causes.
//!
//! The comparison says which functions are unusual, and how much of each cause's time is excess.
//! `placement` groups the buckets by their *anchor*, the function that their time is put down to, and
//! `describe` puts each group into words.
//!
//! An *instance* is one call, span, request, busy period or stall.

use rustc_hash::{FxHashMap, FxHashSet};

use super::baseline::BaselineProfile;
use super::breakdown::{Breakdown, TimeBucket};
use super::describe::{Describer, TypicalMeans};
use super::paths::{PathLevel, PathTable};
use super::placement::{CauseKey, Placement, Placer};
use super::result::{Cause, Kind};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::wording::UNKNOWN_PLACE;

/// The most that taking one sample is thought to cost a thread.
const INTERRUPT_NS: f64 = 40e3;
/// A function is unusual if it is called more than this many times its mean, plus the margin.
const UNUSUAL_CALLS_RATIO: f64 = 1.5;
const UNUSUAL_CALLS_MARGIN: f64 = 0.25;

/// Means over the typical instances.
#[derive(Default)]
struct Typical<'a> {
    has_instances: bool,
    /// The time that is put down to each anchor.
    anchored_ns: FxHashMap<CauseKey<'a>, f64>,
    /// The time with each function anywhere on the path.
    inclusive_ns: FxHashMap<CauseKey<'a>, f64>,
    calls: FxHashMap<Symbol, f64>,
}

impl<'a> Typical<'a> {
    fn calls(&self, symbol: Symbol) -> f64 {
        self.calls.get(&symbol).copied().unwrap_or(0.0)
    }

    fn means_of(&self, placement: &Placement<'a>) -> TypicalMeans {
        let anchor = placement.key.anchor;
        TypicalMeans {
            ns: self.ns(placement),
            anchor_calls: anchor.map_or(0.0, |anchor| self.calls(anchor)),
        }
    }

    /// An unusual anchor takes its callees' time too, so it is compared with inclusive time.
    fn ns(&self, placement: &Placement<'a>) -> f64 {
        let means = if placement.is_anchor_unusual {
            &self.inclusive_ns
        } else {
            &self.anchored_ns
        };
        means.get(&placement.key).copied().unwrap_or(0.0)
    }
}

/// Turns breakdowns into causes.
pub struct Classifier<'a> {
    dataset: &'a Dataset,
    placer: Placer<'a>,
    /// The calls of these functions were not all recorded, so their number says nothing.
    muted: FxHashSet<Symbol>,
    typical: Typical<'a>,
}

impl<'a> Classifier<'a> {
    pub fn new(
        passes: &'a SharedPasses,
        paths: &'a PathTable,
        baseline: &'a BaselineProfile,
        typical: &[Breakdown<'a>],
    ) -> Self {
        let mut classifier = Self {
            dataset: passes.dataset,
            placer: Placer {
                catalog: &passes.dataset.catalog,
                paths,
                baseline,
            },
            muted: passes.muted(),
            typical: Typical::default(),
        };
        classifier.typical = classifier.means(typical);
        classifier
    }

    fn means(&self, breakdowns: &[Breakdown<'a>]) -> Typical<'a> {
        let instances = breakdowns.len() as f64;
        let mut typical = Typical {
            has_instances: !breakdowns.is_empty(),
            ..Typical::default()
        };
        for breakdown in breakdowns {
            for (&symbol, &calls) in &breakdown.calls {
                *typical.calls.entry(symbol).or_default() += calls as f64 / instances;
            }
            for (&bucket, amount) in &breakdown.buckets {
                let ns = amount.ns / instances;
                let key = self.placer.place(bucket, |_| false).key;
                *typical.anchored_ns.entry(key).or_default() += ns;
                let nodes = self.placer.paths.nodes(bucket.location().path);
                let distinct: FxHashSet<_> = nodes.map(|node| node.symbol).collect();
                for symbol in distinct {
                    let key = CauseKey {
                        anchor: Some(symbol),
                        ..key
                    };
                    *typical.inclusive_ns.entry(key).or_default() += ns;
                }
            }
        }
        typical
    }

    /// The causes of an instance, in no order. Their times add up to its duration.
    pub fn causes(&self, breakdown: &Breakdown<'a>) -> Vec<Cause> {
        let describer = Describer {
            dataset: self.dataset,
            breakdown,
        };
        let is_unusual = |node: &PathLevel| self.is_unusual(node, breakdown);
        let mut causes = Vec::new();
        let mut sampling_ns = 0.0;
        for mut group in self.placer.groups(breakdown, is_unusual) {
            let typical = self.typical.means_of(&group.placement);
            // An excess in brief code that a sample interrupted is put down to the interrupt.
            // A thread that held another up has no typical time, so it has no such excess.
            let most_interrupted_ns = if breakdown.final_path.is_some() {
                0.0
            } else {
                group.total.interrupts as f64 * INTERRUPT_NS
            };
            let interrupted_ns = (group.total.ns - typical.ns).clamp(0.0, most_interrupted_ns);
            group.total.ns -= interrupted_ns;
            sampling_ns += interrupted_ns;

            let mut cause = describer.describe(&group, typical);
            if matches!(group.largest, TimeBucket::UntracedCode(_)) && cause.excess_ns > 0 {
                causes.push(split_off_excess(&mut cause));
            }
            cause.holdups = group.holdups;
            cause.holdups.sort_by_key(|holdup| holdup.time.from);
            causes.push(cause);
        }
        let place = "taking a sample".into();
        causes.push(Cause::new(
            Kind::Recorder,
            place,
            sampling_ns as u64,
            sampling_ns as i64,
        ));
        add_remainder(&mut causes, breakdown.duration_ns);
        causes
    }

    fn is_unusual(&self, node: &PathLevel, breakdown: &Breakdown) -> bool {
        if !self.typical.has_instances {
            return false;
        }
        if node.is_sampled {
            return !self.placer.is_system(node.symbol)
                && self.placer.baseline.is_rare(node.symbol);
        }
        let calls = breakdown.calls.get(&node.symbol).copied().unwrap_or(0);
        let most_usual =
            UNUSUAL_CALLS_RATIO * self.typical.calls(node.symbol) + UNUSUAL_CALLS_MARGIN;
        calls as f64 > most_usual && !self.muted.contains(&node.symbol)
    }
}

/// Moves the excess of untraced code to a new cause, since nothing shows that it was the program's.
fn split_off_excess(cause: &mut Cause) -> Cause {
    let excess_ns = std::mem::take(&mut cause.excess_ns);
    cause.ns -= excess_ns as u64;
    Cause {
        detail: Some("on a CPU, with no call, span or sample to say where".into()),
        ..Cause::new(
            Kind::Unexplained,
            cause.place.clone(),
            excess_ns as u64,
            excess_ns,
        )
    }
}

/// Accounts for the part of `duration_ns` that is in no cause.
///
/// Each cause was rounded down, so up to 1 ns for each is rounding, and goes to the largest. More than
/// that was never attributed, and is unexplained. Causes that exceed the duration are left to show it.
fn add_remainder(causes: &mut Vec<Cause>, duration_ns: u64) {
    let attributed_ns: u64 = causes.iter().map(|cause| cause.ns).sum();
    let remainder_ns = duration_ns.saturating_sub(attributed_ns);
    if remainder_ns > causes.len() as u64 {
        let place = UNKNOWN_PLACE.into();
        causes.push(Cause {
            detail: Some("no recorded event accounts for this time".into()),
            ..Cause::new(Kind::Unexplained, place, remainder_ns, remainder_ns as i64)
        });
    } else if let Some(largest) = causes.iter_mut().max_by_key(|cause| cause.ns) {
        largest.ns += remainder_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds and times of two causes, of 900 ns in all, in an instance of `duration_ns`.
    fn completed(duration_ns: u64) -> Vec<(Kind, u64)> {
        let cause = |kind, ns| Cause::new(kind, String::new(), ns, 0);
        let mut causes = vec![cause(Kind::Code, 800), cause(Kind::Blocked, 100)];
        add_remainder(&mut causes, duration_ns);
        causes.iter().map(|cause| (cause.kind, cause.ns)).collect()
    }

    #[test]
    fn rounding_goes_to_the_largest_cause() {
        assert_eq!(completed(902), [(Kind::Code, 802), (Kind::Blocked, 100)]);
    }

    #[test]
    fn unattributed_time_is_not_blamed_on_the_program() {
        let expected = [
            (Kind::Code, 800),
            (Kind::Blocked, 100),
            (Kind::Unexplained, 3),
        ];
        assert_eq!(completed(903), expected);
    }

    #[test]
    fn time_that_is_counted_twice_is_not_hidden() {
        assert_eq!(completed(850), [(Kind::Code, 800), (Kind::Blocked, 100)]);
    }
}
