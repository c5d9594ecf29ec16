//! Names the code in which one rank spent more time than the others.

use rustc_hash::FxHashMap;
use taillight_recording::StackId;

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// A function accounts for the excess if it has this share of the largest.
const ACCOUNTING_SHARE: f64 = 0.7;
const SHOWN_FUNCTIONS: usize = 2;

#[derive(Default)]
struct FunctionExcess {
    amount: f64,
    /// The most callers that it has had.
    depth: usize,
}

/// The excess of each function with its callees. An inlined function counts as part of its caller.
#[derive(Default)]
pub(super) struct Excess(FxHashMap<Symbol, FunctionExcess>);

impl Excess {
    /// `amount` is negative for the other ranks' time.
    pub fn add(&mut self, recording: &Recording, stack: StackId, amount: f64) {
        let frames = recording.stacks.frames(stack);
        let mut functions = Vec::from_iter(frames.filter_map(|frame| frame.symbols().last()));
        functions.reverse();
        for (depth, &symbol) in functions.iter().enumerate() {
            if !functions[..depth].contains(&symbol) {
                let excess = self.0.entry(symbol).or_default();
                excess.amount += amount;
                excess.depth = excess.depth.max(depth);
            }
        }
    }

    /// The innermost of the program's own functions that account for it, as `callee < caller`.
    pub fn place(&self, dataset: &Dataset) -> Option<String> {
        let is_own = |symbol: Symbol| !dataset.catalog.entry(symbol).is_kernel_or_standard();
        let mut own = Vec::from_iter(
            self.0
                .iter()
                .filter(|(symbol, excess)| is_own(**symbol) && excess.amount > 0.0),
        );
        let largest = own
            .iter()
            .map(|(_, excess)| excess.amount)
            .reduce(f64::max)?;
        own.retain(|(_, excess)| excess.amount >= ACCOUNTING_SHARE * largest);
        own.sort_by_key(|(symbol, excess)| (std::cmp::Reverse(excess.depth), **symbol));
        let mut names = Vec::from_iter(
            own.iter()
                .take(SHOWN_FUNCTIONS)
                .map(|(symbol, _)| dataset.catalog.name(**symbol)),
        );
        names.pop_if(|name| own.len() > 1 && matches!(*name, "main" | "MAIN__"));
        Some(names.join(" < "))
    }
}
