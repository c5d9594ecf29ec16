//! The flight recorder's pass. It is fed live events, keeps a histogram of each watched name over the
//! whole run, and asks for a snapshot around each instance that is slower than its trigger allows.
//!
//! Spans, uprobed calls and requests are always watched, and hooked calls if a trigger names them.
//! There is no catalog here, so a [`Symbol`] is simply a function id.
//!
//! An *instance* is one call, span or request.

use rustc_hash::FxHashMap;
use taillight_recording::{
    Change, Event, Function, FunctionId, Histogram, NameKind, OpenLayers, ProcessId, Snapshot,
    SnapshotReason, ThreadId, Trigger,
};

use super::requests::matcher::{RequestMatcher, RequestSink};
use super::requests::request::{Request, RequestEvent, RequestKey, StageInterval};
use crate::dataset::catalog::Symbol;
use crate::dataset::patterns::{Patterns, near, without_parameters};
use crate::stats::latencies::Latencies;

/// A snapshot starts about this many instances before the slow one, so that `why` has typical ones.
const EARLIER_INSTANCES: u64 = 50;
/// The bounds on that lead. A snapshot also ends the shorter of them after the slow instance.
const SHORTEST_MARGIN_NS: u64 = 10_000_000;
const LONGEST_MARGIN_NS: u64 = 2_000_000_000;
/// The lead of a snapshot around something that has no duration.
const BEFORE_MOMENT_NS: u64 = 1_000_000_000;

/// The snapshot around something that has no duration, such as a `TL_TRIGGER`. A signal or a crash
/// saves all that is still in memory.
pub fn snapshot_around(reason: SnapshotReason, name: Option<String>, time_ns: u64) -> Snapshot {
    let saves_all = reason >= SnapshotReason::Signal;
    Snapshot {
        from_ns: if saves_all {
            0
        } else {
            time_ns.saturating_sub(BEFORE_MOMENT_NS)
        },
        to_ns: time_ns + SHORTEST_MARGIN_NS,
        reason,
        name,
        time_ns,
        duration_ns: None,
    }
}

/// A function, or the name of a span, a request or the like.
#[derive(Default)]
struct Name {
    text: String,
    /// The least limit of the triggers that match the name.
    over_ns: Option<u64>,
    /// `None` unless the name is watched.
    latencies: Option<Box<Latencies>>,
    /// Whether `latencies` has changed since it was last handed out as a histogram.
    has_changed: bool,
}

/// Times the instances of each name.
struct Timings {
    /// What is kept of each name, indexed by function id.
    names: Vec<Name>,
    run_began_ns: u64,
    /// Those that have not been handed out yet.
    snapshots: Vec<Snapshot>,
}

impl Timings {
    /// The statistics of a watched name, for changing.
    fn latencies(&mut self, name: Symbol) -> Option<&mut Latencies> {
        let name = self.names.get_mut(name.index())?;
        name.has_changed = true;
        name.latencies.as_deref_mut()
    }

    fn since_start(&self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.run_began_ns)
    }

    /// Adds an instance that ran in `from..to`. Only a request has `intervals`.
    #[inline]
    fn add(&mut self, name: Symbol, from: u64, to: u64, intervals: &[StageInterval]) {
        let began = self.since_start(from);
        let ended = self.since_start(to);
        let Some(latencies) = self.latencies(name) else {
            return;
        };
        latencies.add(began, ended);
        for interval in intervals {
            latencies.add_stage(interval.stage_time());
        }
        let count = latencies.durations.count();

        let name = &self.names[name.index()];
        if name.over_ns.is_some_and(|limit| to - from > limit) {
            let spacing_ns = ended / count;
            let lead_ns = spacing_ns
                .saturating_mul(EARLIER_INSTANCES)
                .clamp(SHORTEST_MARGIN_NS, LONGEST_MARGIN_NS);
            self.snapshots.push(Snapshot {
                from_ns: from.saturating_sub(lead_ns),
                to_ns: to + SHORTEST_MARGIN_NS,
                reason: SnapshotReason::Slow,
                name: Some(name.text.clone()),
                time_ns: from,
                duration_ns: Some(to - from),
            });
        }
    }
}

impl RequestSink for Timings {
    fn finished(&mut self, request: &Request) {
        self.add(
            request.name,
            request.began,
            request.ended,
            request.intervals,
        );
    }

    fn unfinished(&mut self, name: Symbol, began: u64, until: u64) {
        let began = self.since_start(began);
        let until = self.since_start(until);
        if let Some(latencies) = self.latencies(name) {
            latencies.add_unfinished(began, until);
        }
    }

    fn unmatched(&mut self, name: Symbol) {
        if let Some(latencies) = self.latencies(name) {
            latencies.unmatched += 1;
        }
    }
}

/// An event that concerns a process's requests.
enum PendingEvent {
    Request(RequestEvent),
    /// Events were lost up to this time.
    Loss(u64),
}

impl PendingEvent {
    fn time_ns(&self) -> u64 {
        match *self {
            Self::Request(event) => event.time_ns,
            Self::Loss(time_ns) => time_ns,
        }
    }
}

#[derive(Default)]
struct ProcessRequests {
    matcher: RequestMatcher,
    /// Threads' chunks come one after another, so their events wait here to be put in order of time.
    pending: Vec<PendingEvent>,
}

struct OpenCall {
    name: Symbol,
    began: u64,
}

/// A trigger, with its name as a glob.
struct CompiledTrigger {
    trigger: Trigger,
    glob: Patterns,
}

/// Evaluates the flight recorder's triggers on live events.
pub struct TriggerEvaluator {
    triggers: Vec<CompiledTrigger>,
    timings: Timings,
    /// Only for threads that have something open.
    open: FxHashMap<ThreadId, OpenLayers<OpenCall>>,
    processes: FxHashMap<ProcessId, ProcessRequests>,
    /// Whether a process had too many requests open.
    pub overflowed: bool,
}

impl TriggerEvaluator {
    pub fn new(triggers: &[Trigger], run_began_ns: u64) -> Self {
        let compile = |trigger: &Trigger| CompiledTrigger {
            trigger: trigger.clone(),
            glob: Patterns::new([&trigger.name]),
        };
        Self {
            triggers: triggers.iter().map(compile).collect(),
            timings: Timings {
                names: Vec::new(),
                run_began_ns,
                snapshots: Vec::new(),
            },
            open: FxHashMap::default(),
            processes: FxHashMap::default(),
            overflowed: false,
        }
    }

    /// Learns a name. That must happen before its events are taken.
    pub fn define(&mut self, function: Function) {
        let text = function.name.unwrap_or_default();
        let matching = self
            .triggers
            .iter()
            .filter(|compiled| compiled.glob.matches(&text));
        let over_ns = matching.map(|compiled| compiled.trigger.over_ns).min();
        let is_watched = over_ns.is_some()
            || matches!(
                function.kind,
                NameKind::Span | NameKind::Uprobed | NameKind::Request
            );

        let names = &mut self.timings.names;
        let index = function.id.0 as usize;
        names.resize_with(names.len().max(index + 1), Name::default);
        names[index] = Name {
            text,
            over_ns,
            latencies: is_watched.then(Box::default),
            has_changed: false,
        };
    }

    /// Takes the next events of one track. `read` must pass each, with its time, to its argument.
    pub fn take(
        &mut self,
        process: ProcessId,
        thread: ThreadId,
        read: impl FnOnce(&mut dyn FnMut(u64, Event)),
    ) {
        let mut open = self.open.remove(&thread).unwrap_or_default();
        let timings = &mut self.timings;
        let pending = &mut self.processes.entry(process).or_default().pending;
        read(&mut |time_ns, event| {
            let change = open.follow(event, |opening| OpenCall {
                name: Symbol(opening.function.0),
                began: time_ns,
            });
            if let Change::Closed {
                call, ending: None, ..
            } = change
            {
                timings.add(call.name, call.began, time_ns, &[]);
            }
            match event {
                Event::Request {
                    step,
                    name,
                    stage,
                    id,
                } => {
                    let request = RequestKey {
                        name: Symbol(name.0),
                        id,
                    };
                    pending.push(PendingEvent::Request(RequestEvent {
                        time_ns,
                        thread,
                        step,
                        request,
                        stage: Symbol(stage.0),
                    }));
                }
                Event::Lost { .. } => pending.push(PendingEvent::Loss(time_ns)),
                Event::Trigger(name) => {
                    let name = timings
                        .names
                        .get(name.0 as usize)
                        .map(|name| name.text.clone());
                    timings
                        .snapshots
                        .push(snapshot_around(SnapshotReason::Asked, name, time_ns));
                }
                _ => {}
            }
        });
        if !open.is_empty() {
            self.open.insert(thread, open);
        }
    }

    /// Every event up to `time_ns` has been taken. Returns the snapshots that are now worth saving.
    pub fn advance(&mut self, time_ns: u64) -> Vec<Snapshot> {
        for ProcessRequests { matcher, pending } in self.processes.values_mut() {
            pending.sort_by_key(PendingEvent::time_ns);
            let due = pending.partition_point(|event| event.time_ns() <= time_ns);
            for event in pending.drain(..due) {
                match event {
                    PendingEvent::Request(event) => matcher.event(event, &mut self.timings),
                    PendingEvent::Loss(time_ns) => matcher.give_up(time_ns, &mut self.timings),
                }
            }
            self.overflowed |= matcher.overflowed;
        }
        std::mem::take(&mut self.timings.snapshots)
    }

    /// The process has ended, and [`Self::advance`] has passed its last event.
    pub fn end(&mut self, process: ProcessId, time_ns: u64) {
        if let Some(mut requests) = self.processes.remove(&process) {
            requests.matcher.give_up(time_ns, &mut self.timings);
        }
    }

    /// As [`Self::end`], for every process.
    pub fn end_all(&mut self, time_ns: u64) {
        for (_, mut requests) in self.processes.drain() {
            requests.matcher.give_up(time_ns, &mut self.timings);
        }
    }

    /// The histograms that have changed since the last call.
    pub fn histograms(&mut self) -> impl Iterator<Item = Histogram> {
        (0..).zip(&mut self.timings.names).filter_map(|(id, name)| {
            let latencies = name.latencies.as_ref()?;
            std::mem::take(&mut name.has_changed).then(|| latencies.to_histogram(FunctionId(id)))
        })
    }

    /// Each trigger's glob that has matched no timed instance, with the known names that are near it.
    pub fn unmatched_triggers(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        let names = &self.timings.names;
        let was_timed = |name: &Name| {
            name.latencies
                .as_ref()
                .is_some_and(|latencies| latencies.durations.count() > 0)
        };
        self.triggers
            .iter()
            .filter(move |compiled| {
                !names
                    .iter()
                    .any(|name| was_timed(name) && compiled.glob.matches(&name.text))
            })
            .map(|CompiledTrigger { trigger, .. }| {
                let known = names.iter().map(|name| without_parameters(&name.text));
                (trigger.name.as_str(), near(&trigger.name, known))
            })
    }
}
