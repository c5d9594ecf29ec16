//! `--view waits`: where threads slept, on what, and who held them up.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use taillight_recording::{Action, FunctionId, NameKind, StackId, Tracks};

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::dataset::trust::Trust;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::follower::{Sleep, Wait, read_waits};
use crate::passes::waits::wording::{self, Object};
use crate::stats::distribution::Distribution;
use crate::why::{self, SleepGroup, ThreadSleep};

/// The holders are found for this many rows, from this many of each one's longest sleeps.
const FOLLOWED_ROWS: usize = 20;
const FOLLOWED_SLEEPS: usize = 256;
const MOST_HOLDERS: usize = 5;

const NOT_TRACED: &str = "no system calls were traced, so only sleeps of over 100 ms are sure to have a place and an object. `--calls auto` traces them";
const SKIPPED: &str = "some system calls were skipped to keep within --budget, or were lost. Sleeps in those have no place";

/// The waits at one place, on one object.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The code that slept. Functions read `callee < caller`.
    pub name: String,
    pub object: Option<String>,
    pub system_call: Option<String>,
    /// Whether this is where its threads ask for their next piece of work.
    pub idle: bool,
    /// The waits that slept.
    pub count: u64,
    pub total_ns: u64,
    pub p50_ns: u64,
    pub max_ns: u64,
    /// The part of `total_ns` that `by` is taken from: the longest sleeps.
    pub followed_ns: u64,
    /// The ends of those sleeps' chains, the longest first.
    pub by: Vec<Holder>,
    /// Whether it waits for a thread or a child process to end.
    #[serde(skip)]
    pub is_for_child: bool,
    /// All the CPU time of the threads that slept here.
    #[serde(skip)]
    pub threads_cpu_ns: u64,
}

/// What a thread was doing while it held others up.
#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    pub thread: String,
    pub kind: why::Kind,
    #[serde(rename = "where")]
    pub place: String,
    pub ns: u64,
    pub inferred: bool,
}

/// The whole view.
pub struct Waits {
    /// Those in the middle of work come first, then the idle, and then those with no place. In each part the
    /// longest come first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

impl Row {
    pub fn has_place(&self) -> bool {
        self.name != wording::UNKNOWN_PLACE || self.system_call.is_some()
    }
}

/// The ids that decide a wait's [`RowKey`] within one recording. They are much cheaper to hash.
#[derive(PartialEq, Eq, Hash)]
struct WaitKey {
    stack: Option<StackId>,
    system_call: Option<FunctionId>,
    action: Option<Action>,
    object: Option<FunctionId>,
    is_idle: bool,
}

/// Waits that have the same key share a row.
#[derive(PartialEq, Eq, Hash)]
struct RowKey<'a> {
    functions: Vec<Symbol>,
    object: Option<Object>,
    system_call: Option<&'a str>,
    is_idle: bool,
}

#[derive(Default)]
struct Totals {
    total_ns: u64,
    durations: Distribution,
    threads_cpu_ns: u64,
    /// It has at least the [`FOLLOWED_SLEEPS`] longest.
    sleeps: Vec<ThreadSleep>,
}

impl Totals {
    fn keep_longest(&mut self) {
        self.sleeps
            .sort_by_key(|sleep| Reverse(sleep.time.length()));
        self.sleeps.truncate(FOLLOWED_SLEEPS);
    }
}

pub fn waits(dataset: &Dataset) -> Waits {
    from_passes(&SharedPasses::new(dataset))
}

pub(crate) fn from_passes(passes: &SharedPasses) -> Waits {
    with_holders(passes, FOLLOWED_ROWS)
}

/// Finds the holders of at most the first `followed_rows`.
pub(crate) fn with_holders(passes: &SharedPasses, followed_rows: usize) -> Waits {
    let dataset = passes.dataset;
    let mut sums = Sums::read(passes);
    let followed = sums
        .rows
        .iter()
        .take(followed_rows)
        .take_while(|row| !row.idle && row.has_place())
        .count();
    let holders = why::holders_of(passes, &sums.sleeps[..followed]);
    for ((row, group), roots) in sums.rows.iter_mut().zip(&sums.sleeps).zip(holders) {
        row.followed_ns = group.iter().map(|sleep| sleep.time.length()).sum();
        row.by = Vec::from_iter(roots.into_iter().take(MOST_HOLDERS).map(|root| Holder {
            thread: root.thread.to_string(),
            kind: root.kind,
            place: root.place,
            ns: root.ns,
            inferred: root.inferred,
        }));
    }
    let mut trust = dataset.trust(0);
    if !dataset.recordings.iter().any(|recording| {
        recording.has(NameKind::SystemCall)
            && recording.threads_with(Tracks::SystemCalls).next().is_some()
    }) {
        trust.warnings.push(NOT_TRACED.into());
    } else if sums.has_gaps {
        trust.warnings.push(SKIPPED.into());
    }
    Waits {
        rows: sums.rows,
        trust,
    }
}

/// The rows without their holders.
pub(crate) fn rows(passes: &SharedPasses) -> Vec<Row> {
    Sums::read(passes).rows
}

struct Sums {
    rows: Vec<Row>,
    /// The longest sleeps of each row.
    sleeps: Vec<SleepGroup>,
    has_gaps: bool,
}

impl Sums {
    fn read(passes: &SharedPasses) -> Self {
        let mut reader = Reader {
            passes,
            totals: Vec::new(),
            by_key: FxHashMap::default(),
            has_gaps: false,
        };
        for recording in &passes.dataset.recordings {
            reader.read(recording);
        }
        let Reader {
            mut totals,
            by_key,
            has_gaps,
            ..
        } = reader;
        let mut rows = Vec::from_iter(by_key.into_iter().map(|(key, index)| {
            let mut totals = std::mem::take(&mut totals[index]);
            totals.keep_longest();
            let sleeps = std::mem::take(&mut totals.sleeps);
            (row(passes.dataset, key, totals), sleeps)
        }));
        rows.sort_by_cached_key(|(row, _)| {
            (
                !row.has_place(),
                row.idle,
                Reverse(row.total_ns),
                row.name.clone(),
                row.object.clone(),
            )
        });
        let (rows, sleeps) = rows.into_iter().unzip();
        Self {
            rows,
            sleeps,
            has_gaps,
        }
    }
}

struct Reader<'p, 'a> {
    passes: &'p SharedPasses<'a>,
    totals: Vec<Totals>,
    /// Indices in `totals`.
    by_key: FxHashMap<RowKey<'a>, usize>,
    has_gaps: bool,
}

impl<'a> Reader<'_, 'a> {
    fn read(&mut self, recording: &'a Recording) {
        let dataset = self.passes.dataset;
        // The index in `totals` for each `WaitKey`, or `None` if the filter's name is not on its stack.
        let mut known = FxHashMap::default();
        let cpu_ns = FxHashMap::from_iter(
            (self.passes.samples().threads.iter())
                .filter(|profile| profile.recording.index == recording.index)
                .map(|profile| (profile.thread.id, profile.schedule.running_ns)),
        );
        for thread in recording.threads_with(Tracks::Waits) {
            let mut visited = FxHashSet::default();
            let census = self.passes.waits().thread(recording, thread.id);
            let stops = recording.stops(thread.process);
            let start_up = recording.start_up(thread.process);
            let times = recording.times(thread.id);
            let add = |wait: &Wait, sleeps: &[Sleep]| {
                self.has_gaps |= wait.is_after_loss(times.extent());
                if sleeps.is_empty() {
                    return;
                }
                let selected = |sleep: &Sleep| times.parts_of(sleep.time);
                let lengths = sleeps
                    .iter()
                    .flat_map(selected)
                    .map(|time| time.length() - stops.overlap(time.from, time.to));
                let ns: u64 = lengths.sum();
                if ns == 0 || wait.is_during_start_up(start_up) {
                    return;
                }
                let stack = census.stack_of(wait);
                let is_idle = census.is_idle(wait);
                let key = WaitKey {
                    stack,
                    system_call: wait.call.map(|call| call.name),
                    action: wait.action(),
                    object: wait.object,
                    is_idle,
                };
                let index = *known.entry(key).or_insert_with(|| {
                    is_named(dataset, recording, stack).then(|| {
                        self.index_of(RowKey {
                            functions: stack
                                .map(|stack| wording::place_of(dataset, recording, stack))
                                .unwrap_or_default(),
                            object: Object::of(dataset, recording, wait, stack),
                            system_call: wording::call_name(dataset, recording, wait),
                            is_idle,
                        })
                    })
                });
                let Some(index) = index else {
                    return;
                };
                let totals = &mut self.totals[index];
                if visited.insert(index) {
                    let cpu_ns = cpu_ns.get(&thread.id).copied().unwrap_or(0);
                    totals.threads_cpu_ns = totals.threads_cpu_ns.saturating_add(cpu_ns);
                }
                totals.total_ns = totals.total_ns.saturating_add(ns);
                totals.durations.add(ns as f64);
                if !is_idle {
                    let sleeps = sleeps
                        .iter()
                        .flat_map(selected)
                        .filter(|time| time.length() > 0);
                    totals.sleeps.extend(sleeps.map(|time| ThreadSleep {
                        recording: recording.index,
                        thread: thread.id,
                        time,
                    }));
                    if totals.sleeps.len() > 4 * FOLLOWED_SLEEPS {
                        totals.keep_longest();
                    }
                }
            };
            match &census.sleeping {
                Some(sleeping) => sleeping.read(times.extent(), add),
                None => read_waits(recording, thread.id, times.extent(), add),
            }
        }
    }

    fn index_of(&mut self, key: RowKey<'a>) -> usize {
        *self.by_key.entry(key).or_insert_with(|| {
            self.totals.push(Totals::default());
            self.totals.len() - 1
        })
    }
}

fn is_named(dataset: &Dataset, recording: &Recording, stack: Option<StackId>) -> bool {
    dataset.filter.name.is_none()
        || stack.is_some_and(|stack| dataset.is_named_on(recording, stack))
}

fn row(dataset: &Dataset, key: RowKey, totals: Totals) -> Row {
    Row {
        name: wording::place_text(dataset, &key.functions),
        object: key
            .object
            .map(|object| object.text(dataset, key.functions.first().copied())),
        system_call: key.system_call.map(Into::into),
        idle: key.is_idle,
        count: totals.durations.count(),
        total_ns: totals.total_ns,
        p50_ns: totals.durations.quantile(0.5),
        max_ns: totals.durations.max(),
        followed_ns: 0,
        by: Vec::new(),
        threads_cpu_ns: totals.threads_cpu_ns,
        is_for_child: key.object.is_some_and(Object::is_child),
    }
}
