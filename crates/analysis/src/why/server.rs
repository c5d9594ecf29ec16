//! Explains the time that a load's message spent at its target by a recording of that target, on the same clock.
//!
//! Nothing says which thread served a message. Each of the busiest is followed through its time, and
//! of those that run during many messages and ran during this one, the one that was held up most is taken.

use taillight_recording::{ThreadId, Tracks};

use super::sweep::Context;
use super::tab::{Charge, Tab};
use crate::Dataset;

const MOST_THREADS: usize = 8;
/// Where there is one, a thread that ran during this share of the messages.
const SERVING_SHARE: f64 = 0.125;

/// The threads that may have served the messages of recording `recording`, each with its own recording.
pub fn threads(dataset: &Dataset, recording: usize) -> Vec<(usize, ThreadId)> {
    let (load, span) = (
        &dataset.recordings[recording].source.definitions.run,
        dataset.recordings[recording].source.time_range(),
    );
    let servers = dataset.recordings.iter().enumerate().filter(|(_, it)| {
        let run = &it.source.definitions.run;
        load.target.is_some()
            && run.target.is_none()
            && run.boot_id == load.boot_id
            && it.source.time_range().touches(span)
    });
    let mut threads: Vec<_> = servers
        .flat_map(|(number, it)| {
            it.threads_with(Tracks::Both)
                .filter(|thread| it.own_clock(thread.id).is_none())
                .map(move |thread| (number, thread.id))
        })
        .collect();
    threads.sort_by_cached_key(|&(number, thread)| {
        std::cmp::Reverse(dataset.recordings[number].source.events(thread))
    });
    threads.truncate(MOST_THREADS);
    threads
}

fn has_run(tab: &Tab) -> bool {
    tab.charges.keys().any(|charge| {
        matches!(
            charge,
            Charge::Code(_) | Charge::Bare(_) | Charge::Faults(_) | Charge::Unsampled(..)
        )
    })
}

fn held_ns(tab: &Tab, context: &Context) -> f64 {
    let weight = |charge: &Charge| match charge {
        Charge::Code(spot)
            if context
                .paths
                .nodes(spot.path)
                .any(|node| node.is_sampled && context.ordinary.is_rare(node.symbol)) =>
        {
            1.0
        }
        Charge::Code(_) | Charge::Bare(_) => 0.1,
        Charge::Recorder(_) => 0.0,
        _ => 1.0,
    };
    tab.charges
        .iter()
        .map(|(charge, amount)| weight(charge) * amount.ns)
        .sum()
}

/// Each of `versions` is the number of one of `tabs`, and that tab as one of the server's threads has it.
pub fn choose<'a>(tabs: &mut [Tab<'a>], mut versions: Vec<(usize, Tab<'a>)>, context: &Context) {
    versions.retain(|it| has_run(&it.1));
    let mut runs = rustc_hash::FxHashMap::<_, f64>::default();
    versions
        .iter()
        .for_each(|it| *runs.entry((it.1.recording, it.1.server)).or_default() += 1.0);
    let serves =
        |tab: &Tab| runs[&(tab.recording, tab.server)] >= SERVING_SHARE * tabs.len() as f64;
    versions.sort_by_cached_key(|it| (serves(&it.1), held_ns(&it.1, context) as u64));
    versions
        .into_iter()
        .for_each(|(number, tab)| tabs[number] = tab);
}
