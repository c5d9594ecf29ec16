//! Finds the units of work of a program that marks none.
//!
//! A *busy period* runs from the return of one idle wait to the start of the thread's next. Threads that
//! wait for work in the same place form a group. A group *serves* if others often give it work. One that
//! only its timer wakes does background jobs, unless no group serves.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use taillight_recording::{Action, NameKind, Outcome, TimeRange, Tracks};

use super::instance::{Instance, RecordedThread};
use super::reservoir::Reservoir;
use super::result::PeriodGroup;
use crate::dataset::Dataset;
use crate::passes::samples::profile::ThreadProfile;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::census::ThreadCensus;
use crate::passes::waits::follower::read_waits;
use crate::passes::waits::wording;
use crate::stats::timing::Timing;

/// A group with fewer periods than this is not taken to run a loop.
const FEWEST_PERIODS: u64 = 8;
/// A group is chosen if the busiest group has at most this many times its periods.
const BUSIEST_RATIO: u64 = 20;
const MOST_GROUPS: usize = 16;
/// A thread may ask for work in several calls: a read that finds nothing, a poll, and another read.
/// The time between two of those is not a busy period if it is shorter than this.
const LONGEST_ASKING_NS: u64 = 50_000;
/// A thread is *saturated* if it wants a CPU for this share of the recording. The share is low because
/// the recording may hold a long start-up.
const SATURATED_SHARE: f64 = 1.0 / 3.0;
/// Groups that serve are not explained if saturated threads have over this many times their CPU time.
const SATURATED_RATIO: u64 = 10;

pub struct BusyPeriods {
    pub reservoir: Reservoir,
    /// The functions in which the chosen groups wait for work.
    pub idle_places: String,
    pub groups: Vec<TypicalPeriods>,
    pub total_ns: u64,
}

/// What is usual for one group.
pub struct TypicalPeriods {
    pub summary: PeriodGroup,
    pub threads: FxHashSet<RecordedThread>,
    pub median_ns: u64,
    pub instances: Vec<Instance>,
}

/// Threads that wait for work in one place.
#[derive(Default)]
struct Group<'p, 'a> {
    threads: Vec<&'p ThreadProfile<'a>>,
    place: String,
    periods: u64,
    /// The periods that did not begin with a timer.
    served: u64,
    cpu_ns: u64,
}

/// `None` if no group runs a loop, or if saturated threads do most of the program's work.
pub fn gather(passes: &SharedPasses, top: usize) -> Option<BusyPeriods> {
    let dataset = passes.dataset;
    if !dataset
        .recordings
        .iter()
        .any(|recording| recording.has(NameKind::SystemCall))
    {
        return None;
    }
    let chosen = choose(dataset, groups(passes))?;
    let mut working_ns = 0.0;
    let mut places = Vec::new();
    for group in &chosen {
        if !places.contains(&group.place.as_str()) {
            places.push(&group.place);
        }
    }
    let census = passes.waits();
    let mut found = BusyPeriods {
        reservoir: Reservoir::new(top),
        idle_places: places.join(", "),
        groups: Vec::new(),
        total_ns: 0,
    };
    for group in &chosen {
        let mut own = Reservoir::new(0);
        for profile in &group.threads {
            let thread = recorded(profile);
            read_periods(
                profile,
                census.thread(profile.recording, thread.id),
                |period| {
                    let time = period.time;
                    own.add(time, || period.instance(thread));
                    found.total_ns = found.total_ns.saturating_add(time.length());
                    found.reservoir.add(time, || period.instance(thread));
                },
            );
        }
        let median_ns = own.durations.quantile(0.5);
        // The group's CPU time also holds its start-up, so its periods' durations cap the estimate.
        let most_ns = own.durations.count() as f64 * own.durations.quantile(0.9) as f64;
        working_ns += most_ns.min(group.cpu_ns as f64);
        found.groups.push(TypicalPeriods {
            summary: PeriodGroup {
                thread: group.threads[0]
                    .recording
                    .thread_name(group.threads[0].thread)
                    .thread,
                threads: group.threads.len(),
                count: own.durations.count(),
                timing: Timing::as_recorded(&own.durations),
            },
            threads: group
                .threads
                .iter()
                .map(|profile| recorded(profile))
                .collect(),
            median_ns,
            instances: own.typical(median_ns).into_iter().cloned().collect(),
        });
    }
    let any_serves = chosen.iter().any(|group| group.served >= FEWEST_PERIODS);
    let ratio = if any_serves { SATURATED_RATIO } else { 1 };
    let matters = working_ns * ratio as f64 >= saturated_ns(passes, &chosen);
    (matters && found.reservoir.durations.count() > 0).then_some(found)
}

fn recorded(profile: &ThreadProfile) -> RecordedThread {
    RecordedThread::new(profile.recording, profile.thread)
}

fn groups<'p, 'a>(passes: &'p SharedPasses<'a>) -> Vec<Group<'p, 'a>> {
    let dataset = passes.dataset;
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for profile in &passes.samples().threads {
        let recording = profile.recording;
        let census = passes.waits().thread(recording, profile.thread.id);
        let Some(main) = census
            .main_idle
            .filter(|_| recording.source.has(profile.thread.id, Tracks::SystemCalls))
        else {
            continue;
        };
        let totals = &census.places[&main];
        let signature = census.signature(dataset, recording, main);
        let group = groups.entry((signature, totals.action)).or_default();
        let functions = totals
            .stack
            .map(|stack| wording::place_of(dataset, recording, stack));
        group.place = wording::place_text(dataset, &functions.unwrap_or_default());
        group.threads.push(profile);
        group.periods += totals.calls - 1;
        group.served += totals.served;
        group.cpu_ns = group.cpu_ns.saturating_add(profile.schedule.running_ns);
    }
    groups.into_values().collect()
}

/// The groups whose periods are explained, the busiest first.
fn choose<'p, 'a>(dataset: &Dataset, mut groups: Vec<Group<'p, 'a>>) -> Option<Vec<Group<'p, 'a>>> {
    // Leave out busy-polling threads. They wait a few times as they start, and then run for good.
    groups.retain(|group| {
        let threads = group.threads.len() as u64;
        group.periods >= FEWEST_PERIODS * threads
            || ((group.cpu_ns / threads) as f64) < SATURATED_SHARE * dataset.length_ns() as f64
    });
    let any_serves = groups.iter().any(|group| group.served >= FEWEST_PERIODS);
    let count = |group: &Group| {
        if any_serves {
            group.served
        } else {
            group.periods
        }
    };
    let most = groups.iter().map(count).max()?;
    groups.retain(|group| count(group) >= FEWEST_PERIODS.max(most / BUSIEST_RATIO));
    groups.sort_by_key(|group| std::cmp::Reverse(count(group)));
    groups.truncate(MOST_GROUPS);
    (!groups.is_empty()).then_some(groups)
}

/// The CPU time of the saturated threads that are in none of the `chosen` groups.
fn saturated_ns(passes: &SharedPasses, chosen: &[Group]) -> f64 {
    let chosen = chosen.iter().flat_map(|group| &group.threads);
    let chosen = FxHashSet::from_iter(chosen.map(|profile| recorded(profile)));
    let least_ns = SATURATED_SHARE * passes.dataset.length_ns() as f64;
    let is_saturated = |profile: &&ThreadProfile| {
        let schedule = &profile.schedule;
        let wanted_ns = schedule.running_ns.saturating_add(schedule.preempted_ns);
        wanted_ns as f64 >= least_ns && !chosen.contains(&recorded(profile))
    };
    let saturated = passes.samples().threads.iter().filter(is_saturated);
    saturated
        .map(|profile| profile.schedule.running_ns as f64)
        .sum()
}

/// A busy period, or the part of one that was recorded and selected.
#[derive(Clone, Copy)]
struct Period {
    time: TimeRange,
    is_partial: bool,
}

impl Period {
    fn instance(self, thread: RecordedThread) -> Instance {
        Instance {
            is_partial: self.is_partial,
            ..Instance::on_thread(thread, None, self.time)
        }
    }
}

/// Passes on the thread's periods. Its start-up and its shutdown do not count as periods, and a period
/// in which system calls are missing is dropped.
fn read_periods(profile: &ThreadProfile, census: &ThreadCensus, mut each: impl FnMut(Period)) {
    let recording = profile.recording;
    let range = recording.range_with_lookback();
    let mut pass_on = |open: Period, to: u64| {
        // A thread that is named for each piece of work has that name in the middle of the period.
        let middle_ns = open.time.from.midpoint(to);
        if to < recording.range.from || recording.had_other_name(profile.thread.id, middle_ns) {
            return;
        }
        let whole = TimeRange {
            from: open.time.from,
            to: to.max(open.time.from),
        };
        let time = TimeRange {
            from: range.clamp(whole.from),
            to: range.clamp(whole.to),
        };
        if time.length() > 0 || (time == whole && !open.is_partial) {
            each(Period {
                time,
                is_partial: open.is_partial || time != whole,
            });
        }
    };
    let mut open: Option<Period> = None;
    // Whether the thread has found no work, and is on its way to another idle wait.
    let mut is_asking = false;
    // Whether the latest call is a wait for a lock that was not seen to return.
    let mut is_stuck = false;
    let mut may_have_joined_late = recording.joined_late();
    read_waits(recording, profile.thread.id, range, |wait, _| {
        if wait.gap_before.is_some_and(|gap| gap.from < range.to) {
            open = None;
        }
        if wait.call.is_none() {
            return;
        }
        is_stuck = wait.outcome.is_none() && wait.action() == Some(Action::Lock);
        if !census.is_idle(wait) {
            // The recorder has found the thread asleep in the middle of work that began before the recording did.
            if !wait.is_traced && std::mem::take(&mut may_have_joined_late) {
                open = Some(Period {
                    time: wait.time,
                    is_partial: true,
                });
            }
            return;
        }
        may_have_joined_late &= !wait.is_traced;
        if let Some(period) = open.take()
            && (!is_asking || wait.time.from.saturating_sub(period.time.from) >= LONGEST_ASKING_NS)
        {
            pass_on(period, wait.time.from);
        }
        let from = wait.time.to;
        open = wait.outcome.map(|_| Period {
            time: TimeRange { from, to: from },
            is_partial: false,
        });
        is_asking = wait.outcome == Some(Outcome::Failed)
            || wait.failed_channel.is_some()
            || wait.action() == Some(Action::Lock);
    });
    let last_ns = range.clamp(recording.end_of(profile.thread.process));
    let ended_ns = recording.end_of_thread(profile.thread.id);
    let outlives_range = ended_ns.map_or(profile.schedule.is_known, |ended_ns| ended_ns > range.to);
    if let Some(period) = open.filter(|_| outlives_range || is_stuck) {
        pass_on(
            Period {
                is_partial: true,
                ..period
            },
            ended_ns.unwrap_or(last_ns).min(last_ns),
        );
    }
}
