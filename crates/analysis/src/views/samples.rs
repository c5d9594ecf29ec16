//! `--view samples`: the samples in and under each function. With a name in the filter, also the
//! callers, callees and lines of the functions that match.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::samples_by_key::SamplesByKey;
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::trust::Trust;
use crate::passes::samples::profile::{Amount, SampleProfile};
use crate::passes::shared::SharedPasses;

pub use super::samples_by_key::Part;
pub use crate::dataset::catalog::IN_KERNEL;

/// One function.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    /// How many samples landed in the function itself.
    #[serde(rename = "self")]
    pub own: u64,
    /// How many samples have the function anywhere on their stack.
    pub total: u64,
    /// `own` and `total` as shares of all samples. A sample counts for the events that it stands for.
    pub self_share: f64,
    pub total_share: f64,
    pub module: Option<String>,
    pub source: Option<String>,
    pub kernel: bool,
    /// Whether the samples are an estimate for time in which none could be taken.
    pub estimated: bool,
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

/// One function's total, split in three ways.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Detail {
    pub callers: Vec<Part>,
    pub callees: Vec<Part>,
    /// The function's lines, each with all that ran under it.
    pub lines: Vec<Part>,
}

/// The whole view.
pub struct Samples {
    /// The most self samples first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

pub fn samples(dataset: &Dataset) -> Samples {
    let passes = SharedPasses::new(dataset);
    Samples {
        rows: rows(&passes),
        trust: passes.samples().trust(),
    }
}

pub(crate) fn rows(passes: &SharedPasses) -> Vec<Row> {
    let dataset = passes.dataset;
    let profile = passes.samples();
    let row = |own: Amount, total: Amount| Row {
        own: own.samples,
        total: total.samples,
        self_share: profile.share(own),
        total_share: profile.share(total),
        ..Row::default()
    };
    let has_name = dataset.filter.name.is_some();
    let mut details = if has_name {
        details(profile)
    } else {
        FxHashMap::default()
    };

    let mut rows = Vec::new();
    for (&symbol, samples) in passes.function_samples() {
        if dataset.is_named(symbol) {
            let entry = dataset.catalog.entry(symbol).clone();
            rows.push(Row {
                name: entry.name,
                module: entry.module,
                source: entry.source,
                kernel: entry.kernel,
                detail: details.remove(&symbol),
                ..row(samples.own, samples.total)
            });
        }
    }
    let unsampled = profile.unsampled();
    if unsampled.samples > 0 && !has_name {
        rows.push(Row {
            name: IN_KERNEL.into(),
            kernel: true,
            estimated: true,
            ..row(unsampled, unsampled)
        });
    }
    rows.sort_by(|a, b| {
        b.self_share
            .total_cmp(&a.self_share)
            .then(b.total.cmp(&a.total))
            .then_with(|| a.name.cmp(&b.name))
    });
    rows
}

/// The detail of each function that the filter's name matches.
///
/// A recursive function counts once a stack: with its outermost call's caller, and with its
/// innermost call's callee and line.
fn details(profile: &SampleProfile) -> FxHashMap<Symbol, Detail> {
    #[derive(Default)]
    struct Sums<'a> {
        callers: SamplesByKey<Symbol>,
        callees: SamplesByKey<Symbol>,
        lines: SamplesByKey<&'a str>,
    }

    let dataset = profile.dataset;
    let mut by_function: FxHashMap<Symbol, Sums> = FxHashMap::default();
    let mut seen = FxHashSet::default();
    for sampled in &profile.stacks {
        let frames = sampled.recording.stacks.frames(sampled.stack);
        let functions: Vec<_> = frames.flat_map(|frame| &frame.functions).collect();
        seen.clear();
        for (depth, function) in functions.iter().enumerate() {
            if !dataset.is_named(function.symbol) || !seen.insert(function.symbol) {
                continue;
            }
            let sums = by_function.entry(function.symbol).or_default();
            let outermost = functions
                .iter()
                .rposition(|other| other.symbol == function.symbol);
            if let Some(caller) = functions.get(outermost.unwrap_or(depth) + 1) {
                sums.callers.add(caller.symbol, sampled.amount);
            }
            if let Some(callee) = functions[..depth].last() {
                sums.callees.add(callee.symbol, sampled.amount);
            }
            if let Some(line) = &function.line {
                sums.lines.add(line, sampled.amount);
            }
        }
    }
    let name = |symbol: &Symbol| dataset.catalog.name(*symbol).to_owned();
    let detail = |sums: Sums| Detail {
        callers: sums.callers.parts(profile, name),
        callees: sums.callees.parts(profile, name),
        lines: sums.lines.parts(profile, |line| line.to_string()),
    };
    by_function
        .into_iter()
        .map(|(symbol, sums)| (symbol, detail(sums)))
        .collect()
}
