//! What one instance's time is charged to, before it is set against a typical one.

use rustc_hash::FxHashMap;
use taillight_recording::{ThreadId, TimeRange};

use crate::Symbol;
use crate::passes::requests::request::StageInterval;

/// A node of [`Paths`]. The default is the empty path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub symbol: Symbol,
    /// Whether it is known from a sample, and not as an open call, span or stage.
    pub is_sampled: bool,
}

#[derive(Default)]
pub struct Paths {
    nodes: Vec<(Path, Node)>,
    known: FxHashMap<(Path, Node), Path>,
}

impl Paths {
    pub fn child(&mut self, parent: Path, symbol: Symbol, is_sampled: bool) -> Path {
        let key = (parent, Node { symbol, is_sampled });
        *self.known.entry(key).or_insert_with(|| {
            self.nodes.push(key);
            Path(self.nodes.len() as u32)
        })
    }

    /// The innermost first.
    pub fn nodes(&self, path: Path) -> impl Iterator<Item = Node> {
        let at = |path: Path| self.nodes.get((path.0 as usize).checked_sub(1)?);
        std::iter::successors(at(path), move |it| at(it.0)).map(|it| it.1)
    }
}

/// Where a thread is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spot {
    pub path: Path,
    /// Whether the innermost call, span or stage on it is the instance or began within that.
    pub is_own: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Charge<'a> {
    Code(Spot),
    /// On a CPU, in no call or span, and too briefly to be sampled.
    Bare(Spot),
    /// Samples were due, and did not come.
    Unsampled(Spot, &'static str),
    Faults(Spot),
    /// With the system call, and the waker.
    Blocked(Spot, Option<&'a str>, Option<Symbol>),
    /// By a recorded thread, or else whether it had just been woken.
    Preempted(Result<ThreadId, bool>),
    Queued(Symbol),
    Recorder(&'static str),
}

pub const HOOKS: Charge = Charge::Recorder("hooks and probes");
pub const SETUP: Charge = Charge::Recorder("setting up");
pub const FULL_RING: Charge = Charge::Recorder("waiting on a full ring");
pub const PATCHING: Charge = Charge::Recorder("patching");
pub const LOST: Charge = Charge::Recorder("lost data");

#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub ns: f64,
    pub count: u64,
    /// Samples that back it, and samples that interrupted it although it is too short for them to say anything.
    pub samples: u64,
    pub interrupts: u64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.ns += other.ns;
        self.count += other.count;
        self.samples += other.samples;
        self.interrupts += other.interrupts;
    }
}

/// A time without a CPU, whose rival is yet to be found.
#[derive(Clone, Copy)]
pub struct Preemption {
    /// The rank whose own clock its time is on, if that is not the recording's.
    pub own_clock: Option<u32>,
    pub cpu: Option<u32>,
    pub time: TimeRange,
    pub was_woken: bool,
}

#[derive(Default)]
pub struct Tab<'a> {
    pub recording: usize,
    /// The server's thread that it follows, for a message of a load.
    pub server: Option<ThreadId>,
    pub ns: u64,
    pub charges: FxHashMap<Charge<'a>, Amount>,
    /// The calls and spans that began within it.
    pub calls: FxHashMap<Symbol, u64>,
    pub preemptions: Vec<Preemption>,
    /// The longest wait in each stage.
    pub waits: FxHashMap<Symbol, StageInterval>,
}

impl<'a> Tab<'a> {
    pub fn charge(&mut self, charge: Charge<'a>, ns: f64, count: u64) {
        if ns > 0.0 || count > 0 {
            *self.charges.entry(charge).or_default() += Amount {
                ns,
                count,
                ..Amount::default()
            };
        }
    }

    pub fn wait(&mut self, leg: StageInterval) {
        let delayed = u64::from(leg.delayed_ns).min(leg.to - leg.from);
        self.charge(SETUP, delayed as f64, 0);
        self.charge(
            Charge::Queued(leg.stage),
            (leg.to - leg.from - delayed) as f64,
            0,
        );
        let longest = self.waits.entry(leg.stage).or_insert(leg);
        if longest.to - longest.from < leg.to - leg.from {
            *longest = leg;
        }
    }
}
