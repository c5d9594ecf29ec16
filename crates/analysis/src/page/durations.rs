//! The durations of each function, span and request, in the rows of `--view histogram`.
//!
//! Grouping calls by their callees takes time and memory for each function. So only the functions with
//! the most time are grouped, and a function that calls nothing needs no grouping.

use std::cmp::Reverse;

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::passes::calls::callee_sets::{CalleeSets, GroupedCalls};
use crate::passes::calls::stats::{CallStats, FunctionStats};
use crate::passes::calls::tree::CallTree;
use crate::passes::requests::stats::RequestStats;
use crate::passes::shared::SharedPasses;
use crate::stats::distribution::Bucket;
use crate::views::{calls, histogram};

const MAX_HISTOGRAMS: usize = 5000;
const MAX_GROUPED: usize = 300;
/// A function with fewer calls comes after the others.
const WELL_FILLED_COUNT: u64 = 100;
/// This many histograms also have narrow buckets.
const MAX_FINE: usize = 300;
/// See [`Distribution::coarse_buckets`](crate::Distribution::coarse_buckets).
const FINE_COARSENESS: u32 = 2;

/// The durations of one function, span or request.
pub struct NamedHistogram {
    /// All its calls, and then each group of them.
    pub rows: Vec<histogram::Row>,
    /// Whether `--view histogram` has groups that `rows` lacks.
    pub lacks_groups: bool,
    /// Narrower buckets of all its calls, for percentiles. It may be empty.
    pub fine_buckets: Vec<Bucket>,
}

/// The histograms of the page.
pub struct Histograms {
    /// The name that `why` explains comes first, then requests, and then functions by their total time.
    pub kept: Vec<NamedHistogram>,
    /// How many more names have durations.
    pub left_out: usize,
    /// Whether the groups leave out functions whose patches were removed.
    pub omits_removed: bool,
}

/// Which functions' calls are to be grouped.
pub(super) struct DurationPlan<'a> {
    dataset: &'a Dataset,
    stats: &'a CallStats,
    explained: Option<&'a str>,
    /// The functions and spans that have durations, in the order of [`Histograms::kept`].
    functions: Vec<Symbol>,
    /// These three have an element for each symbol.
    has_callees: Vec<bool>,
    is_grouped: Vec<bool>,
    is_removed: Vec<bool>,
}

/// Whether each of `symbols` symbols may have called anything.
fn callers(tree: &CallTree, symbols: usize) -> Vec<bool> {
    let mut has_callees = vec![tree.has_folded; symbols];
    for node in tree.nodes.iter().filter(|node| node.depth > 1) {
        has_callees[tree.nodes[node.parent as usize].symbol.index()] = true;
    }
    has_callees
}

impl<'a> DurationPlan<'a> {
    pub fn new<'d: 'a>(
        passes: &'a SharedPasses<'d>,
        rows: &[calls::Row],
        tree: &CallTree,
        explained: Option<&'a str>,
    ) -> Self {
        let dataset = passes.dataset;
        let mut timed = Vec::from_iter(rows.iter().filter(|row| row.timing.raw().is_some()));
        timed.sort_by_key(|row| {
            let is_explained = Some(row.name.as_str()) == explained;
            (!is_explained, row.timed() < WELL_FILLED_COUNT)
        });
        let mut plan = Self {
            dataset,
            stats: &passes.calls().stats,
            explained,
            functions: timed.iter().map(|row| row.symbol).collect(),
            has_callees: callers(tree, dataset.catalog.len()),
            is_grouped: vec![false; dataset.catalog.len()],
            is_removed: histogram::removed_functions(dataset, passes.call_reader()),
        };
        let functions = plan.functions.iter().copied();
        let with_groups = functions.filter(|&symbol| !plan.has_one_group(symbol));
        for symbol in Vec::from_iter(with_groups.take(MAX_GROUPED)) {
            plan.is_grouped[symbol.index()] = true;
        }
        plan
    }

    fn stats_of(&self, function: Symbol) -> &FunctionStats {
        (self.stats.get(function)).expect("a function with durations has statistics")
    }

    /// Whether every call of the function is known to have called nothing.
    fn has_one_group(&self, function: Symbol) -> bool {
        let stats = self.stats_of(function);
        !self.has_callees[function.index()] && stats.fully_visible_calls == stats.durations.count()
    }

    /// The pass whose result [`Self::finish`] takes.
    pub fn callee_sets(&self) -> CalleeSets<'_> {
        CalleeSets::new(&self.is_grouped).ignoring(&self.is_removed)
    }

    /// The calls of a function that the pass did not group.
    fn calls_from_stats(&self, function: Symbol) -> GroupedCalls {
        let mut calls = GroupedCalls {
            all: self.stats_of(function).durations.clone(),
            ..GroupedCalls::default()
        };
        if self.has_one_group(function) {
            calls.by_callees.insert(Vec::new(), calls.all.clone());
        }
        calls
    }

    pub fn finish(&self, sets: CalleeSets, requests: RequestStats) -> Histograms {
        let ungrouped = histogram::ungrouped(self.dataset, requests);
        let mut symbols = Vec::from_iter(ungrouped.keys().copied());
        symbols.retain(|symbol| ungrouped[symbol].all.count() > 0);
        symbols.sort_by_key(|symbol| (Reverse(ungrouped[symbol].all.count()), *symbol));
        let functions = self.functions.iter();
        symbols.extend(functions.filter(|symbol| !ungrouped.contains_key(symbol)));
        symbols.sort_by_key(|&symbol| Some(self.dataset.catalog.name(symbol)) != self.explained);

        let mut by_name = sets.by_function;
        by_name.extend(ungrouped);
        let mut kept = Vec::new();
        for &symbol in symbols.iter().take(MAX_HISTOGRAMS) {
            let known = by_name.remove(&symbol);
            let lacks_groups = known.is_none() && !self.has_one_group(symbol);
            let calls = known.unwrap_or_else(|| self.calls_from_stats(symbol));
            let mut fine_buckets = Vec::new();
            if kept.len() < MAX_FINE {
                fine_buckets = calls.all.corrected.coarse_buckets(FINE_COARSENESS);
            }
            kept.push(NamedHistogram {
                rows: histogram::rows(self.dataset, symbol, &calls),
                lacks_groups,
                fine_buckets,
            });
        }
        Histograms {
            left_out: symbols.len() - kept.len(),
            kept,
            omits_removed: self.is_removed.contains(&true),
        }
    }
}
