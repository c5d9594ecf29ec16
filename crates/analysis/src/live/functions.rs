//! The hottest functions of one interval, as the summary counts them, each with its callers.

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::dataset::catalog::Symbol;
use crate::passes::shared::SharedPasses;
use crate::summary::busy;
use crate::views::samples_by_key::{Part, SamplesByKey};

const MOST_FUNCTIONS: usize = 100;
const MOST_PATHS: usize = 16;
/// A path of callers has at most this many functions.
const PATH_LENGTH: usize = 6;

/// One of the program's own functions.
#[derive(Clone, Debug, Serialize)]
pub struct Function {
    #[serde(flatten)]
    pub row: busy::Row,
    /// The commonest paths to it, as `caller < its caller`.
    #[serde(skip)]
    pub callers: Vec<Part>,
}

/// The largest share first.
pub fn functions(passes: &SharedPasses) -> Vec<Function> {
    let mut paths: FxHashMap<Symbol, SamplesByKey<Vec<Symbol>>> = FxHashMap::default();
    let rows = busy::rows_visiting(passes, |owner, sampled| {
        let symbols = sampled.recording.stacks.symbols(sampled.stack);
        let callers = symbols.skip_while(|&symbol| symbol != owner).skip(1);
        let path = Vec::from_iter(callers.take(PATH_LENGTH));
        if !path.is_empty() {
            paths.entry(owner).or_default().add(path, sampled.amount);
        }
    });
    let catalog = &passes.dataset.catalog;
    let path_text = |path: &Vec<Symbol>| {
        Vec::from_iter(path.iter().map(|&symbol| catalog.name(symbol))).join(" < ")
    };
    let mut functions = Vec::new();
    for row in rows.into_iter().take(MOST_FUNCTIONS) {
        let of_row = paths.remove(&row.symbol).unwrap_or_default();
        let mut callers = of_row.parts(passes.samples(), path_text);
        callers.truncate(MOST_PATHS);
        functions.push(Function { row, callers });
    }
    functions
}
