//! Samples by function, with the callers, callees and lines of the named ones.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::passes::sample_profile::{Amount, SampleProfile};
use crate::{Dataset, Symbol, Trust};

/// Stands for the CPU time that this user may not sample.
pub const IN_KERNEL: &str = "[in kernel]";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub name: String,
    /// Numbers of samples.
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
    /// Shares of the event, by the samples' weights.
    pub self_share: f64,
    pub total_share: f64,
    pub module: Option<String>,
    pub source: Option<String>,
    pub kernel: bool,
    /// Whether these samples were due and did not come.
    pub estimated: bool,
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Detail {
    pub callers: Vec<Part>,
    pub callees: Vec<Part>,
    /// The function's lines, each with all that ran under it.
    pub lines: Vec<Part>,
}

/// A part of some samples.
#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub name: String,
    pub samples: u64,
    /// Of all samples.
    pub share: f64,
}

pub struct Samples {
    /// The most self samples first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

/// Amounts by key.
pub(crate) struct Parts<K>(FxHashMap<K, Amount>);

impl<K> Default for Parts<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash> Parts<K> {
    pub fn add(&mut self, key: K, amount: Amount) {
        *self.0.entry(key).or_default() += amount;
    }

    /// The largest first.
    pub fn sorted(&self, survey: &SampleProfile, name: impl Fn(&K) -> String) -> Vec<Part> {
        let part = |(key, amount): (&K, &Amount)| Part {
            name: name(key),
            samples: amount.samples,
            share: survey.share(*amount),
        };
        let mut parts: Vec<_> = self.0.iter().map(part).collect();
        parts.sort_by(|a, b| {
            b.share
                .total_cmp(&a.share)
                .then_with(|| a.name.cmp(&b.name))
        });
        parts
    }
}

#[derive(Default)]
pub(crate) struct Tally<'a> {
    own: Amount,
    pub total: Amount,
    /// The number of the last stack that it was counted in, so that recursion counts once.
    stack: usize,
    callers: Parts<Symbol>,
    callees: Parts<Symbol>,
    lines: Parts<&'a str>,
}

pub(crate) fn tallies<'a>(survey: &SampleProfile<'a>) -> FxHashMap<Symbol, Tally<'a>> {
    let dataset = survey.dataset;
    let mut tallies: FxHashMap<Symbol, Tally> = FxHashMap::default();
    for (number, (recording, stack, amount)) in (1..).zip(survey.stacks()) {
        let functions: Vec<_> = recording
            .stacks
            .frames(stack)
            .flat_map(|frame| &frame.functions)
            .collect();
        tallies.entry(functions[0].0).or_default().own += amount;
        for (depth, &(symbol, line)) in functions.iter().enumerate() {
            let tally = tallies.entry(*symbol).or_default();
            if std::mem::replace(&mut tally.stack, number) == number {
                continue;
            }
            tally.total += amount;
            if dataset.filter.name.is_some() && dataset.is_named(*symbol) {
                let outermost = functions
                    .iter()
                    .rposition(|it| it.0 == *symbol)
                    .unwrap_or(depth);
                functions
                    .get(outermost + 1)
                    .into_iter()
                    .for_each(|caller| tally.callers.add(caller.0, amount));
                functions[..depth]
                    .last()
                    .into_iter()
                    .for_each(|callee| tally.callees.add(callee.0, amount));
                line.iter().for_each(|line| tally.lines.add(line, amount));
            }
        }
    }
    tallies
}

pub(crate) fn rows(survey: &SampleProfile) -> Vec<Row> {
    let dataset = survey.dataset;
    let row = |own: Amount, total: Amount| Row {
        own: own.samples,
        total: total.samples,
        self_share: survey.share(own),
        total_share: survey.share(total),
        ..Row::default()
    };
    let name = |symbol: &Symbol| dataset.catalog.name(*symbol).to_owned();
    let mut rows = Vec::new();
    for (symbol, tally) in tallies(survey)
        .into_iter()
        .filter(|it| dataset.is_named(it.0))
    {
        let entry = dataset.catalog.entry(symbol).clone();
        let detail = dataset.filter.name.as_ref().map(|_| Detail {
            callers: tally.callers.sorted(survey, name),
            callees: tally.callees.sorted(survey, name),
            lines: tally.lines.sorted(survey, |line| line.to_string()),
        });
        rows.push(Row {
            name: entry.name,
            module: entry.module,
            source: entry.source,
            kernel: entry.kernel,
            detail,
            ..row(tally.own, tally.total)
        });
    }
    let unsampled = survey.unsampled();
    if unsampled.samples > 0 && dataset.filter.name.is_none() {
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

pub fn samples(dataset: &Dataset) -> Samples {
    let survey = SampleProfile::new(dataset);
    Samples {
        rows: rows(&survey),
        trust: survey.trust(),
    }
}
