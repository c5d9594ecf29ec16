//! One instance's time, split into buckets. `why`'s replay fills a breakdown, and its classifier
//! then compares the breakdown with typical ones.
//!
//! Invariant: each nanosecond of the instance is charged to exactly one bucket.
//!
//! An *instance* is one call, span, request, busy period or stall.

use rustc_hash::FxHashMap;
use taillight_recording::{ThreadId, TimeRange};

use super::instance::ExecutorHold;
use super::paths::Path;
use crate::dataset::catalog::Symbol;
use crate::dataset::stops::Stops;
use crate::passes::requests::request::StageInterval;
use crate::passes::waits::wording::Object;

/// Where in the program a thread is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub path: Path,
    /// Whether the path's innermost call, span or stage is the instance, or began inside it.
    pub is_in_instance: bool,
}

/// What had the CPU while a thread wanted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preemptor {
    Thread(ThreadId),
    /// No recorded thread had it. `was_woken` says that the waiting thread had just been woken.
    Unknown {
        was_woken: bool,
    },
}

/// Something that time is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeBucket<'a> {
    /// On a CPU, in code that a call, a span or a sample shows.
    Code(Location),
    /// On a CPU, in no call or span of the instance, and too briefly to be sampled.
    UntracedCode(Location),
    /// Samples were due, and did not come.
    Unsampled {
        location: Location,
        reason: &'static str,
    },
    PageFaults(Location),
    Blocked {
        location: Location,
        system_call: Option<&'a str>,
        object: Option<Object>,
        waker: Option<Symbol>,
    },
    Preempted(Preemptor),
    /// A request waited, with no thread working on it.
    Queued {
        stage: Symbol,
        is_await: bool,
    },
    /// A request waited, and its executor could not have polled it.
    Executor,
    /// The thread that was waited for had ended.
    Ended,
    /// Taillight's own doing, with the words that the user sees.
    Recorder(&'static str),
}

impl TimeBucket<'_> {
    pub const HOOKS: Self = Self::Recorder("hooks and probes");
    pub const SETUP: Self = Self::Recorder("setting up");
    pub const FULL_RING: Self = Self::Recorder("waiting on a full ring");
    pub const PATCHING: Self = Self::Recorder("patching");
    pub const STOPPED: Self = Self::Recorder("stopping the process to patch it");
    pub const LOST: Self = Self::Recorder("lost data");

    pub fn queued(wait: &StageInterval) -> Self {
        Self::Queued {
            stage: wait.stage,
            is_await: wait.is_await,
        }
    }

    /// The empty location, for a bucket that has none.
    pub fn location(self) -> Location {
        match self {
            Self::Code(location)
            | Self::UntracedCode(location)
            | Self::PageFaults(location)
            | Self::Unsampled { location, .. }
            | Self::Blocked { location, .. } => location,
            Self::Preempted(_)
            | Self::Queued { .. }
            | Self::Executor
            | Self::Ended
            | Self::Recorder(_) => Location::default(),
        }
    }

    /// The bucket without its location, its object and its waker, for comparing instances.
    pub fn generalized(mut self) -> Self {
        match &mut self {
            Self::Code(location)
            | Self::UntracedCode(location)
            | Self::PageFaults(location)
            | Self::Unsampled { location, .. } => *location = Location::default(),
            Self::Blocked {
                location,
                object,
                waker,
                ..
            } => {
                *object = None;
                *location = Location::default();
                *waker = None;
            }
            Self::Preempted(_)
            | Self::Queued { .. }
            | Self::Executor
            | Self::Ended
            | Self::Recorder(_) => {}
        }
        self
    }
}

/// What has been charged to one bucket.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charge {
    /// The time charged. It can be fractional, because time is divided equally among samples.
    pub ns: f64,
    /// The number of sleeps, preemptions or faults.
    pub count: u64,
    /// The number of samples that the time was shared among.
    pub samples: u64,
    /// The number of samples that interrupted code that was too brief to be judged by samples.
    pub interrupts: u64,
}

impl std::ops::AddAssign for Charge {
    fn add_assign(&mut self, other: Self) {
        self.ns += other.ns;
        self.count += other.count;
        self.samples += other.samples;
        self.interrupts += other.interrupts;
    }
}

/// A time in which a thread wanted a CPU and had none.
#[derive(Clone, Copy)]
pub struct Preemption {
    pub time: TimeRange,
    /// The CPU that the thread last ran on.
    pub cpu: Option<u32>,
    /// The thread's rank, if `time` is on that rank's clock and not the recording's.
    pub own_clock: Option<u32>,
    /// Whether the thread had just been woken.
    pub was_woken: bool,
}

/// A time in which an instance waited, perhaps for another thread.
#[derive(Clone, Copy, Debug)]
pub struct Holdup {
    pub time: TimeRange,
    pub kind: HoldupKind,
}

#[derive(Clone, Copy, Debug)]
pub enum HoldupKind {
    /// This thread slept.
    Sleep(ThreadId),
    /// This thread had the CPU, or had yet to take the request from its queue.
    HeldBy(ThreadId),
    /// This thread of the request's executor was busy.
    Executor { thread: ThreadId, is_inferred: bool },
}

/// The time of one instance, by bucket.
#[derive(Default)]
pub struct Breakdown<'a> {
    /// The index of the recording whose threads were replayed.
    pub recording: usize,
    /// For a message of `taillight load`: the server's thread that was replayed.
    pub server: Option<ThreadId>,
    pub duration_ns: u64,
    pub buckets: FxHashMap<TimeBucket<'a>, Charge>,
    /// How many calls and spans of each name began inside the instance.
    pub calls: FxHashMap<Symbol, u64>,
    /// Time that is not in a bucket yet, because its preemptor is still to be found.
    pub preemptions: Vec<Preemption>,
    pub holdups: FxHashMap<TimeBucket<'a>, Vec<Holdup>>,
    /// Only for a thread that held another up: the frames that were open when it ended the other's wait.
    pub final_path: Option<Path>,
    /// The longest wait in each stage.
    pub longest_waits: FxHashMap<Symbol, StageInterval>,
    /// The part of the blocked time in which the thread waited for work.
    pub idle_ns: u64,
    pub longest_hold: Option<ExecutorHold>,
}

impl<'a> Breakdown<'a> {
    pub fn add(&mut self, bucket: TimeBucket<'a>, amount: Charge) {
        *self.buckets.entry(bucket).or_default() += amount;
    }

    pub fn charge(&mut self, bucket: TimeBucket<'a>, ns: u64) {
        self.charge_counted(bucket, ns, 0);
    }

    /// Charges the time of `count` sleeps, preemptions or faults.
    pub fn charge_counted(&mut self, bucket: TimeBucket<'a>, ns: u64, count: u64) {
        if ns > 0 || count > 0 {
            let amount = Charge {
                ns: ns as f64,
                count,
                ..Charge::default()
            };
            self.add(bucket, amount);
        }
    }

    pub fn add_holdup(&mut self, bucket: TimeBucket<'a>, time: TimeRange, kind: HoldupKind) {
        /// The shorter ones of more than this many are not followed.
        const MOST_HOLDUPS: usize = 1024;
        let holdups = self.holdups.entry(bucket).or_default();
        holdups.push(Holdup { time, kind });
        if holdups.len() > 2 * MOST_HOLDUPS {
            holdups.sort_by_key(|holdup| std::cmp::Reverse(holdup.time.length()));
            holdups.truncate(MOST_HOLDUPS);
        }
    }

    /// Charges an interval in which no thread worked on the request.
    /// `stops` are those of the process that had the request.
    pub fn charge_wait(&mut self, wait: StageInterval, stops: Stops) {
        let stopped_ns = stops.overlap(wait.from, wait.to);
        self.charge(TimeBucket::STOPPED, stopped_ns);
        let waited_ns = wait.length() - stopped_ns;
        let delayed_ns = u64::from(wait.delayed_ns).min(waited_ns);
        self.charge(TimeBucket::SETUP, delayed_ns);
        self.charge(TimeBucket::queued(&wait), waited_ns - delayed_ns);
        let longest = self.longest_waits.entry(wait.stage).or_insert(wait);
        if longest.length() < wait.length() {
            *longest = wait;
        }
    }

    /// Charges a wait of which `hold` is a part.
    pub fn charge_held_wait(&mut self, wait: StageInterval, hold: ExecutorHold, stops: Stops) {
        let rest = StageInterval {
            behind: None,
            delayed_ns: 0,
            ..wait
        };
        self.charge_wait(
            StageInterval {
                to: hold.time.from,
                ..rest
            },
            stops,
        );
        self.charge_wait(
            StageInterval {
                from: hold.time.to,
                ..rest
            },
            stops,
        );
        let stopped_ns = stops.overlap(hold.time.from, hold.time.to);
        self.charge(TimeBucket::STOPPED, stopped_ns);
        self.charge(TimeBucket::Executor, hold.time.length() - stopped_ns);
        let ExecutorHold {
            thread,
            is_inferred,
            ..
        } = hold;
        self.add_holdup(
            TimeBucket::Executor,
            hold.time,
            HoldupKind::Executor {
                thread,
                is_inferred,
            },
        );
        if (self.longest_hold).is_none_or(|longest| longest.time.length() < hold.time.length()) {
            self.longest_hold = Some(hold);
        }
    }

    /// The duration, less all that is in buckets. Below zero, time was charged twice.
    pub fn unattributed_ns(&self) -> f64 {
        let charged_ns: f64 = self.buckets.values().map(|amount| amount.ns).sum();
        self.duration_ns as f64 - charged_ns
    }

    /// Whether the invariant holds, to the precision of `f64`.
    pub fn adds_up(&self) -> bool {
        const RELATIVE_ERROR: f64 = 1e-10;
        self.unattributed_ns().abs() < 0.5 + RELATIVE_ERROR * self.duration_ns as f64
    }
}
