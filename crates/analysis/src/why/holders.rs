//! Splits a sleep by who held the sleeper up.
//!
//! A lock's holder shows itself when it lets go, because it must then wake a sleeper. So a wait for a lock
//! is cut at every wake on that lock, and each part goes to the thread that ended it. Any other wait goes
//! whole to the thread whose call ended it. What is left after that call is the time to wake up.

use taillight_recording::{Action, Channel, Outcome, ThreadId, TimeRange, Waker};

use super::signals::{Signal, Signals};
use super::sleeps::KnownSleep;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A recorded thread, or an outside one.
    Thread { id: ThreadId, is_inferred: bool },
    /// The sleeper had been woken, and had yet to run on this CPU.
    WakingUp { cpu: Option<u32> },
    /// The chain ends here, for this reason if it needs one.
    Nobody(Option<&'static str>),
}

pub const OUTSIDE: &str = "what ended the wait is outside the recording";
const TIMED_OUT: &str = "until its timeout";
pub const MISSING: &str = "the calls that may have ended the wait were not all recorded";

/// A part of a sleep.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub time: TimeRange,
    pub holder: Holder,
}

/// The channels on which a signal may end the wait, the likeliest first.
pub fn channels(known: &KnownSleep) -> impl Iterator<Item = Channel> {
    let wait = known.wait;
    let own = wait.call.and_then(|call| call.awaits);
    [wait.failed_channel, wait.next_channel, own]
        .into_iter()
        .flatten()
}

/// The time in which a signal may have ended the sleep. It begins a little before the sleep, because a
/// system call checks its condition first, and a signal may come between the check and the sleep.
pub fn window(known: &KnownSleep) -> TimeRange {
    /// The most time that is thought to pass between the check and the sleep.
    const CHECK_TO_SLEEP_NS: u64 = 20_000;
    let time = known.sleep.time;
    TimeRange {
        from: time
            .from
            .saturating_sub(CHECK_TO_SLEEP_NS)
            .max(known.wait.time.from)
            .min(time.from),
        ..time
    }
}

/// The segments of the whole sleep of `waiter`, in order.
pub fn split(known: &KnownSleep, waiter: ThreadId, signals: &Signals) -> Vec<Segment> {
    let KnownSleep { sleep, wait, .. } = known;
    let whole = |holder| {
        vec![Segment {
            time: sleep.time,
            holder,
        }]
    };
    let may_be_missing = signals.may_be_missing(sleep.time, waiter);
    let found = channels(known).map(|channel| signals.during(channel, window(known), waiter));
    let mut found = found.filter(|signals| !signals.is_empty());
    let is_lock = wait.action() == Some(Action::Lock);
    // Of a poll's channels, the one that was signalled first woke it.
    let on_channel = if wait.action() == Some(Action::Poll) {
        found.min_by_key(|signals| signals[0].time.from)
    } else {
        found.next()
    };
    let waker = match sleep.waker {
        Some(Waker::Thread(id)) => Some(id),
        _ => None,
    };

    if let Some(found) = on_channel.filter(|_| is_lock || !wait.has_timed_out()) {
        let (ends, is_inferred) = if is_lock {
            (found, may_be_missing)
        } else {
            let signal = ending_signal(&found, wait.action(), waker);
            let is_certain = found.iter().all(|other| other.thread == signal.thread);
            (
                vec![signal],
                waker != Some(signal.thread) && (may_be_missing || !is_certain),
            )
        };
        let rest = match wait.has_timed_out() {
            true => Holder::Nobody(Some(TIMED_OUT)),
            false => Holder::WakingUp {
                cpu: sleep.next_cpu,
            },
        };
        return cut_at(sleep.time, &ends, is_inferred, rest);
    }
    match (wait.holder, waker) {
        (Some(id), _) => whole(Holder::Thread {
            id,
            is_inferred: is_lock && may_be_missing,
        }),
        _ if wait.outcome == Some(Outcome::TimedOut) => whole(Holder::Nobody(Some(TIMED_OUT))),
        _ if wait.has_timed_out() || wait.action() == Some(Action::File) => {
            whole(Holder::Nobody(None))
        }
        // The last to let go of a lock may have waited for it too, and is then followed in turn.
        (None, Some(id)) => whole(Holder::Thread {
            id,
            is_inferred: false,
        }),
        _ if wait.call.is_none() || sleep.waker.is_some() => whole(Holder::Nobody(None)),
        _ if may_be_missing => whole(Holder::Nobody(Some(MISSING))),
        _ if wait.is_traced && wait.outcome.is_none() => whole(Holder::Nobody(None)),
        _ => whole(Holder::Nobody(Some(OUTSIDE))),
    }
}

/// The one of `signals` that most likely ended a wait. `waker` is the scheduler's record of who did.
fn ending_signal(signals: &[Signal], action: Option<Action>, waker: Option<ThreadId>) -> Signal {
    // Any data wakes a reader. A writer needs enough room, and a condition may wake others first.
    let likeliest = match action {
        Some(Action::Receive | Action::Poll) => signals[0],
        _ => signals[signals.len() - 1],
    };
    let by_waker = signals
        .iter()
        .rfind(|signal| Some(signal.thread) == waker && likeliest.thread != signal.thread);
    by_waker.copied().unwrap_or(likeliest)
}

/// Cuts `time` at each of `ends`. Each part goes to the thread whose signal ends it, and the last to `rest`.
fn cut_at(time: TimeRange, ends: &[Signal], is_inferred: bool, rest: Holder) -> Vec<Segment> {
    let mut from = time.from;
    let mut segments = Vec::new();
    for signal in ends {
        let to = time.clamp(signal.time.from);
        segments.push(Segment {
            time: TimeRange { from, to },
            holder: Holder::Thread {
                id: signal.thread,
                is_inferred,
            },
        });
        from = to;
    }
    segments.push(Segment {
        time: TimeRange { from, ..time },
        holder: rest,
    });
    segments
}
