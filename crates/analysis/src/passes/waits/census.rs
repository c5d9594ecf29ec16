//! Counts each thread's waits by the place that they were made from. It reads whole recordings, whatever
//! the filter selects, since a selected thread may wait for any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{
    Action, Channel, FunctionId, Outcome, StackId, ThreadId, TimeRange, Tracks,
};

use super::follower::{Sleep, Wait, read_waits};
use super::sleeping::SleepingWaits;
use super::{idle, wording};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;

/// The most places, and the most locks, that are counted for one thread. Later ones are left out.
/// A recursive function that waits makes a new place at each depth.
const MOST_PLACES: usize = 4096;
/// How many of a thread's waits for a known holder are kept.
const MOST_HELD: usize = 16;
/// How many sleeps are kept of one recording. Each thread has an equal part of that room.
const MOST_KEPT_SLEEPS: usize = 32 << 10;

/// Where a thread waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    /// A known system call.
    Call {
        name: FunctionId,
        action: Action,
        /// The stack pointer's low bits, which tell call sites apart without unwinding.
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
    /// The time of the traced calls that returned, less their sleeps.
    pub awake_ns: u64,
    /// The stack of the latest call that had one.
    pub stack: Option<StackId>,
    /// When the first and the last call began.
    pub called: TimeRange,
    /// The poll that followed, the last time that a read here found nothing.
    pub falls_back_on: Option<Place>,
}

/// One thread's system calls on one lock. Taking a free lock needs none, and is not seen.
#[derive(Default)]
pub struct LockTotals {
    /// The waits after which the thread had the lock.
    pub acquired: u64,
    /// The waits after which another thread had taken the lock again.
    pub retries: u64,
    /// How often the thread woke one of the lock's waiters straight after it had waited for something else.
    pub wakes_after_wait: u64,
    /// The place of the wait before the last such wake.
    pub last_place_before_wake: Option<Place>,
    /// Those of `wakes_after_wait` in which the thread had acquired the lock just before the other wait.
    pub waits_while_held: u64,
}

/// A wait for a lock whose holder is known.
#[derive(Clone, Copy, Debug)]
pub struct HeldWait {
    pub time: TimeRange,
    pub holder: ThreadId,
}

/// The totals of one thread's waits. `idle::classify` fills in the three fields about idle waits.
#[derive(Default)]
pub struct ThreadCensus {
    pub places: FxHashMap<Place, PlaceTotals>,
    /// Where the thread asks for its next piece of work.
    pub idle: FxHashSet<Place>,
    pub locks: FxHashMap<Channel, LockTotals>,
    /// The locks that the recording's threads take in order to ask for work.
    pub idle_locks: Arc<FxHashSet<Channel>>,
    /// The one of the `idle` places at which the thread's main loop waits.
    pub main_idle: Option<Place>,
    /// Waits for locks whose holders are known. It has at least the [`MOST_HELD`] longest.
    pub held: Vec<HeldWait>,
    /// `None` if they are too many to keep.
    pub sleeping: Option<SleepingWaits>,
}

impl ThreadCensus {
    fn read(
        dataset: &Dataset,
        recording: &Recording,
        thread: ThreadId,
        room_for_sleeps: usize,
    ) -> Self {
        let mut census = Self {
            sleeping: Some(SleepingWaits::with_room(room_for_sleeps)),
            ..Self::default()
        };
        let mut previous = Wait::default();
        // The lock that the thread took just before the previous call.
        let mut taken = None;
        read_waits(recording, thread, TimeRange::ALL, |wait, sleeps| {
            (census.sleeping).take_if(|sleeping| sleeping.add(wait, sleeps).is_none());
            let place = Place::of(wait);
            if wait.is_traced {
                census.add_sequence(taken, &previous, wait);
                taken = previous.lock();
                previous = *wait;
            }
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
        if totals.calls == 0 {
            totals.called.from = wait.time.from;
        }
        totals.called.to = wait.time.from;
        totals.calls += 1;
        totals.served += u64::from(wait.outcome == Some(Outcome::Done) && !wait.has_timed_out());
        totals.stack = wait.stack.or(totals.stack);
        totals.sleeps += u64::from(!sleeps.is_empty());
        let blocked_ns: u64 = sleeps.iter().map(|sleep| sleep.time.length()).sum();
        totals.blocked_ns = totals.blocked_ns.saturating_add(blocked_ns);
        if wait.is_traced && wait.outcome.is_some() {
            let awake_ns = wait.time.length().saturating_sub(blocked_ns);
            totals.awake_ns = totals.awake_ns.saturating_add(awake_ns);
        }
    }

    /// Takes two calls in a row, and the lock that was `taken` by the call before those.
    fn add_sequence(&mut self, taken: Option<Channel>, first: &Wait, next: &Wait) {
        // Unlocking a contended lock takes a futex wake.
        if let Some(Action::Condition | Action::Receive | Action::Poll) = first.action()
            && let Some(wake) = next.call.filter(|call| call.action == Action::Wake)
            && let Some(totals) = wake.signals.and_then(|lock| self.lock_totals(lock))
        {
            totals.wakes_after_wait += 1;
            totals.last_place_before_wake = Place::of(first);
            totals.waits_while_held += u64::from(wake.signals == taken);
        }
        if let Some(totals) = first.lock().and_then(|lock| self.lock_totals(lock)) {
            if next.lock() == first.lock() {
                totals.retries += 1;
            } else {
                totals.acquired += 1;
            }
        } else if first.action() == Some(Action::Receive)
            && first.outcome == Some(Outcome::Failed)
            && next.action() == Some(Action::Poll)
            && let Some(totals) = Place::of(first).and_then(|place| self.places.get_mut(&place))
        {
            totals.falls_back_on = Place::of(next);
        }
    }

    /// `None` for a lock past the limit of [`MOST_PLACES`].
    fn lock_totals(&mut self, lock: Channel) -> Option<&mut LockTotals> {
        let is_counted = self.locks.len() < MOST_PLACES || self.locks.contains_key(&lock);
        is_counted.then(|| self.locks.entry(lock).or_default())
    }

    /// The wait's own stack, or else that of another wait at its place.
    pub fn stack_of(&self, wait: &Wait) -> Option<StackId> {
        wait.stack
            .or_else(|| self.places.get(&Place::of(wait)?)?.stack)
    }

    pub fn is_idle(&self, wait: &Wait) -> bool {
        match wait.lock() {
            Some(lock) => self.idle_locks.contains(&lock),
            None => Place::of(wait).is_some_and(|place| self.idle.contains(&place)),
        }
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
                .filter(|&symbol| !dataset.catalog.entry(symbol).is_kernel_or_standard())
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
            let room = MOST_KEPT_SLEEPS / threads.len().max(1);
            let read = threads.par_iter().map(|thread| {
                (
                    thread.id,
                    ThreadCensus::read(dataset, recording, thread.id, room),
                )
            });
            let mut census = read.collect();
            idle::classify(dataset, recording, &mut census);
            census
        };
        Self {
            recordings: dataset.recordings.iter().map(of_recording).collect(),
            empty: ThreadCensus::default(),
        }
    }

    /// How often threads asked for work under each function.
    pub fn idle_calls_under(&self, dataset: &Dataset) -> FxHashMap<Symbol, u64> {
        let mut calls: FxHashMap<Symbol, u64> = FxHashMap::default();
        for (recording, threads) in dataset.recordings.iter().zip(&self.recordings) {
            let places = threads
                .values()
                .flat_map(|thread| thread.idle.iter().map(|place| &thread.places[place]));
            for totals in places {
                let stack = totals.stack.into_iter();
                for symbol in stack.flat_map(|stack| recording.stacks.symbols(stack)) {
                    *calls.entry(symbol).or_default() += totals.calls;
                }
            }
        }
        calls
    }

    pub fn thread(&self, recording: &Recording, thread: ThreadId) -> &ThreadCensus {
        self.recordings[recording.index]
            .get(&thread)
            .unwrap_or(&self.empty)
    }
}
