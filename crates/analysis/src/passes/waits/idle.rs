//! Finds where each thread asks for its next piece of work.
//!
//! A thread's loop asks often, and with a shallower stack than any wait in the middle of its work. So
//! the main idle place is the frequent place that has fewest of the program's own functions on its stack.
//!
//! If the thread was recorded from its start, a surer rule comes first: of the frequent places, the one
//! that has both the first call and the last is the loop's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{Action, Channel, ThreadId};

use super::census::{Place, PlaceTotals, ThreadCensus};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// A place is frequent if the thread's most frequent place has at most this many times its calls.
const FREQUENT_RATIO: u64 = 8;

/// A place that may be idle.
struct Candidate<'a> {
    place: Place,
    totals: &'a PlaceTotals,
    /// `None` if the place has no stack.
    signature: Option<Vec<Symbol>>,
}

impl Candidate<'_> {
    fn depth(&self) -> usize {
        self.signature.as_ref().map_or(usize::MAX, Vec::len)
    }
}

fn may_be_idle(totals: &PlaceTotals) -> bool {
    match totals.action {
        // A saturated event loop never sleeps.
        Some(Action::Poll) => true,
        Some(Action::Receive | Action::Condition | Action::Sleep | Action::Child) => {
            totals.sleeps > 0
        }
        _ => false,
    }
}

fn candidates<'a>(
    dataset: &Dataset,
    recording: &Recording,
    thread: &'a ThreadCensus,
) -> Vec<Candidate<'a>> {
    let possible = thread
        .places
        .iter()
        .filter(|(_, totals)| may_be_idle(totals));
    let mut candidates = Vec::from_iter(possible.map(|(&place, totals)| Candidate {
        place,
        totals,
        signature: thread.signature(dataset, recording, place),
    }));
    candidates.sort_by_key(|candidate| candidate.place);
    candidates
}

fn frequent<'c, 'a>(candidates: &'c [Candidate<'a>]) -> Vec<&'c Candidate<'a>> {
    let most_calls = candidates
        .iter()
        .map(|it| it.totals.calls)
        .max()
        .unwrap_or(0);
    Vec::from_iter(
        candidates
            .iter()
            .filter(|it| it.totals.calls * FREQUENT_RATIO >= most_calls),
    )
}

fn main_place<'c, 'a>(
    recording: &Recording,
    frequent: &[&'c Candidate<'a>],
) -> Option<&'c Candidate<'a>> {
    let first = *frequent.iter().min_by_key(|it| it.totals.called.from)?;
    let is_also_last = frequent
        .iter()
        .all(|it| it.totals.called.to <= first.totals.called.to);
    let all_slept = frequent.iter().all(|it| it.totals.sleeps > 0);
    if is_also_last && all_slept && first.totals.calls >= FREQUENT_RATIO && !recording.joined_late()
    {
        return Some(first);
    }
    let key = |it: &&Candidate| {
        (
            it.depth(),
            Reverse(it.totals.blocked_ns),
            Reverse(it.totals.calls),
        )
    };
    frequent.iter().copied().min_by_key(key)
}

/// Sets each thread's idle places.
pub fn classify(
    dataset: &Dataset,
    recording: &Recording,
    threads: &mut BTreeMap<ThreadId, ThreadCensus>,
) {
    // What is idle for one thread of a pool is so for the others, even those that have seldom been there.
    let mut signatures = FxHashSet::default();
    for thread in threads.values_mut() {
        let candidates = candidates(dataset, recording, thread);
        let frequent = frequent(&candidates);
        let Some(main) = main_place(recording, &frequent) else {
            continue;
        };
        let is_idle = |other: &&Candidate| match (&other.signature, &main.signature) {
            (Some(signature), Some(of_main)) => {
                let is_rare = frequent.iter().all(|it| it.place != other.place);
                signature == of_main || (is_rare && signature.len() < of_main.len())
            }
            _ => other.place == main.place,
        };
        let idle = candidates
            .iter()
            .filter(is_idle)
            .map(|it| it.place)
            .collect();
        if main.totals.calls >= FREQUENT_RATIO {
            signatures.extend(main.signature.clone());
        }
        thread.main_idle = Some(main.place);
        thread.idle = idle;
    }
    for thread in threads.values_mut() {
        let shared = candidates(dataset, recording, thread).into_iter();
        let shared = shared.filter(|it| {
            it.signature
                .as_ref()
                .is_some_and(|it| signatures.contains(it))
        });
        let shared = Vec::from_iter(shared.map(|it| it.place));
        thread.idle.extend(shared);
        let is_idle =
            |place: Option<Place>| place.is_some_and(|place| thread.idle.contains(&place));
        // A read that polls only when it finds nothing is where the thread asks.
        let reads = thread
            .places
            .iter()
            .filter(|(_, totals)| is_idle(totals.falls_back_on));
        let reads = Vec::from_iter(reads.map(|(&place, _)| place));
        thread.idle.extend(reads);
    }
    let locks = idle_locks(threads);
    for thread in threads.values_mut() {
        thread.idle_locks = Arc::clone(&locks);
    }
}

/// All threads' [`super::census::LockTotals`] for one lock, added up.
#[derive(Default)]
struct LockUse {
    acquired: u64,
    retries: u64,
    /// The `wakes_after_wait` that followed a wait for work.
    wakes_after_idle: u64,
    /// The `waits_while_held` that were waits for work.
    idle_while_held: u64,
}

impl LockUse {
    fn is_for_work(&self) -> bool {
        self.is_taken_in_turn_for_work() || self.is_kept_by_an_idle_thread()
    }

    /// Over a quarter of the acquisitions are followed by a wait for work. The share is low, because a
    /// thread finds its work without waiting while there is a backlog.
    fn is_taken_in_turn_for_work(&self) -> bool {
        4 * self.idle_while_held > self.acquired
    }

    /// A worker may unlock, do a short job and lock again, all before the thread that it woke has run.
    /// Then the lock's waiters hardly ever get it, and most of their wakes follow a wait for work.
    fn is_kept_by_an_idle_thread(&self) -> bool {
        const LEAST_RETRIES_PER_ACQUISITION: u64 = 8;
        self.retries > LEAST_RETRIES_PER_ACQUISITION * self.acquired.max(1)
            && 2 * self.wakes_after_idle > self.retries
    }
}

/// The locks that are mostly taken in order to wait for work, as by workers that share one receiver.
/// All threads count together, since one of them may hardly ever get the lock.
fn idle_locks(threads: &BTreeMap<ThreadId, ThreadCensus>) -> Arc<FxHashSet<Channel>> {
    let mut uses: FxHashMap<Channel, LockUse> = FxHashMap::default();
    for thread in threads.values() {
        for (&lock, totals) in &thread.locks {
            let lock_use = uses.entry(lock).or_default();
            lock_use.acquired += totals.acquired;
            lock_use.retries += totals.retries;
            let place = totals.last_place_before_wake;
            if place.is_some_and(|place| thread.idle.contains(&place)) {
                lock_use.wakes_after_idle += totals.wakes_after_wait;
                lock_use.idle_while_held += totals.waits_while_held;
            }
        }
    }
    uses.retain(|_, lock_use| lock_use.is_for_work());
    Arc::new(uses.into_keys().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_waiters_seldom_get_is_for_work_only_if_its_holder_is_idle() {
        let lock_use = |acquired, wakes_after_idle| LockUse {
            acquired,
            retries: 400,
            wakes_after_idle,
            idle_while_held: 0,
        };
        assert!(lock_use(3, 390).is_for_work());
        // A busy thread keeps it.
        assert!(!lock_use(3, 10).is_for_work());
        // Workers contend for it at the start of each job.
        assert!(!lock_use(200, 390).is_for_work());
    }
}
