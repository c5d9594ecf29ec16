//! The pass that groups the calls of chosen functions by the set of functions that ran under each call.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pass::{Call, CallPass};
use crate::dataset::catalog::Symbol;
use crate::stats::timing::Durations;

/// How many distinct sets of callees are kept for one function.
const MOST_SETS: usize = 256;

/// The durations of one function's whole calls, in groups.
#[derive(Default)]
pub struct GroupedCalls {
    pub all: Durations,
    /// The calls' durations, keyed by the sorted set of functions that ran under the call.
    pub by_callees: FxHashMap<Vec<Symbol>, Durations>,
    /// Calls during which some functions were muted, so that their callees are not known.
    pub unknown: Durations,
    /// Calls whose sets came after the first `MOST_SETS`.
    pub other: Durations,
}

impl GroupedCalls {
    #[inline]
    fn group(&mut self, callees: &[Symbol]) -> &mut Durations {
        if self.by_callees.len() < MOST_SETS && !self.by_callees.contains_key(callees) {
            self.by_callees.insert(callees.into(), Durations::default());
        }
        self.by_callees.get_mut(callees).unwrap_or(&mut self.other)
    }
}

/// What is kept for an open call.
#[derive(Clone, Copy)]
pub struct Frame {
    /// How many calls of chosen functions are open, this call included.
    chosen_depth: usize,
    is_chosen: bool,
}

/// The grouped calls of each chosen function.
pub struct CalleeSets<'a> {
    pub by_function: FxHashMap<Symbol, GroupedCalls>,
    /// Whether each symbol is chosen.
    chosen: &'a [bool],
    /// Whether each symbol is left out of the sets. Symbols past its end are not.
    ignored: &'a [bool],
    /// For each open call of a chosen function, what has run under it. Sets past those are spare.
    callees: Vec<FxHashSet<Symbol>>,
    /// Scratch space for one sorted set.
    sorted: Vec<Symbol>,
}

impl<'a> CalleeSets<'a> {
    pub fn new(chosen: &'a [bool]) -> Self {
        Self {
            by_function: FxHashMap::default(),
            chosen,
            ignored: &[],
            callees: Vec::new(),
            sorted: Vec::new(),
        }
    }

    /// Leaves the `ignored` symbols out of every set.
    pub fn ignoring(self, ignored: &'a [bool]) -> Self {
        Self { ignored, ..self }
    }
}

impl CallPass for CalleeSets<'_> {
    type Frame = Frame;
    /// What ran under the call, if it is of a chosen function.
    type Suspended = FxHashSet<Symbol>;

    fn enter(&mut self, symbol: Symbol, parent: Option<&Frame>) -> Frame {
        let around = parent.map_or(0, |parent| parent.chosen_depth);
        if around > 0 && self.ignored.get(symbol.index()) != Some(&true) {
            self.callees[around - 1].insert(symbol);
        }
        let is_chosen = self.chosen[symbol.index()];
        if is_chosen {
            match self.callees.get_mut(around) {
                Some(spare) => spare.clear(),
                None => self.callees.push(FxHashSet::default()),
            }
        }
        Frame {
            chosen_depth: around + usize::from(is_chosen),
            is_chosen,
        }
    }

    fn leave(&mut self, call: &Call, frame: Frame, _: Option<&mut Frame>) {
        if !frame.is_chosen {
            return;
        }
        let own = frame.chosen_depth - 1;
        self.sorted.clear();
        self.sorted.extend(&self.callees[own]);
        self.sorted.sort_unstable();
        if own > 0 {
            self.callees[own - 1].extend(&self.sorted);
        }
        if call.is_whole() {
            let groups = self.by_function.entry(call.symbol).or_default();
            groups.all.add(call.ns, call.raw_ns);
            let group = if call.fully_visible {
                groups.group(&self.sorted)
            } else {
                &mut groups.unknown
            };
            group.add(call.ns, call.raw_ns);
        }
    }

    fn suspend(&mut self, frame: Frame) -> FxHashSet<Symbol> {
        if frame.is_chosen {
            std::mem::take(&mut self.callees[frame.chosen_depth - 1])
        } else {
            FxHashSet::default()
        }
    }

    fn resume(&mut self, frame: &mut Frame, later: FxHashSet<Symbol>) {
        if frame.is_chosen {
            self.callees[frame.chosen_depth - 1].extend(later);
        }
    }

    fn merge(&mut self, later: Self) {
        for (symbol, later) in later.by_function {
            let groups = self.by_function.entry(symbol).or_default();
            groups.all.merge(&later.all);
            groups.unknown.merge(&later.unknown);
            groups.other.merge(&later.other);
            for (callees, durations) in &later.by_callees {
                groups.group(callees).merge(durations);
            }
        }
    }
}
