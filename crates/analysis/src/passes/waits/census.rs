//! Counts each thread's waits by the place that they were made from. It reads whole recordings, whatever
//! the filter selects, since a selected thread may wait for any other.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{
    Action, Channel, FunctionId, Outcome, StackId, ThreadId, TimeRange, Tracks,
};

use super::follower::{Sleep, Wait, read_waits};
use super::{idle, wording};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// A thread's further places are not told apart. Recursion gives one for each depth.
const MOST_PLACES: usize = 4096;
/// How many of a thread's waits for a known holder are kept.
const MOST_HELD: usize = 16;

/// Where a thread waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Call {
        name: FunctionId,
        action: Action,
        stack: u32,
    },
    /// A sleep whose system call is not traced.
    Stack(StackId),
}

impl Place {
    pub fn of(wait: &Wait) -> Option<Self> {
        match wait.call {
            Some(call) => Some(Self::Call {
                name: call.name,
                action: call.action,
                stack: call.stack,
            }),
            None => wait.stack.map(Self::Stack),
        }
    }
}

/// One thread's waits at one place.
#[derive(Clone, Debug, Default)]
pub struct PlaceTotals {
    pub action: Option<Action>,
    pub calls: u64,
    /// The calls that slept.
    pub sleeps: u64,
    /// The calls that ended for another reason than their own timer.
    pub served: u64,
    pub blocked_ns: u64,
    /// The latest that any of the calls had.
    pub stack: Option<StackId>,
    pub awaits: Option<Channel>,
    /// When the first and the last sleep began.
    pub slept: Option<TimeRange>,
    /// The poll that followed, the last time that a call here failed.
    pub falls_back_on: Option<Place>,
}

/// A wait for a lock whose holder is known.
#[derive(Clone, Copy, Debug)]
pub struct HeldWait {
    pub time: TimeRange,
    pub holder: ThreadId,
}

#[derive(Default)]
pub struct ThreadCensus {
    pub places: FxHashMap<Place, PlaceTotals>,
    /// Where the thread asks for its next piece of work.
    pub idle: FxHashSet<Place>,
    /// The chief of those.
    pub main_idle: Option<Place>,
    /// The longest, at least.
    pub held: Vec<HeldWait>,
}

impl ThreadCensus {
    fn read(dataset: &Dataset, recording: &Recording, thread: ThreadId) -> Self {
        let mut census = Self::default();
        let mut failed = None;
        read_waits(recording, thread, TimeRange::ALL, |wait, sleeps| {
            let place = Place::of(wait);
            if let (Some(failed), Some(Action::Poll)) = (failed, wait.action())
                && let Some(totals) = census.places.get_mut(&failed)
            {
                totals.falls_back_on = place;
            }
            let has_failed =
                wait.outcome == Some(Outcome::Failed) && wait.action() == Some(Action::Receive);
            failed = place.filter(|_| has_failed);
            if let Some(place) = place {
                census.add(place, wait, sleeps, || {
                    wording::action_of(dataset, recording, wait)
                });
            }
        });
        census
    }

    fn add(
        &mut self,
        place: Place,
        wait: &Wait,
        sleeps: &[Sleep],
        action: impl FnOnce() -> Option<Action>,
    ) {
        if let (Some(holder), Some(Action::Lock)) = (wait.holder, wait.action()) {
            self.held.push(HeldWait {
                time: wait.time,
                holder,
            });
            if self.held.len() > 2 * MOST_HELD {
                self.held
                    .sort_by_key(|held| std::cmp::Reverse(held.time.length()));
                self.held.truncate(MOST_HELD);
            }
        }
        if self.places.len() >= MOST_PLACES && !self.places.contains_key(&place) {
            return;
        }
        let totals = self.places.entry(place).or_insert_with(|| PlaceTotals {
            action: action(),
            ..PlaceTotals::default()
        });
        totals.calls += 1;
        totals.served += u64::from(wait.outcome == Some(Outcome::Done) && !wait.has_timed_out());
        totals.stack = wait.stack.or(totals.stack);
        totals.awaits = wait.call.and_then(|call| call.awaits);
        if !sleeps.is_empty() {
            let from = wait.time.from;
            totals.sleeps += 1;
            totals.slept.get_or_insert(TimeRange { from, to: from }).to = from;
            for sleep in sleeps {
                totals.blocked_ns = totals.blocked_ns.saturating_add(sleep.time.length());
            }
        }
    }

    /// The wait's own stack, or else that of another wait at its place.
    pub fn stack_of(&self, wait: &Wait) -> Option<StackId> {
        wait.stack
            .or_else(|| self.places.get(&Place::of(wait)?)?.stack)
    }

    pub fn is_idle(&self, wait: &Wait) -> bool {
        Place::of(wait).is_some_and(|place| self.idle.contains(&place))
    }

    /// The program's own functions at `place`, the innermost first. Threads that run one loop share them.
    pub fn signature(
        &self,
        dataset: &Dataset,
        recording: &Recording,
        place: Place,
    ) -> Option<Vec<Symbol>> {
        let symbols = recording.stacks.symbols(self.places.get(&place)?.stack?);
        Some(
            symbols
                .filter(|&symbol| !dataset.catalog.entry(symbol).is_plumbing())
                .collect(),
        )
    }
}

/// The census of every thread of a dataset.
pub struct WaitCensus {
    /// By the recording's index.
    recordings: Vec<BTreeMap<ThreadId, ThreadCensus>>,
    empty: ThreadCensus,
}

impl WaitCensus {
    pub fn new(dataset: &Dataset) -> Self {
        let of_recording = |recording: &Recording| {
            let threads = recording.definitions().threads.values();
            let threads = Vec::from_iter(threads.filter(|thread| {
                !thread.control && recording.source.has(thread.id, Tracks::Waits)
            }));
            let read = threads
                .par_iter()
                .map(|thread| (thread.id, ThreadCensus::read(dataset, recording, thread.id)));
            let mut census = read.collect();
            idle::classify(dataset, recording, &mut census);
            census
        };
        Self {
            recordings: dataset.recordings.iter().map(of_recording).collect(),
            empty: ThreadCensus::default(),
        }
    }

    pub fn thread(&self, recording: &Recording, thread: ThreadId) -> &ThreadCensus {
        self.recordings[recording.index]
            .get(&thread)
            .unwrap_or(&self.empty)
    }
}
