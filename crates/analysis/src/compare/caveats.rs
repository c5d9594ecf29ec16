//! What makes a comparison less fair than it looks.

use taillight_recording::Settings;

use super::{Of, Side};
use crate::Trust;

const NAMES_LISTED: usize = 5;

fn differing_flags(a: &Settings, b: &Settings) -> Vec<&'static str> {
    let flags = [
        ("--calls", a.calls != b.calls || a.budget != b.budget),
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
        ("--flight", a.flight_bytes != b.flight_bytes),
    ];
    flags.into_iter().filter(|it| it.1).map(|it| it.0).collect()
}

fn muted(side: &Side) -> std::collections::BTreeSet<&str> {
    side.muted
        .iter()
        .chain(
            side.settings
                .iter()
                .flat_map(|it| it.muted.iter().flatten()),
        )
        .map(String::as_str)
        .collect()
}

fn of_pair(before: &Side, after: &Side) -> Vec<String> {
    let mut flags: Vec<_> = before
        .settings
        .iter()
        .chain(&after.settings)
        .flat_map(|it| differing_flags(it, &before.settings[0]))
        .collect();
    flags.sort_unstable();
    flags.dedup();
    let (ours, theirs) = (muted(before), muted(after));
    let names: Vec<_> = ours
        .symmetric_difference(&theirs)
        .copied()
        .take(NAMES_LISTED)
        .collect();
    let own = |key: &&super::side::Key| {
        matches!(key.0, Of::Function | Of::Request) && !key.1.starts_with('[')
    };
    let has_any = |side: &Side| side.figures.keys().any(|key| own(&key));
    let is_apart = has_any(before)
        && has_any(after)
        && !before
            .figures
            .keys()
            .filter(own)
            .any(|key| after.figures.keys().any(|it| it.1 == key.1));
    let is_single = before.runs().min(after.runs()) == 1;
    [
        is_apart.then(|| format!("{} and {} have nothing in common: no function or request has the same name", before.label, after.label)),
        is_single.then(|| "with one recording on a side, the noise between runs is unknown, so there is no verdict. `taillight compare` makes more".into()),
        (!is_single && !super::is_paired(before, after)).then(|| "the sides did not take turns, so a drift in the machine's speed would look like a change".into()),
        (!flags.is_empty()).then(|| format!("the runs were recorded with different settings: {}", flags.join(", "))),
        (!names.is_empty()).then(|| format!("the sides muted different functions, such as {}, which moves time between callers and callees", names.join(", "))),
    ].into_iter().flatten().collect()
}

pub fn trust(sides: &[Side]) -> Trust {
    let mut trust = Trust {
        complete: true,
        ..Trust::default()
    };
    let pairs = sides[1..]
        .iter()
        .filter(|_| !sides[0].settings[0].bare)
        .flat_map(|after| of_pair(&sides[0], after));
    let mut warnings: Vec<_> = pairs.collect();
    for side in sides {
        let lacking = side.trusts.iter().filter(|it| !it.complete).count();
        trust.complete &= lacking == 0;
        trust.lost_events = side.trusts.iter().fold(trust.lost_events, |sum, it| {
            sum.saturating_add(it.lost_events)
        });
        warnings.extend((lacking > 0).then(|| {
            format!(
                "{lacking} of the {} runs of {} lost data",
                side.runs(),
                side.label
            )
        }));
        warnings.extend(
            side.trusts
                .iter()
                .max_by_key(|it| (!it.complete, it.warnings.len()))
                .into_iter()
                .flat_map(|it| it.warnings.clone()),
        );
    }
    for warning in warnings {
        if !trust.warnings.contains(&warning) {
            trust.warnings.push(warning);
        }
    }
    trust
}
