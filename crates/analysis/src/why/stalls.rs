//! The times at which a busy thread made no progress, for programs with no calls or requests to go by.
//!
//! A sleep is a stall only between two busy stretches, since otherwise the thread may just have had
//! nothing to do. Where no thread is ever busy, all sleeps are listed.

use std::ops::ControlFlow;

use taillight_recording::{Delay, Event, State, TimeRange, Tracks};

use super::pool::{Instance, Pool};
use super::sweep::Ticker;
use crate::passes::requests::request::StageInterval;
use crate::passes::samples::profile::{SampleProfile, ThreadProfile};

const SHORTEST_NS: u64 = 50_000;
/// A thread that goes this long without sleeping is busy.
const BUSY_NS: u64 = 10_000_000;
/// Threads that want a CPU for under this share of what the busiest does are left out.
const BUSY_SHARE: f64 = 0.25;
/// A running thread has stalled when this many samples in a row do not come.
const MISSING_TICKS: u64 = 4;

/// Whether a stretch without sleep is long enough to make this sleep beside it a stall.
fn outweighs(awake_ns: u64, sleep: TimeRange) -> bool {
    awake_ns >= ((sleep.to - sleep.from) / 4).clamp(BUSY_NS, 10 * BUSY_NS)
}

/// Passes on each stall, with whether it is certain to be one.
fn find(it: &ThreadProfile, mut each: impl FnMut(TimeRange, bool)) {
    let ticker = Ticker::of(it.recording);
    // When the thread last woke, and last was seen to run. `away` is since when it has not, whether it sleeps,
    // and for how long it had been awake.
    let (mut woke, mut seen, mut away) = (None::<u64>, None::<u64>, None::<(u64, bool, u64)>);
    // A sleep that followed a busy stretch.
    let mut pending: Option<TimeRange> = None;
    it.recording.source.read(&[it.thread.id], Tracks::Samples, it.recording.range, |_, time, event| {
        let awake_ns = woke.filter(|_| away.is_none()).map_or(0, |woke| time.saturating_sub(woke));
        pending.take_if(|sleep| outweighs(awake_ns, *sleep)).into_iter().for_each(|sleep| each(sleep, true));
        let is_tick = matches!(event, Event::Sample { sampler, .. } if ticker.is_some_and(|it| it.clock == sampler));
        if let Some((from, ticker)) = seen.zip(ticker).filter(|_| is_tick || matches!(event, Event::State(_)))
            && time.saturating_sub(from) > MISSING_TICKS * ticker.period_ns
        {
            each(TimeRange { from, to: time }, true);
        }
        match event {
            Event::State(State::Running(_)) => {
                match away.take() {
                    Some((from, false, _)) => each(TimeRange { from, to: time }, true),
                    Some((from, true, awake_ns)) => {
                        let sleep = TimeRange { from, to: time };
                        each(sleep, false);
                        (pending, woke) = (outweighs(awake_ns, sleep).then_some(sleep), None);
                    }
                    None => {}
                }
                (woke, seen) = (woke.or(Some(time)), Some(time));
            }
            Event::State(state @ (State::Blocked | State::Preempted)) => {
                away = away.or(seen.take().map(|_| (time, state == State::Blocked, awake_ns)));
            }
            Event::State(_) => (woke, seen, away, pending) = (None, None, None, None),
            _ if is_tick => seen = seen.map(|_| time),
            _ => {}
        }
        ControlFlow::Continue(())
    });
}

/// When the runtime made the thread's ring. That is told only afterwards, and is no stall of the program's.
fn set_up(it: &ThreadProfile) -> Option<TimeRange> {
    let mut found = None;
    it.recording.source.read(
        &[it.thread.id],
        Tracks::Calls,
        TimeRange::ALL,
        |_, to, event| {
            if let Event::Delay {
                reason: Delay::Setup,
                ns,
            } = event
            {
                found = Some(TimeRange {
                    from: to.saturating_sub(ns),
                    to,
                });
            }
            if found.is_some() || event.is_hook() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        },
    );
    found
}

pub fn gather(profile: &SampleProfile, top: usize) -> Option<Pool> {
    let wanted = |it: &ThreadProfile| (it.schedule.running_ns + it.schedule.preempted_ns) as f64;
    let busiest = profile.threads.iter().map(wanted).fold(0.0, f64::max);
    let mut pools = [Pool::new(top), Pool::new(top)];
    for it in &profile.threads {
        let recording = profile
            .dataset
            .recordings
            .iter()
            .position(|recording| std::ptr::eq(recording, it.recording))?;
        let is_busy = wanted(it) >= BUSY_SHARE * busiest && it.schedule.running_ns >= 2 * BUSY_NS;
        let instance = |TimeRange { from, to }| {
            let legs = vec![StageInterval {
                from,
                to,
                thread: it.thread.id,
                ..StageInterval::default()
            }];
            Instance {
                recording,
                name: None,
                id: None,
                ns: to - from,
                legs,
            }
        };
        let (mut longest, set_up) = ([None::<TimeRange>; 2], set_up(it));
        find(it, |time, is_certain| {
            let (rank, window) = (usize::from(!(is_busy && is_certain)), it.recording.range);
            let is_own =
                set_up.is_none_or(|it| 2 * it.overlap(time.from, time.to) < time.to - time.from);
            if is_own
                && time.to >= time.from + SHORTEST_NS
                && window.contains(time.from)
                && window.contains(time.to)
            {
                pools[rank].add(time, || instance(time));
                longest[rank] = longest[rank]
                    .filter(|it| it.to - it.from >= time.to - time.from)
                    .or(Some(time));
            }
        });
        pools
            .iter_mut()
            .zip(longest)
            .for_each(|(pool, longest)| pool.pinned.extend(longest.map(instance)));
    }
    pools.into_iter().find(|pool| pool.durations.count() > 0)
}
