//! Finds the figures that a gate applies to, and says why one cannot be judged. Only this file
//! compares a gate's name with the names of figures.
//!
//! A *side* is the set of runs of one build or command. A *figure* is a number that each run gives.

use std::collections::BTreeSet;

use super::{Condition, Direction, Gate};
use crate::compare::figure::{Category, FigureKey, Metric, RUN_NAME};
use crate::compare::pair::SidePair;
use crate::compare::side::Side;
use crate::dataset::patterns::{Patterns, near};

/// How many names a message lists.
const MAX_NAMES_LISTED: usize = 6;

/// The names that some gates apply to.
#[derive(Default)]
pub struct GatedNames {
    patterns: Patterns,
}

impl GatedNames {
    pub fn new<'a>(gates: impl IntoIterator<Item = &'a Gate>) -> Self {
        let globs = gates.into_iter().filter_map(|gate| match &gate.name {
            Some(glob) => Some(glob.as_str()),
            None if is_on_whole_run(gate) => None,
            None => Some("*"),
        });
        Self {
            patterns: Patterns::new(globs),
        }
    }

    /// Of the gates that name a label, as in `get[/users]`.
    pub fn with_labels(gates: &[Gate]) -> Self {
        Self::new(gates.iter().filter(|gate| names_label(gate)))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.patterns.matches(name)
    }
}

fn names_label(gate: &Gate) -> bool {
    gate.name.as_ref().is_some_and(|name| name.ends_with(']'))
}

/// `run` names the whole run where a run has the metric, even if a function has that name too.
fn is_on_whole_run(gate: &Gate) -> bool {
    match gate.condition {
        Condition::Changed { metric, .. } => {
            metric.is_of_whole_run() && gate.name.as_deref().is_none_or(|name| name == RUN_NAME)
        }
        Condition::Slower { .. } => gate.name.is_none(),
    }
}

/// The figures of either side that `gate` applies to.
pub fn figures(gate: &Gate, pair: &SidePair) -> Vec<FigureKey> {
    let named = named_figures(gate, pair);
    let mut keys = Vec::new();
    match gate.condition {
        Condition::Changed { metric, .. } => {
            keys.extend(named.into_iter().filter(|key| key.metric == metric));
            let is_request = |key: &FigureKey| key.category == Category::Request;
            if gate.name.is_none() && keys.iter().any(is_request) {
                keys.retain(is_request);
            }
        }
        Condition::Slower { .. } => {
            let named = Vec::from_iter(named);
            for of_one_name in named.chunk_by(|a, b| a.category == b.category && a.name == b.name) {
                keys.extend(main_figures(of_one_name, pair).into_iter().cloned());
            }
        }
    }
    keys
}

/// Every figure of the names that the gate matches, with those that a muted function would have had.
fn named_figures(gate: &Gate, pair: &SidePair) -> BTreeSet<FigureKey> {
    let keys = pair
        .sides()
        .into_iter()
        .flat_map(|side| side.figures.keys());
    if is_on_whole_run(gate) {
        let of_run = keys.filter(|key| key.category == Category::Run);
        return of_run.cloned().collect();
    }
    let names = GatedNames::new([gate]);
    let may_match_run = gate.name.is_some() && matches!(gate.condition, Condition::Changed { .. });
    let mut named: BTreeSet<_> = keys
        .filter(|key| names.contains(&key.name))
        .filter(|key| may_match_run || key.category != Category::Run)
        .cloned()
        .collect();
    let muted = pair.sides().into_iter().flat_map(Side::muted_names);
    for name in muted.filter(|name| names.contains(name)) {
        let traced = Metric::ALL.into_iter().filter(|metric| metric.is_traced());
        named.extend(traced.map(|metric| FigureKey::new(Category::Function, name, metric)));
    }
    named
}

/// Of one name's figures, those that say whether it is slower.
fn main_figures<'a>(keys: &'a [FigureKey], pair: &SidePair) -> Vec<&'a FigureKey> {
    let with_metrics = |metrics: &[Metric]| -> Vec<&'a FigureKey> {
        let key_of = |metric: &Metric| keys.iter().find(|key| key.metric == *metric);
        metrics.iter().filter_map(key_of).collect()
    };
    let best_first = match keys[0].category {
        Category::Request => {
            return with_metrics(&[Metric::P50Ns, Metric::P99Ns, Metric::RatePerS]);
        }
        Category::Run => with_metrics(&[Metric::WallNs, Metric::CpuNs, Metric::Samples]),
        Category::Function => {
            with_metrics(&[Metric::MeanNs, Metric::TotalCpuNs, Metric::TotalSamples])
        }
        Category::Syscall | Category::Wait | Category::Counter => Vec::new(),
    };
    let can_be_judged = |key: &&&FigureKey| obstacle(key, Direction::Rise, pair).is_none();
    let best = best_first.iter().find(can_be_judged).or(best_first.first());
    best.into_iter().copied().collect()
}

/// Why the figure's change in `direction` cannot be judged, however many runs there are.
pub fn obstacle(key: &FigureKey, direction: Direction, pair: &SidePair) -> Option<String> {
    let name = &key.name;
    let metric = key.metric.name();
    for side in pair.sides() {
        let label = &side.label;
        if key.category == Category::Function && key.metric.is_traced() && side.is_muted(name) {
            return Some(format!(
                "{name} was muted in {label}, so most of its calls were not timed. Record it with --keep, or gate its total_cpu"
            ));
        }
        if side.figures.get(key).is_some_and(|it| it.is_lower_bound) {
            return Some(format!(
                "{name} was patched late in {label}, so its {metric} is only a lower bound. Record it with --keep"
            ));
        }
    }
    // A function that is absent took no time, or has another name. Taking it for 0 is safe only on
    // the side where that can fail the gate, and never pass it.
    let may_count_as_zero = [direction == Direction::Rise, direction == Direction::Fall];
    for (side, may_count_as_zero) in pair.sides().into_iter().zip(may_count_as_zero) {
        let is_zero = may_count_as_zero && key.is_zero_if_absent() && side.has_measured(key);
        if !side.figures.contains_key(key) && !is_zero {
            return Some(format!(
                "only one side has {name}:{metric}, and {} does not",
                side.label
            ));
        }
    }
    None
}

/// Why a gate applies to no figure, and what the runs have instead.
pub fn explain_no_figures(gate: &Gate, pair: &SidePair) -> String {
    let named = named_figures(gate, pair);
    let wanted = match gate.condition {
        Condition::Changed { metric, .. } => Some(metric),
        Condition::Slower { .. } => None,
    };
    let remedy = if wanted.is_some_and(Metric::is_traced) {
        ". A function has it only if its calls are traced, as with --keep NAME"
    } else {
        ""
    };
    let wanted_name = wanted.map_or("of speed", Metric::name);
    let subject = match &gate.name {
        _ if is_on_whole_run(gate) => "the whole run",
        Some(name) if named.is_empty() => {
            return format!(
                "nothing that was measured is named {name}{}",
                other_names(name, wanted, pair)
            );
        }
        Some(name) => name,
        None => return format!("nothing that was measured has the metric {wanted_name}{remedy}"),
    };
    let metrics: BTreeSet<_> = named.iter().map(|key| key.metric).collect();
    let metrics: Vec<_> = metrics.into_iter().map(Metric::name).collect();
    if metrics.is_empty() {
        return format!("{subject} has no metric {wanted_name}");
    }
    format!(
        "{subject} has no metric {wanted_name}, only {}{remedy}",
        metrics.join(", ")
    )
}

/// A sentence that lists the names near to `typed`, or else those that have the metric.
fn other_names(typed: &str, metric: Option<Metric>, pair: &SidePair) -> String {
    let keys = || {
        pair.sides()
            .into_iter()
            .flat_map(|side| side.figures.keys())
    };
    let near = near(typed, keys().map(|key| key.name.as_str()));
    if !near.is_empty() {
        return format!(". Near names: {}", near.join(", "));
    }
    let Some(metric) = metric else {
        return String::new();
    };
    let with_metric = keys().filter(|key| key.metric == metric);
    let names: BTreeSet<_> = with_metric.map(|key| key.name.as_str()).collect();
    let listed: Vec<_> = names.into_iter().take(MAX_NAMES_LISTED).collect();
    if !listed.is_empty() {
        format!(
            ". Names with the metric {} include {}",
            metric.name(),
            listed.join(", ")
        )
    } else if metric.is_traced() {
        ". A function's calls are timed only if they are traced, as with --keep NAME".into()
    } else {
        String::new()
    }
}
