//! Sums up the checks of each gate, and says when more runs are not needed.
//!
//! A *side* is the set of runs of one build or command. A *check* is one figure under one gate.

use std::collections::BTreeSet;

use serde::Serialize;

use super::check::{Check, Outcome};
use super::{Condition, Gate, matching};
use crate::compare::figure::FigureKey;
use crate::compare::pair::SidePair;
use crate::compare::side::Side;

/// What one gate says of one later side.
#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    /// The gate as the user typed it.
    pub gate: String,
    /// The index of the later side.
    pub side: usize,
    /// `Passed` only if every check passed, and `NotJudged` only if no check was judged.
    #[serde(rename = "result")]
    pub outcome: Outcome,
    /// Why the gate was not judged.
    pub reason: Option<String>,
    #[serde(rename = "rows")]
    pub checks: Vec<Check>,
}

/// The gates on one later side.
pub struct SideGates {
    pub results: Vec<GateResult>,
    /// The figures that can be judged.
    pub figures: BTreeSet<FigureKey>,
    /// The error rate of each of those figures' intervals.
    pub error_rate: f64,
}

/// The figures of all gates share `error_rate`, by Bonferroni's correction.
pub fn judge(gates: &[Gate], pair: &SidePair, error_rate: f64) -> SideGates {
    let keys_by_gate: Vec<_> = gates
        .iter()
        .map(|gate| matching::figures(gate, pair))
        .collect();
    let mut figures = BTreeSet::new();
    for (gate, keys) in gates.iter().zip(&keys_by_gate) {
        let judged = keys
            .iter()
            .filter(|key| obstacle(gate, key, pair).is_none());
        figures.extend(judged.cloned());
    }
    let error_rate = error_rate / figures.len().max(1) as f64;

    let mut results = Vec::new();
    for (gate, keys) in gates.iter().zip(&keys_by_gate) {
        let checks: Vec<_> = keys
            .iter()
            .map(|key| Check::new(key, gate.condition, pair, error_rate))
            .collect();
        let outcome = overall(&checks);
        let reason = match checks.first() {
            None => Some(matching::explain_no_figures(gate, pair)),
            Some(check) if outcome == Outcome::NotJudged => check.reason.clone(),
            Some(_) => None,
        };
        results.push(GateResult {
            gate: gate.text.clone(),
            side: pair.after_index,
            outcome,
            reason,
            checks,
        });
    }
    SideGates {
        results,
        figures,
        error_rate,
    }
}

fn obstacle(gate: &Gate, key: &FigureKey, pair: &SidePair) -> Option<String> {
    matching::obstacle(key, gate.condition.limit_on(key.metric).direction, pair)
}

fn overall(checks: &[Check]) -> Outcome {
    let all_are = |outcome| checks.iter().all(|check| check.outcome == outcome);
    if all_are(Outcome::NotJudged) {
        Outcome::NotJudged
    } else if all_are(Outcome::Passed) {
        Outcome::Passed
    } else if checks.iter().any(|check| check.outcome == Outcome::Failed) {
        Outcome::Failed
    } else {
        Outcome::Inconclusive
    }
}

/// Whether more runs would not change what the gates say of one side: a check has failed with its whole
/// interval, or every check that can be judged has passed.
pub fn are_settled(results: &[GateResult]) -> bool {
    let checks = || results.iter().flat_map(|result| &result.checks);
    checks().any(|check| check.outcome == Outcome::Failed && check.is_settled)
        || checks().all(|check| check.is_settled || check.outcome == Outcome::NotJudged)
}

impl Gate {
    /// Why no number of runs would let the gate be judged, if the first round already shows it.
    pub fn early_obstacle(&self, sides: &[Side]) -> Option<String> {
        // A small function may have no sample in one run, and a lock no wait.
        if let Condition::Changed { metric, .. } = self.condition
            && metric.is_sporadic()
        {
            return None;
        }
        (1..sides.len()).find_map(|after_index| {
            let pair = SidePair::new(sides, after_index, 0.0);
            let keys = matching::figures(self, &pair);
            if keys.is_empty() {
                return Some(matching::explain_no_figures(self, &pair));
            }
            let may_be_judged =
                |key: &FigureKey| key.metric.is_sporadic() || obstacle(self, key, &pair).is_none();
            if keys.iter().any(may_be_judged) {
                return None;
            }
            obstacle(self, &keys[0], &pair)
        })
    }
}
