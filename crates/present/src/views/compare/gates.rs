//! Words the result of a gate, which is a `--fail-if` or a `--fail-if-slower`. A *check* is one figure
//! under one gate.

use taillight_analysis::compare::{Check, GateResult, Metric, Outcome, Scale};

use super::{figure_label, metric_amount, percent_change};
use crate::units::{count, estimate, is_range};

/// How many checks are told of a gate that did not fail. Every failed check is told.
const MAX_CHECKS_TOLD: usize = 3;

/// A sentence for each check that decided the gate's result.
pub(super) fn sentences(result: &GateResult) -> Vec<String> {
    let gate = &result.gate;
    if let Some(reason) = &result.reason {
        return vec![format!("Gate '{gate}' cannot be judged: {reason}.")];
    }
    let lead = match result.outcome {
        Outcome::Passed => "passed",
        Outcome::Failed => "failed",
        Outcome::Inconclusive | Outcome::NotJudged => "is inconclusive",
    };
    let mut deciding: Vec<_> = (result.checks.iter())
        .filter(|check| match result.outcome {
            Outcome::Inconclusive => check.outcome != Outcome::Passed,
            outcome => check.outcome == outcome,
        })
        .collect();
    if result.outcome == Outcome::Passed && deciding.len() > MAX_CHECKS_TOLD {
        let rows = count(deciding.len() as u64);
        return vec![format!("Gate '{gate}' passed on all {rows} rows.")];
    }
    let mut untold = 0;
    if result.outcome != Outcome::Failed {
        untold = deciding.len().saturating_sub(MAX_CHECKS_TOLD);
        deciding.truncate(MAX_CHECKS_TOLD);
    }
    let mut sentences: Vec<_> = deciding
        .into_iter()
        .map(|check| format!("Gate '{gate}' {lead}: {}", describe(check)))
        .collect();
    if untold > 0 {
        sentences.push(format!(
            "Gate '{gate}' {lead} on {untold} more, which --json lists."
        ));
    }
    sentences
}

/// As "get, p99 went from 20.0 µs to 30.0 µs, +50.0% (+41.2% to +59.0%)."
fn describe(check: &Check) -> String {
    let (Some(before), Some(after), Some(change)) = (check.before, check.after, check.change)
    else {
        return format!("{}.", check.reason.as_deref().unwrap_or_default());
    };
    let value = |corrected: f64, raw: Option<f64>| match raw {
        Some(raw) => estimate(corrected, raw),
        None => metric_amount(check.metric, corrected),
    };
    let signed = |change: f64| match check.scale {
        Scale::Relative => percent_change(change),
        Scale::Absolute => signed_amount(check.metric, change),
    };
    let mut text = format!(
        "{} went from {} to {}",
        figure_label(check.category, &check.name, check.metric),
        value(before, check.raw_before),
        value(after, check.raw_after)
    );
    // A rise from 0 has no percentage.
    if change.estimate.is_finite() {
        text += &format!(
            ", {} ({} to {})",
            signed(change.estimate),
            signed(change.low),
            signed(change.high)
        );
    }
    text += ".";
    if check.raw_before.is_some_and(|raw| is_range(before, raw))
        || check.raw_after.is_some_and(|raw| is_range(after, raw))
    {
        text += " A range runs from the time without the hooks' cost to the time as recorded, and both ends must agree.";
    }
    if let Some(runs) = check.runs_needed {
        text += &format!(" Try {} runs each.", count(runs));
    }
    text
}

fn signed_amount(metric: Metric, change: f64) -> String {
    let sign = if change < 0.0 { '-' } else { '+' };
    format!("{sign}{}", metric_amount(metric, change.abs()))
}
