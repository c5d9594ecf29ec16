//! Chooses the functions that a bucket's time is put down to, and groups the buckets by that choice.
//!
//! A bucket's time is put down to one function on its path, the *anchor*. That is the outermost unusual
//! function: one that a typical instance calls less often or never, or that is rare in the baseline
//! profile. Failing that it is the instance's innermost call, span or stage, or else the function that
//! the samples were in. Buckets of the same kind and anchor make one cause.
//!
//! A thread that held another up has no typical instances. Its anchor is the outermost function that had
//! returned by the time that it ended the other's wait, as by unlocking.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::baseline::BaselineProfile;
use super::breakdown::{Breakdown, Charge, Holdup, TimeBucket};
use super::paths::{Path, PathLevel, PathTable};
use crate::dataset::catalog::{Catalog, Symbol};
use crate::dataset::ownership::Ownership;
use crate::passes::waits::wording;

/// How many of its own functions are shown of a thread that held another up, if no calls say more.
const HOLDER_DEPTH: usize = 3;

/// What identifies a cause across instances.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CauseKey<'a> {
    /// See [`TimeBucket::generalized`].
    pub bucket: TimeBucket<'a>,
    pub anchor: Option<Symbol>,
}

/// What a bucket's time is put down to.
pub struct Placement<'a> {
    pub key: CauseKey<'a>,
    pub is_anchor_unusual: bool,
    /// The few functions of the path that the user is shown, the innermost first.
    pub shown: Vec<Symbol>,
    /// The function of the C library or the kernel that the innermost shown function called.
    pub system_callee: Option<Symbol>,
}

/// The buckets that make one cause. The largest of them describes the cause.
pub struct BucketGroup<'a> {
    pub total: Charge,
    pub largest: TimeBucket<'a>,
    largest_ns: f64,
    pub placement: Placement<'a>,
    pub holdups: Vec<Holdup>,
}

/// Chooses each bucket's [`Placement`].
pub struct Placer<'a> {
    pub catalog: &'a Catalog,
    pub paths: &'a PathTable,
    pub baseline: &'a BaselineProfile,
}

impl<'a> Placer<'a> {
    /// The breakdown's buckets, grouped by kind and anchor, in no order.
    pub fn groups(
        &self,
        breakdown: &Breakdown<'a>,
        is_unusual: impl Fn(&PathLevel) -> bool,
    ) -> impl Iterator<Item = BucketGroup<'a>> {
        let mut groups: FxHashMap<CauseKey, BucketGroup> = FxHashMap::default();
        for (&bucket, &amount) in &breakdown.buckets {
            let placement = match breakdown.final_path {
                Some(final_path) => self.place_of_holder(bucket, final_path),
                None => self.place(bucket, &is_unusual),
            };
            let holdups = breakdown
                .holdups
                .get(&bucket)
                .into_iter()
                .flatten()
                .copied();
            match groups.entry(placement.key) {
                Entry::Vacant(entry) => {
                    entry.insert(BucketGroup {
                        total: amount,
                        largest: bucket,
                        largest_ns: amount.ns,
                        placement,
                        holdups: holdups.collect(),
                    });
                }
                Entry::Occupied(entry) => {
                    let group = entry.into_mut();
                    group.total += amount;
                    group.holdups.extend(holdups);
                    if amount.ns > group.largest_ns {
                        group.largest = bucket;
                        group.largest_ns = amount.ns;
                        group.placement = placement;
                    }
                }
            }
        }
        groups.into_values()
    }

    /// Chooses the bucket's anchor, and the functions to show.
    pub fn place(
        &self,
        bucket: TimeBucket<'a>,
        is_unusual: impl Fn(&PathLevel) -> bool,
    ) -> Placement<'a> {
        let location = bucket.location();
        let whole_path = Vec::from_iter(self.paths.nodes(location.path));
        let is_wait = matches!(bucket, TimeBucket::Blocked { .. });
        let (system_nodes, nodes) = whole_path.split_at(self.system_depth(&whole_path, is_wait));

        // These are indices into `nodes`, which has the innermost first.
        let is_own = |node: &PathLevel| self.ownership(node) == Ownership::Own;
        let unusual = (nodes
            .iter()
            .rposition(|node| is_own(node) && is_unusual(node)))
        .or_else(|| nodes.iter().rposition(&is_unusual));
        let traced = if location.is_in_instance {
            nodes.iter().position(|node| !node.is_sampled)
        } else {
            None
        };
        let anchor = unusual.or(traced);
        let mut shown_indices = vec![0];
        shown_indices.extend(unusual);
        // Where common code ran for an unusual reason, the function that called it says which.
        shown_indices.extend(
            nodes
                .iter()
                .position(|node| is_own(node) && is_unusual(node)),
        );
        shown_indices.extend(traced);
        // With nothing to say which frame matters, the caller is shown too.
        if anchor.is_none() && !self.baseline.has_enough_samples() {
            shown_indices.push(1);
        }
        if is_wait {
            shown_indices.extend(0..self.identifying_depth(nodes));
            let is_hidden = |node: &PathLevel| self.is_kernel_or_standard(node);
            shown_indices.retain(|&index| index == 0 || !nodes.get(index).is_some_and(is_hidden));
        }

        Placement {
            key: CauseKey {
                bucket: bucket.generalized(),
                anchor: nodes.get(anchor.unwrap_or(0)).map(|node| node.symbol),
            },
            is_anchor_unusual: unusual.is_some(),
            shown: self.functions_at(nodes, shown_indices),
            system_callee: system_nodes
                .iter()
                .map(|node| node.symbol)
                .rfind(|&symbol| !self.catalog.entry(symbol).is_inlined_library)
                .filter(|&symbol| symbol != Symbol::UNKNOWN),
        }
    }

    /// As [`Self::place`], for a thread that held another up, and that let go with `final_path` open.
    fn place_of_holder(&self, bucket: TimeBucket<'a>, final_path: Path) -> Placement<'a> {
        let whole_path = Vec::from_iter(self.paths.nodes(bucket.location().path));
        let (system_nodes, nodes) = whole_path.split_at(self.system_depth(&whole_path, true));
        let is_own = |node: &PathLevel| !self.is_kernel_or_standard(node);
        let own = Vec::from_iter(nodes.iter().copied().filter(is_own));
        let nodes = if own.is_empty() {
            &nodes[..nodes.len().min(1)]
        } else {
            &own
        };
        let still_open = Vec::from_iter(self.paths.nodes(final_path).filter(is_own));
        let pairs = nodes.iter().rev().zip(still_open.iter().rev());
        let shared = pairs
            .take_while(|(node, open)| node.symbol == open.symbol)
            .count();

        // These are indices into `nodes`, which has the innermost first.
        let mut indices = vec![0];
        let mut anchor = 0;
        if nodes.iter().any(|node| !node.is_sampled) {
            anchor = (nodes.len() - shared).saturating_sub(1);
            // The innermost traced call says more than the inlined function that a sample is in.
            indices.extend(nodes.iter().position(|node| !node.is_sampled));
            indices.extend([anchor, anchor + 1]);
            let says_more =
                |node: PathLevel| !node.is_sampled && self.catalog.entry(node.symbol).has_name();
            // The anchor may only start the work, as a task's closure does, so its traced callee is shown too.
            indices.extend(
                anchor
                    .checked_sub(1)
                    .filter(|&callee| says_more(nodes[callee])),
            );
        } else if matches!(bucket, TimeBucket::Code(_)) {
            indices.extend(0..HOLDER_DEPTH);
        }
        if matches!(bucket, TimeBucket::Blocked { .. }) {
            indices.extend(0..self.identifying_depth(nodes));
        }
        Placement {
            key: CauseKey {
                bucket: bucket.generalized(),
                anchor: nodes.get(anchor).map(|node| node.symbol),
            },
            is_anchor_unusual: false,
            shown: self.functions_at(nodes, indices),
            system_callee: system_nodes
                .last()
                .map(|node| node.symbol)
                .filter(|&symbol| symbol != Symbol::UNKNOWN && self.is_system(symbol)),
        }
    }

    /// The functions at `indices` of `nodes`, the innermost first. An index past the end is ignored.
    fn functions_at(&self, nodes: &[PathLevel], mut indices: Vec<usize>) -> Vec<Symbol> {
        indices.sort_unstable();
        let symbol_at = |index: usize| nodes.get(index).map(|node| node.symbol);
        let mut functions = Vec::from_iter(indices.into_iter().filter_map(symbol_at));
        // By name, because a span is often named after its function.
        functions.dedup_by_key(|symbol| self.catalog.name(*symbol));
        functions
    }

    /// Whether the function is in the kernel or the C library, or has no name.
    pub fn is_system(&self, symbol: Symbol) -> bool {
        let entry = self.catalog.entry(symbol);
        entry.kernel || entry.is_in_c_library() || symbol == Symbol::UNKNOWN
    }

    fn ownership(&self, node: &PathLevel) -> Ownership {
        self.catalog.entry(node.symbol).ownership()
    }

    fn is_kernel_or_standard(&self, node: &PathLevel) -> bool {
        let entry = self.catalog.entry(node.symbol);
        entry.is_kernel_or_standard()
    }

    /// How many of the innermost levels of `path` are the kernel's or a standard library's. A traced call
    /// of such a library counts only with `skips_traced`.
    fn system_depth(&self, path: &[PathLevel], skips_traced: bool) -> usize {
        let is_skipped = |node: &PathLevel| {
            (skips_traced || node.is_sampled) && self.is_kernel_or_standard(node)
        };
        let in_system = || {
            path.iter()
                .position(|node| !(node.is_sampled && self.is_system(node.symbol)))
        };
        let own = path.iter().position(|node| !is_skipped(node));
        own.or_else(|| in_system().filter(|_| !skips_traced))
            .unwrap_or(0)
    }

    fn identifying_depth(&self, nodes: &[PathLevel]) -> usize {
        wording::identifying_depth(nodes.iter().map(|node| self.catalog.name(node.symbol)))
    }
}
