//! Finds *stalls*: times in which a busy thread made no progress. `why` explains those for a program
//! that has no calls or requests to go by.
//!
//! A stall is a preemption, a run of missing samples, or a sleep between two busy stretches. In any
//! other sleep the thread may just have had nothing to do, so those are listed only if nothing else is.

use std::ops::ControlFlow;

use taillight_recording::{Delay, Event, State, TimeRange, Tracks};

use super::instance::{Instance, RecordedThread};
use super::reservoir::Reservoir;
use super::sample_clock::SampleClock;
use crate::passes::samples::profile::{SampleProfile, ThreadProfile};

const SHORTEST_STALL_NS: u64 = 50_000;
/// A stretch without sleep is busy if it lasts at least the adjacent sleep's length divided by this.
/// That threshold is clamped to the next two constants.
const SLEEP_PER_BUSY: u64 = 4;
const SHORTEST_BUSY_NS: u64 = 10_000_000;
const ALWAYS_BUSY_NS: u64 = 100_000_000;
/// A thread is busy if it ran this long, and wanted a CPU for this share of the busiest thread's time.
const BUSY_THREAD_NS: u64 = 20_000_000;
const BUSY_THREAD_SHARE: f64 = 0.25;
/// A running thread has stalled when this many samples in a row do not come.
const MISSING_TICKS: u64 = 4;

/// The threads' stalls, of which at least the `top` longest are kept. `None` if there are none.
pub fn gather(profile: &SampleProfile, top: usize) -> Option<Reservoir> {
    let runnable_ns =
        |thread: &ThreadProfile| (thread.schedule.running_ns + thread.schedule.preempted_ns) as f64;
    let busiest_ns = profile.threads.iter().map(runnable_ns).fold(0.0, f64::max);
    let mut certain = Reservoir::new(top);
    let mut possible = Reservoir::new(top);
    for thread in &profile.threads {
        let is_busy = runnable_ns(thread) >= BUSY_THREAD_SHARE * busiest_ns
            && thread.schedule.running_ns >= BUSY_THREAD_NS;
        let times = thread.recording.times(thread.thread.id);
        let earliest_ns = thread.recording.range_with_lookback().from;
        let setup = ring_setup(thread);
        let mut certain_of_thread = ThreadStalls::new(thread, &mut certain);
        let mut possible_of_thread = ThreadStalls::new(thread, &mut possible);
        find(thread, |time, certainty| {
            let is_mostly_setup =
                setup.is_some_and(|setup| 2 * setup.overlap(time.from, time.to) >= time.length());
            let is_selected = time.from >= earliest_ns && times.contains(time.to);
            if time.length() < SHORTEST_STALL_NS || is_mostly_setup || !is_selected {
                return;
            }
            if is_busy && certainty == Certainty::Certain {
                certain_of_thread.add(time);
            } else {
                possible_of_thread.add(time);
            }
        });
        certain_of_thread.pin_longest();
        possible_of_thread.pin_longest();
    }
    [certain, possible]
        .into_iter()
        .find(|reservoir| reservoir.durations.count() > 0)
}

/// Adds one thread's stalls to a reservoir.
struct ThreadStalls<'a> {
    thread: RecordedThread,
    reservoir: &'a mut Reservoir,
    longest: Option<TimeRange>,
}

impl<'a> ThreadStalls<'a> {
    fn new(profile: &ThreadProfile, reservoir: &'a mut Reservoir) -> Self {
        Self {
            thread: RecordedThread::new(profile.recording, profile.thread),
            reservoir,
            longest: None,
        }
    }

    fn add(&mut self, time: TimeRange) {
        self.reservoir
            .add(time, || Instance::stall(self.thread, time));
        if self
            .longest
            .is_none_or(|longest| longest.length() < time.length())
        {
            self.longest = Some(time);
        }
    }

    /// Has the thread's longest stall listed, so that one thread does not fill the whole list.
    fn pin_longest(self) {
        if let Some(time) = self.longest {
            self.reservoir
                .pinned
                .push(Instance::stall(self.thread, time));
        }
    }
}

/// When the runtime made the thread's ring buffer, which is no stall of the program's.
fn ring_setup(profile: &ThreadProfile) -> Option<TimeRange> {
    let mut setup = None;
    let source = &profile.recording.source;
    source.read(
        &[profile.thread.id],
        Tracks::Calls,
        TimeRange::ALL,
        |_, time, event| match event {
            Event::Delay {
                reason: Delay::Setup,
                ns,
            } => {
                setup = Some(TimeRange {
                    from: time.saturating_sub(ns),
                    to: time,
                });
                ControlFlow::Break(())
            }
            _ if event.is_hook() => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        },
    );
    setup
}

#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Certain,
    /// A sleep. It is reported again as certain if it proves to lie between two busy stretches.
    Possible,
}

/// Passes each of the thread's stalls to `report`.
fn find(profile: &ThreadProfile, report: impl FnMut(TimeRange, Certainty)) {
    let recording = profile.recording;
    let mut finder = StallFinder {
        report,
        clock: SampleClock::of(recording),
        awake_since: None,
        last_seen_running: None,
        off_cpu: None,
        sleep_after_busy: None,
    };
    let source = &recording.source;
    source.read(
        &[profile.thread.id],
        Tracks::Samples,
        recording.range,
        |_, time, event| {
            finder.follow(time, event);
            ControlFlow::Continue(())
        },
    );
}

/// Whether a stretch of `awake_ns` without sleep is long enough to make the `sleep` beside it a stall.
fn is_busy_beside(awake_ns: u64, sleep: TimeRange) -> bool {
    awake_ns >= (sleep.length() / SLEEP_PER_BUSY).clamp(SHORTEST_BUSY_NS, ALWAYS_BUSY_NS)
}

/// How a thread left its CPU.
enum SwitchOut {
    Preempted {
        since: u64,
    },
    /// `awake_ns` is how long the thread had gone without sleep.
    Asleep {
        since: u64,
        awake_ns: u64,
    },
}

/// Follows one thread's track of samples.
struct StallFinder<F> {
    report: F,
    clock: Option<SampleClock>,
    /// When the latest sleep ended.
    awake_since: Option<u64>,
    /// While the thread is on a CPU: the time of its latest sample, or of its switch to the CPU.
    last_seen_running: Option<u64>,
    off_cpu: Option<SwitchOut>,
    /// The latest sleep, if a busy stretch came before it and one may yet follow.
    sleep_after_busy: Option<TimeRange>,
}

impl<F: FnMut(TimeRange, Certainty)> StallFinder<F> {
    fn follow(&mut self, time: u64, event: Event) {
        let awake_ns = match self.awake_since {
            Some(since) if self.off_cpu.is_none() => time.saturating_sub(since),
            _ => 0,
        };
        if let Some(sleep) = self
            .sleep_after_busy
            .take_if(|sleep| is_busy_beside(awake_ns, *sleep))
        {
            (self.report)(sleep, Certainty::Certain);
        }
        match event {
            Event::State(state) => {
                self.report_missing_ticks(time);
                self.change_state(time, state, awake_ns);
            }
            Event::Sample { sampler, .. }
                if self.clock.is_some_and(|clock| clock.sampler == sampler) =>
            {
                self.report_missing_ticks(time);
                if let Some(last_seen) = &mut self.last_seen_running {
                    *last_seen = time;
                }
            }
            _ => {}
        }
    }

    fn report_missing_ticks(&mut self, time: u64) {
        if let Some(from) = self.last_seen_running
            && let Some(clock) = self.clock
            && time.saturating_sub(from) > MISSING_TICKS * clock.period_ns
        {
            (self.report)(TimeRange { from, to: time }, Certainty::Certain);
        }
    }

    fn change_state(&mut self, time: u64, state: State, awake_ns: u64) {
        let was_running = self.last_seen_running.take().is_some();
        match state {
            State::Running(_) => self.resume(time),
            State::Blocked if was_running => {
                self.off_cpu = Some(SwitchOut::Asleep {
                    since: time,
                    awake_ns,
                })
            }
            State::Preempted if was_running => {
                self.off_cpu = Some(SwitchOut::Preempted { since: time })
            }
            State::Blocked | State::Preempted => {}
            State::Unknown | State::Gone => {
                self.awake_since = None;
                self.off_cpu = None;
                self.sleep_after_busy = None;
            }
        }
    }

    /// The thread gets a CPU.
    fn resume(&mut self, time: u64) {
        match self.off_cpu.take() {
            Some(SwitchOut::Preempted { since }) => {
                (self.report)(
                    TimeRange {
                        from: since,
                        to: time,
                    },
                    Certainty::Certain,
                );
            }
            Some(SwitchOut::Asleep { since, awake_ns }) => {
                let sleep = TimeRange {
                    from: since,
                    to: time,
                };
                (self.report)(sleep, Certainty::Possible);
                self.sleep_after_busy = is_busy_beside(awake_ns, sleep).then_some(sleep);
                self.awake_since = Some(time);
            }
            None => {}
        }
        self.awake_since.get_or_insert(time);
        self.last_seen_running = Some(time);
    }
}
