//! Warnings for a comparison that is less fair than it looks, or that rests on incomplete runs.
//!
//! A *side* is the set of runs of one build or command.

use std::collections::BTreeSet;

use taillight_recording::Settings;

use super::figure::Category;
use super::side::Side;
use crate::dataset::trust::Trust;

/// How many functions a warning names.
const MAX_NAMES_LISTED: usize = 5;

/// The trust in a comparison of each later side with the first.
pub fn trust(sides: &[Side]) -> Trust {
    let mut trust = Trust {
        complete: true,
        ..Trust::default()
    };
    let mut warnings = Vec::new();
    // These warnings are about recordings, and bare runs were only timed.
    if !sides[0].runs[0].settings.bare {
        for after in &sides[1..] {
            warnings.extend(fairness_warnings(&sides[0], after));
        }
    }
    for side in sides {
        let run_trusts = || side.runs.iter().map(|run| &run.trust);
        for run in run_trusts() {
            trust.lost_events = trust.lost_events.saturating_add(run.lost_events);
        }
        let incomplete = run_trusts().filter(|run| !run.complete).count();
        if incomplete > 0 {
            trust.complete = false;
            warnings.push(format!(
                "{incomplete} of the {} runs of {} lost data",
                side.runs(),
                side.label
            ));
        }
        let failures: Vec<_> = side.runs.iter().flat_map(|run| &run.failure).collect();
        if let Some(how) = failures.first() {
            warnings.push(format!(
                "the command failed in {} of the {} runs of {}, first {how}, so it may not have done the same work",
                failures.len(),
                side.runs(),
                side.label
            ));
        }
        // The worst run's warnings stand for the whole side.
        if let Some(worst) = run_trusts().max_by_key(|run| (!run.complete, run.warnings.len())) {
            warnings.extend(worst.warnings.iter().cloned());
        }
    }
    for warning in warnings {
        if !trust.warnings.contains(&warning) {
            trust.warnings.push(warning);
        }
    }
    trust
}

fn fairness_warnings(before: &Side, after: &Side) -> Vec<String> {
    let mut warnings = Vec::new();
    if have_nothing_in_common(before, after) {
        warnings.push(format!(
            "{} and {} have nothing in common: no function or request has the same name",
            before.label, after.label
        ));
    }
    if before.runs().min(after.runs()) == 1 {
        warnings.push("with one recording on a side, the noise between runs is unknown, so there is no verdict. `taillight compare` makes more".into());
    } else if !before.took_turns_with(after) {
        warnings.push("the two sets of runs did not take turns, so a drift in the machine's speed would look like a change. `taillight compare` alternates them".into());
    }

    let mut flags = BTreeSet::new();
    for run in before.runs.iter().chain(&after.runs) {
        flags.extend(differing_flags(&run.settings, &before.runs[0].settings));
    }
    if !flags.is_empty() {
        let flags = Vec::from_iter(flags).join(", ");
        warnings.push(format!(
            "the runs were recorded with different settings: {flags}"
        ));
    }

    let muted_on_one_side = &before.muted_names() ^ &after.muted_names();
    if !muted_on_one_side.is_empty() {
        let examples: Vec<_> = muted_on_one_side
            .into_iter()
            .take(MAX_NAMES_LISTED)
            .collect();
        warnings.push(format!(
            "the sides muted different functions, such as {}, which moves time between callers and callees",
            examples.join(", ")
        ));
    }
    warnings
}

/// Whether both sides have functions or requests, and share no name.
fn have_nothing_in_common(before: &Side, after: &Side) -> bool {
    let names_before = program_names(before);
    let mut keys_after = after.figures.keys();
    !names_before.is_empty()
        && !program_names(after).is_empty()
        && !keys_after.any(|key| names_before.contains(key.name.as_str()))
}

/// The names of the side's functions and requests, without placeholders such as `[unknown]`.
fn program_names(side: &Side) -> BTreeSet<&str> {
    side.figures
        .keys()
        .filter(|key| matches!(key.category, Category::Function | Category::Request))
        .map(|key| key.name.as_str())
        .filter(|name| !name.starts_with('['))
        .collect()
}

/// The flags of `taillight record` in which two runs differ.
fn differing_flags(a: &Settings, b: &Settings) -> impl Iterator<Item = &'static str> {
    let flags = [
        (
            "--calls",
            (a.calls, a.patches) != (b.calls, b.patches) || a.budget != b.budget,
        ),
        ("--keep", a.keep != b.keep),
        ("--skip", a.skip != b.skip),
        ("--lossless", a.lossless != b.lossless),
        ("--delay", a.delay_ns != b.delay_ns),
        ("--duration", a.duration_ns != b.duration_ns),
        ("-e", a.events != b.events),
        ("-F", (a.frequency, a.period) != (b.frequency, b.period)),
        ("--call-graph", a.call_graph != b.call_graph),
        ("--counters", a.counters != b.counters),
        ("--probe", a.probes != b.probes),
        ("--value", a.values != b.values),
        ("--flight", a.flight_bytes != b.flight_bytes),
    ];
    flags
        .into_iter()
        .filter_map(|(flag, differs)| differs.then_some(flag))
}
