//! Sums a profile's stacks by function.

use rustc_hash::FxHashMap;

use super::profile::{Amount, SampleProfile};
use crate::dataset::catalog::Symbol;

/// The samples of one function.
#[derive(Clone, Copy, Default)]
pub struct FunctionSamples {
    /// Those that landed in the function itself.
    pub own: Amount,
    /// Those that have the function anywhere on their stack. Recursion counts once.
    pub total: Amount,
    /// The number of the last stack that was added to `total`, from 1.
    last_stack: usize,
}

/// The samples of each function that is on any stack.
pub fn by_function(profile: &SampleProfile) -> FxHashMap<Symbol, FunctionSamples> {
    let mut functions: FxHashMap<Symbol, FunctionSamples> = FxHashMap::default();
    for (number, sampled) in (1..).zip(&profile.stacks) {
        for (depth, symbol) in sampled.recording.stacks.symbols(sampled.stack).enumerate() {
            let function = functions.entry(symbol).or_default();
            if depth == 0 {
                function.own += sampled.amount;
            }
            if function.last_stack != number {
                function.last_stack = number;
                function.total += sampled.amount;
            }
        }
    }
    functions
}
