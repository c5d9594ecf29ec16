//! Finds which rank came late to each MPI collective, and what it was running.
//!
//! The nth call of a collective on one rank is matched with the nth on every other, so no two ranks'
//! clocks are compared. The rank that came last is the one that had least to wait for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Change, Event, OpenLayers, StackId, ThreadId, TimeRange, Tracks};

use super::excess::Excess;
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::mpi::MpiCall;
use crate::passes::waits::follower::read_waits;

const MOST_ROWS: usize = 16;

/// One rank's lateness at one collective, over all the calls to which it came last.
#[derive(Clone, Debug, Serialize)]
pub struct Late {
    pub call: String,
    pub rank: u32,
    /// What it ran before those calls, more than the others did. `None` if no sample shows that.
    #[serde(rename = "where")]
    pub place: Option<String>,
    /// How long the mean other rank waited for it.
    pub ns: u64,
    pub count: u64,
}

/// The thread on which a rank calls collectives.
struct RankThread<'a> {
    rank: u32,
    recording: &'a Recording,
    thread: ThreadId,
}

/// One rank's call of a collective.
struct Arrival<'a> {
    call: &'a str,
    /// How many calls of the same collective the rank made before.
    index: usize,
    /// From the end of the rank's previous collective to the start of this one.
    before: TimeRange,
    duration_ns: u64,
}

/// The calls of all ranks that are matched with each other.
#[derive(Clone, Copy, Default)]
struct Matched {
    total_ns: u64,
    last_rank: u32,
    last_duration_ns: u64,
    /// The greatest score so far, which is `last_rank`'s. See [`Self::add`].
    lateness: Option<i128>,
    is_selected: bool,
}

/// The worst first, and a warning for each collective whose calls cannot be matched.
pub(super) fn find(dataset: &Dataset, sample_ns: f64, warnings: &mut Vec<String>) -> Vec<Late> {
    let is_collective = |name| MpiCall::of(name).is_some_and(MpiCall::is_collective);
    let collectives = Vec::from_iter(
        dataset
            .catalog
            .symbols()
            .map(|symbol| is_collective(dataset.catalog.name(symbol))),
    );
    if !collectives.contains(&true) {
        return Vec::new();
    }
    let reader = Reader {
        dataset,
        collectives,
    };
    let mut ranks = Vec::new();
    let mut matched: BTreeMap<&str, Vec<Matched>> = BTreeMap::new();
    let mut counts: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for thread in rank_threads(dataset) {
        if ranks
            .iter()
            .any(|known: &RankThread| known.rank == thread.rank)
        {
            continue;
        }
        let arrivals = reader.arrivals(&thread);
        let mut own_counts = BTreeMap::new();
        for arrival in &arrivals {
            own_counts.insert(arrival.call, arrival.index + 1);
            let calls = matched.entry(arrival.call).or_default();
            calls.resize(calls.len().max(arrival.index + 1), Matched::default());
            calls[arrival.index].add(&thread, arrival);
        }
        for (call, count) in own_counts {
            counts.entry(call).or_default().push(count);
        }
        if !arrivals.is_empty() {
            ranks.push(thread);
        }
    }
    if ranks.len() < 2 {
        return Vec::new();
    }
    for (call, counts) in counts {
        if counts.len() < ranks.len() || BTreeSet::from_iter(counts).len() > 1 {
            matched.remove(call);
            warnings.push(format!(
                "the ranks have different numbers of calls of {call}, so those are not matched"
            ));
        }
    }
    let mut rows = sum_up(&matched, ranks.len());
    reader.name_places(&ranks, &matched, sample_ns, &mut rows);
    rows
}

fn rank_threads(dataset: &Dataset) -> impl Iterator<Item = RankThread<'_>> {
    dataset.recordings.iter().flat_map(|recording| {
        recording
            .threads_with(Tracks::Calls)
            .filter_map(move |thread| {
                let rank = recording.definitions().rank_of(thread.process)?.number;
                Some(RankThread {
                    rank,
                    recording,
                    thread: thread.id,
                })
            })
    })
}

impl Matched {
    fn add(&mut self, thread: &RankThread, arrival: &Arrival) {
        // The last rank usually spends least time in the call. But ranks that only send to the root all
        // return at once, so there the last is the one that took longest since its previous collective.
        let lateness = match MpiCall::of(arrival.call) {
            Some(MpiCall::ToRoot) => i128::from(arrival.before.length()),
            _ => -i128::from(arrival.duration_ns),
        };
        self.total_ns = self.total_ns.saturating_add(arrival.duration_ns);
        if self.lateness < Some(lateness) {
            self.lateness = Some(lateness);
            self.last_rank = thread.rank;
            self.last_duration_ns = arrival.duration_ns;
            self.is_selected = thread.recording.range.contains(arrival.before.to);
        }
    }

    /// How much longer than the last rank the mean other one spent in the call.
    fn waited_ns(&self, ranks: usize) -> u64 {
        let others_ns = (self.total_ns - self.last_duration_ns) / (ranks as u64 - 1);
        others_ns.saturating_sub(self.last_duration_ns)
    }
}

fn sum_up(matched: &BTreeMap<&str, Vec<Matched>>, ranks: usize) -> Vec<Late> {
    let mut rows = BTreeMap::new();
    for (&call, calls) in matched {
        for one in calls.iter().filter(|one| one.is_selected) {
            let rank = one.last_rank;
            let row = rows.entry((call, rank)).or_insert_with(|| Late {
                call: call.into(),
                rank,
                place: None,
                ns: 0,
                count: 0,
            });
            row.ns = row.ns.saturating_add(one.waited_ns(ranks));
            row.count += 1;
        }
    }
    let mut rows = Vec::from_iter(rows.into_values().filter(|row| row.ns > 0));
    rows.sort_by_key(|row| Reverse(row.ns));
    rows.truncate(MOST_ROWS);
    rows
}

struct Reader<'a> {
    dataset: &'a Dataset,
    /// Whether each symbol is a collective.
    collectives: Vec<bool>,
}

struct OpenCall {
    symbol: Symbol,
    began: u64,
}

impl<'a> Reader<'a> {
    /// The rank's calls of collectives. They are matched by their number, so all are read, whatever time
    /// range is selected.
    fn arrivals(&self, thread: &RankThread) -> Vec<Arrival<'a>> {
        let recording = thread.recording;
        let mut open = OpenLayers::<OpenCall>::default();
        let mut counts: FxHashMap<&str, usize> = FxHashMap::default();
        let mut arrivals: Vec<Arrival> = Vec::new();
        let mut previous_end = recording.origin;
        recording.source.read(
            &[thread.thread],
            Tracks::Calls,
            TimeRange::ALL,
            |_, time, event| {
                let change = open.follow(event, |opening| OpenCall {
                    symbol: recording.symbols.get(opening.function),
                    began: time,
                });
                // A library may implement one collective by calling others. Only the outermost counts.
                if let Change::Closed {
                    layer,
                    call,
                    ending: None,
                } = change
                    && self.collectives[call.symbol.index()]
                    && !open
                        .of(layer)
                        .iter()
                        .any(|outer| self.collectives[outer.symbol.index()])
                {
                    let name = self.dataset.catalog.name(call.symbol);
                    let name = name.strip_prefix('P').unwrap_or(name);
                    let count = counts.entry(name).or_default();
                    arrivals.push(Arrival {
                        call: name,
                        index: *count,
                        before: TimeRange {
                            from: previous_end.min(call.began),
                            to: call.began,
                        },
                        duration_ns: time.saturating_sub(call.began),
                    });
                    *count += 1;
                    previous_end = time;
                }
                ControlFlow::Continue(())
            },
        );
        arrivals
    }

    /// Compares what each row's rank did before its late calls with what the others did before the same.
    fn name_places(
        &self,
        ranks: &[RankThread],
        matched: &BTreeMap<&str, Vec<Matched>>,
        sample_ns: f64,
        rows: &mut [Late],
    ) {
        let mut excesses = Vec::from_iter(rows.iter().map(|_| Excess::default()));
        for thread in ranks {
            let arrivals = self.arrivals(thread);
            let row_at = |time: u64| {
                let next =
                    arrivals.get(arrivals.partition_point(|arrival| arrival.before.to < time))?;
                let one = matched
                    .get(next.call)?
                    .get(next.index)
                    .filter(|one| one.is_selected && next.before.contains(time))?;
                rows.iter()
                    .position(|row| row.call == next.call && row.rank == one.last_rank)
            };
            let mut amounts = BTreeMap::new();
            read_stacks(thread, sample_ns, |time, stack, ns| {
                if let Some(row) = row_at(time) {
                    *amounts.entry((row, stack)).or_insert(0.0) += ns;
                }
            });
            for ((row, stack), ns) in amounts {
                let share = if rows[row].rank == thread.rank {
                    1.0
                } else {
                    -1.0 / (ranks.len() - 1) as f64
                };
                excesses[row].add(thread.recording, stack, share * ns);
            }
        }
        for (row, excess) in rows.iter_mut().zip(excesses) {
            row.place = excess.place(self.dataset);
        }
    }
}

/// Passes on the time and the stack of each sample and sleep, with the nanoseconds that it stands for.
fn read_stacks(thread: &RankThread, sample_ns: f64, mut each: impl FnMut(u64, StackId, f64)) {
    let recording = thread.recording;
    let profile = recording.sampler().map(|sampler| sampler.id);
    recording.source.read(
        &[thread.thread],
        Tracks::Samples,
        recording.range,
        |_, time, event| {
            if let Event::Sample { sampler, stack, .. } = event
                && Some(sampler) == profile
            {
                each(time, stack, sample_ns);
            }
            ControlFlow::Continue(())
        },
    );
    read_waits(recording, thread.thread, recording.range, |wait, sleeps| {
        for (sleep, stack) in sleeps.iter().filter_map(|sleep| Some((sleep, wait.stack?))) {
            each(sleep.time.from, stack, sleep.time.length() as f64);
        }
    });
}
