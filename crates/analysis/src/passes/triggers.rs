//! What the flight recorder makes of events as they pass: histograms of them all, and the slow ones.

use rustc_hash::FxHashMap;
use taillight_recording::{
    Event, Function, Histogram, Layer, MAX_DEPTH, NameKind, Nesting, ProcessId, Snapshot,
    SnapshotReason, Step, ThreadId, Trigger,
};

use crate::dataset::patterns::without_parameters;
use crate::passes::request_matcher::{Request, RequestMatcher, Sink, StageInterval};
use crate::stats::latencies::Latencies;
use crate::{Patterns, Symbol, near};

/// A window has about this many ordinary instances before the slow one, within these bounds.
const CONTROLS: u64 = 50;
const MARGIN_NS: (u64, u64) = (10_000_000, 2_000_000_000);
const BEFORE_MOMENT_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct Name {
    text: String,
    /// The least limit of the triggers that match it.
    over_ns: Option<u64>,
    /// Only if it is watched.
    latencies: Option<Box<Latencies>>,
    has_changed: bool,
}

/// By the ids of functions, which stand in for symbols.
struct Names {
    all: Vec<Name>,
    began_ns: u64,
    alarms: Vec<Snapshot>,
}

#[derive(Default)]
struct Process {
    tracker: RequestMatcher,
    /// Threads are read one after another, so their requests wait to be put in order. `None` is a loss.
    unordered: Vec<(Option<Step>, (Symbol, u64), StageInterval)>,
}

pub struct TriggerEvaluator {
    triggers: Vec<(Trigger, Patterns)>,
    names: Names,
    /// For each layer, what is open, and when it began.
    stacks: FxHashMap<ThreadId, [Vec<(Symbol, u64)>; 3]>,
    processes: FxHashMap<ProcessId, Process>,
    pub overflowed: bool,
}

impl Names {
    fn latencies(&mut self, name: Symbol) -> Option<&mut Latencies> {
        let name = self.all.get_mut(name.index())?;
        name.has_changed = true;
        name.latencies.as_deref_mut()
    }

    #[inline]
    fn time(&mut self, name: Symbol, from: u64, to: u64, legs: &[StageInterval]) {
        let (began_ns, ns) = (self.began_ns, to - from);
        let Some(latencies) = self.latencies(name) else {
            return;
        };
        latencies.add(
            from.saturating_sub(began_ns),
            to.saturating_sub(began_ns),
            legs,
        );
        let count = latencies.durations.count();
        let name = &self.all[name.index()];
        if name.over_ns.is_some_and(|limit| ns > limit) {
            let margin = (to.saturating_sub(began_ns) / count)
                .saturating_mul(CONTROLS)
                .clamp(MARGIN_NS.0, MARGIN_NS.1);
            let (from_ns, to_ns, name) = (
                from.saturating_sub(margin),
                to + MARGIN_NS.0,
                Some(name.text.clone()),
            );
            self.alarms.push(Snapshot {
                from_ns,
                to_ns,
                reason: SnapshotReason::Slow,
                name,
                time_ns: from,
                duration_ns: Some(ns),
            });
        }
    }
}

impl Sink for Names {
    fn finished(&mut self, request: &Request) {
        self.time(request.name, request.began, request.ended, request.legs);
    }

    fn unfinished(&mut self, name: Symbol, began: u64, until: u64) {
        let [began, until] = [began, until].map(|time| time.saturating_sub(self.began_ns));
        self.latencies(name)
            .into_iter()
            .for_each(|latencies| latencies.add_unfinished(began, until));
    }

    fn unmatched(&mut self, name: Symbol) {
        self.latencies(name)
            .into_iter()
            .for_each(|latencies| latencies.unmatched += 1);
    }
}

/// The window around something that has no duration.
pub fn moment(reason: SnapshotReason, name: Option<String>, time_ns: u64) -> Snapshot {
    let from_ns = if reason >= SnapshotReason::Signal {
        0
    } else {
        time_ns.saturating_sub(BEFORE_MOMENT_NS)
    };
    Snapshot {
        from_ns,
        to_ns: time_ns + MARGIN_NS.0,
        reason,
        name,
        time_ns,
        duration_ns: None,
    }
}

impl TriggerEvaluator {
    pub fn new(triggers: &[Trigger], began_ns: u64) -> Self {
        Self {
            triggers: triggers
                .iter()
                .map(|it| (it.clone(), Patterns::new([&it.name])))
                .collect(),
            names: Names {
                all: Vec::new(),
                began_ns,
                alarms: Vec::new(),
            },
            stacks: FxHashMap::default(),
            processes: FxHashMap::default(),
            overflowed: false,
        }
    }

    pub fn define(&mut self, function: Function) {
        let (index, text) = (function.id.0 as usize, function.name.unwrap_or_default());
        let over_ns = self
            .triggers
            .iter()
            .filter(|it| it.1.matches(&text))
            .map(|it| it.0.over_ns)
            .min();
        let is_watched = over_ns.is_some()
            || matches!(
                function.kind,
                NameKind::Span | NameKind::Uprobed | NameKind::Request
            );
        self.names
            .all
            .resize_with(self.names.all.len().max(index + 1), Name::default);
        self.names.all[index] = Name {
            text,
            over_ns,
            latencies: is_watched.then(Box::default),
            has_changed: false,
        };
    }

    /// Has `read` pass on the next events of one track.
    pub fn take(
        &mut self,
        process: ProcessId,
        thread: ThreadId,
        read: impl FnOnce(&mut dyn FnMut(u64, Event)),
    ) {
        let mut stacks = self.stacks.remove(&thread).unwrap_or_default();
        let (names, unordered) = (
            &mut self.names,
            &mut self.processes.entry(process).or_default().unordered,
        );
        read(&mut |time, event| match (event, event.nesting()) {
            (_, Some((layer, Nesting::Open(name, _)))) => {
                stacks[layer as usize].truncate(MAX_DEPTH);
                stacks[layer as usize].push((Symbol(name.0), time));
            }
            (_, Some((layer, Nesting::Close(ending)))) => {
                if let (Some((name, began)), None) = (stacks[layer as usize].pop(), ending) {
                    names.time(name, began, time, &[]);
                }
            }
            (
                Event::Request {
                    step,
                    name,
                    stage,
                    id,
                },
                _,
            ) => {
                let leg = StageInterval {
                    from: time,
                    thread,
                    stage: Symbol(stage.0),
                    ..StageInterval::default()
                };
                unordered.push((Some(step), (Symbol(name.0), id), leg));
            }
            (Event::Lost { .. }, _) => {
                [Layer::Call, Layer::Span]
                    .into_iter()
                    .for_each(|layer| stacks[layer as usize].clear());
                unordered.push((
                    None,
                    Default::default(),
                    StageInterval {
                        from: time,
                        ..StageInterval::default()
                    },
                ));
            }
            (Event::Trigger(name), _) => {
                let name = names.all.get(name.0 as usize).map(|name| name.text.clone());
                names.alarms.push(moment(SnapshotReason::Asked, name, time));
            }
            _ => {}
        });
        if stacks.iter().any(|stack| !stack.is_empty()) {
            self.stacks.insert(thread, stacks);
        }
    }

    /// Every event up to `time` has been taken. Returns the windows that are worth saving.
    pub fn advance(&mut self, time: u64) -> Vec<Snapshot> {
        for Process { tracker, unordered } in self.processes.values_mut() {
            unordered.sort_by_key(|it| it.2.from);
            for (step, request, leg) in
                unordered.drain(..unordered.partition_point(|it| it.2.from <= time))
            {
                match step {
                    Some(step) => tracker.step(step, request, leg, &mut self.names),
                    None => tracker.give_up(leg.from, &mut self.names),
                }
            }
            self.overflowed |= tracker.overflowed;
        }
        std::mem::take(&mut self.names.alarms)
    }

    /// Call this once the process's events have been advanced through.
    pub fn end(&mut self, process: ProcessId, time: u64) {
        if let Some(mut process) = self.processes.remove(&process) {
            process.tracker.give_up(time, &mut self.names);
        }
    }

    pub fn end_all(&mut self, time: u64) {
        self.processes
            .drain()
            .for_each(|(_, mut process)| process.tracker.give_up(time, &mut self.names));
    }

    /// Those that have changed since the last call.
    pub fn histograms(&mut self) -> impl Iterator<Item = Histogram> {
        (0..).zip(&mut self.names.all).filter_map(|(id, name)| {
            Some(
                name.latencies
                    .as_ref()
                    .filter(|_| std::mem::take(&mut name.has_changed))?
                    .to_histogram(Symbol(id)),
            )
        })
    }

    /// The name in each trigger that nothing timed has had, with the names that are near it.
    pub fn unheard_of(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        let timed = || {
            self.names.all.iter().filter(|name| {
                name.latencies
                    .as_ref()
                    .is_some_and(|it| it.durations.count() > 0)
            })
        };
        let unheard = self
            .triggers
            .iter()
            .filter(move |it| !timed().any(|name| it.1.matches(&name.text)));
        unheard.map(|(trigger, _)| {
            let names = self
                .names
                .all
                .iter()
                .map(|name| without_parameters(&name.text));
            (trigger.name.as_str(), near(&trigger.name, names))
        })
    }
}
