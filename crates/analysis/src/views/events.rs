//! The raw sequence of events, merged by time.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{
    self as recording, Delay, Ending, Event, Layer, MAX_DEPTH, Muting, Nesting, Role, State,
    ThreadId, TraceLevel, Tracks,
};

use crate::dataset::recording::Recording;
use crate::{Dataset, Symbol, ThreadName, Trust};

const STATES: [&str; 5] = ["running", "preempted", "blocked", "ended", "unknown"];

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Row<'a> {
    /// From the start of the recording.
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub thread: &'a str,
    pub cpu: Option<u32>,
    pub event: &'static str,
    pub name: Option<&'a str>,
    /// The innermost traced call around this one.
    pub caller: Option<&'a str>,
    pub depth: usize,
    /// As recorded, with the hooks' cost in it.
    pub raw_ns: Option<u64>,
    pub lost_events: Option<u64>,
    /// A request's.
    pub id: Option<u64>,
    pub stage: Option<&'a str>,
    /// A counter's.
    pub value: Option<i64>,
    /// Those of another tracer's event.
    pub fields: Option<&'a str>,
    #[serde(skip)]
    pub layer: Layer,
}

struct ThreadState {
    name: ThreadName,
    cpu: Option<u32>,
    /// By layer, what is open, with when it began if that was seen.
    open: [Vec<(Symbol, Option<u64>)>; 3],
    /// The scheduler's state before the window.
    before: Option<&'static str>,
}

/// What an event comes to. `symbol` is `None` where it concerns no function.
#[derive(Default)]
struct Step {
    event: &'static str,
    symbol: Option<Symbol>,
    raw_ns: Option<u64>,
    lost_events: Option<u64>,
    /// How many of the open calls are around it.
    depth: usize,
    layer: Layer,
}

impl ThreadState {
    fn nest(
        &mut self,
        recording: &Recording,
        time: u64,
        layer: Layer,
        nesting: Nesting,
    ) -> Option<Step> {
        let open = &mut self.open[layer as usize];
        let [enter, exit] = if layer == Layer::Span {
            ["span_begin", "span_end"]
        } else {
            ["enter", "exit"]
        };
        match nesting {
            Nesting::Open(recording::Opening {
                function, entered, ..
            }) => {
                open.truncate(MAX_DEPTH - 1);
                let (symbol, depth) = (recording.symbols.get(function), open.len());
                open.push((symbol, entered.then_some(time)));
                Some(Step {
                    event: if entered { enter } else { "open" },
                    symbol: Some(symbol),
                    depth,
                    layer,
                    ..Step::default()
                })
            }
            Nesting::Close { ending, .. } => {
                let (symbol, began) = open.pop()?;
                let event = ending.map_or(exit, |ending| match ending {
                    Ending::Inferred => "exit_inferred",
                    Ending::Unseen => "exit_unseen",
                    Ending::Unfinished => "unfinished",
                });
                let raw_ns = began.filter(|_| ending.is_none()).map(|began| time - began);
                Some(Step {
                    event,
                    symbol: Some(symbol),
                    raw_ns,
                    lost_events: None,
                    depth: open.len(),
                    layer,
                })
            }
        }
    }

    fn step(&mut self, recording: &Recording, time: u64, event: Event) -> Option<Step> {
        if let Some(nesting) = event.nesting() {
            let layer = nesting.layer();
            return self.nest(recording, time, layer, nesting);
        }
        for layer in [Layer::Call, Layer::Span, Layer::Uprobe]
            .into_iter()
            .filter(|&layer| event.forgets(layer))
        {
            self.open[layer as usize].clear();
        }
        let depth = self.open[Layer::Call as usize].len();
        let plain = |event| Step {
            event,
            depth,
            ..Step::default()
        };
        let about = |event, function| Step {
            symbol: Some(recording.symbols.get(function)),
            ..plain(event)
        };
        Some(match event {
            Event::Request { step, name, .. } => match step {
                recording::Step::Begin => about("request_begin", name),
                recording::Step::Wait => about("request_wait", name),
                recording::Step::Stage => about("request_stage", name),
                recording::Step::End => about("request_end", name),
            },
            Event::Value { name, .. } => about("counter", name),
            Event::Trigger(name) => about("trigger", name),
            Event::Tracepoint { name, .. } => about("tracepoint", name),
            Event::Woken(by) => Step {
                symbol: Some(recording.waker(by)),
                ..plain("woken")
            },
            Event::Stray(function) => about("exit_only", function),
            Event::Lost { events } => Step {
                lost_events: Some(events),
                ..plain("lost")
            },
            Event::Gap => plain(if recording.snapshots.is_some() {
                "not_saved"
            } else {
                "damaged"
            }),
            Event::Delay {
                reason: Delay::Wait,
                ns,
            } => Step {
                raw_ns: Some(ns),
                ..plain("recorder_wait")
            },
            Event::Delay {
                reason: Delay::Patching,
                ns,
            } => Step {
                raw_ns: Some(ns),
                ..plain("patching")
            },
            Event::Muting { function, state } => about(
                if state == Muting::Traced {
                    "unmuted"
                } else {
                    "muted"
                },
                function,
            ),
            Event::Level(TraceLevel::Unmuted) => plain("window"),
            Event::Level(TraceLevel::Normal) => plain("recording"),
            Event::Level(TraceLevel::Off) => plain("stopped"),
            Event::State(state) => {
                self.cpu = match state {
                    State::Running(cpu) => Some(cpu),
                    State::Unknown => None,
                    _ => self.cpu,
                };
                plain(
                    STATES[match state {
                        State::Running(_) => 0,
                        State::Preempted => 1,
                        State::Blocked => 2,
                        State::Gone => 3,
                        State::Unknown => 4,
                    }],
                )
            }
            Event::Sample { sampler, stack, .. } => {
                let is_fault = recording.fault_counter().is_some_and(|it| it.id == sampler);
                let is_sample = recording
                    .sampler()
                    .is_some_and(|it| it.id == sampler && it.role != Role::Counter);
                let event = if is_sample {
                    "sample"
                } else {
                    is_fault.then_some("page_fault")?
                };
                Step {
                    symbol: Some(recording.stacks.leaf(stack)),
                    ..plain(event)
                }
            }
            Event::Missed { records } => Step {
                lost_events: Some(records),
                ..plain("lost")
            },
            _ => return None,
        })
    }
}

impl ThreadState {
    fn row<'a>(&'a self, dataset: &'a Dataset, time_ns: u64, step: &Step) -> Row<'a> {
        let caller = step
            .depth
            .checked_sub(1)
            .and_then(|depth| self.open[step.layer as usize].get(depth));
        let Step {
            event,
            depth,
            raw_ns,
            lost_events,
            layer,
            ..
        } = *step;
        Row {
            time_ns,
            pid: self.name.pid,
            tid: self.name.tid,
            thread: &self.name.thread,
            cpu: self.cpu,
            event,
            name: step.symbol.map(|symbol| dataset.catalog.name(symbol)),
            caller: caller.map(|open| dataset.catalog.name(open.0)),
            depth,
            raw_ns,
            lost_events,
            layer,
            ..Row::default()
        }
    }

    /// What was open, and the scheduler's state, as the window began.
    fn restate(&self) -> Vec<Step> {
        let of_layer = |layer: Layer| {
            self.open[layer as usize]
                .iter()
                .enumerate()
                .map(move |(depth, open)| Step {
                    event: "open",
                    symbol: Some(open.0),
                    depth,
                    layer,
                    ..Step::default()
                })
        };
        let state = self.before.map(|event| Step {
            event,
            ..Step::default()
        });
        [Layer::Call, Layer::Span, Layer::Uprobe]
            .into_iter()
            .flat_map(of_layer)
            .chain(state)
            .collect()
    }
}

fn detailed<'a>(
    row: Row<'a>,
    event: Event,
    dataset: &'a Dataset,
    recording: &Recording,
) -> Row<'a> {
    let unless =
        |name, other| (other != name).then(|| dataset.catalog.name(recording.symbols.get(other)));
    match event {
        Event::Request {
            name, stage, id, ..
        } => Row {
            id: Some(id),
            stage: unless(name, stage),
            ..row
        },
        Event::Value { value, .. } => Row {
            value: Some(value),
            ..row
        },
        Event::Tracepoint { name, fields } => Row {
            fields: unless(name, fields),
            ..row
        },
        _ => row,
    }
}

/// Passes each selected event to `each`, one recording after another, until it breaks.
pub fn events(dataset: &Dataset, mut each: impl FnMut(&Row) -> ControlFlow<()>) -> Trust {
    let (mut lost, mut has_stopped) = (0_u64, false);
    let wanted = |step: &Step| {
        step.symbol.map_or(
            dataset.filter.name.is_none() || !STATES.contains(&step.event),
            |symbol| dataset.is_named(symbol),
        )
    };
    for recording in &dataset.recordings {
        let ids: Vec<ThreadId> = recording
            .selected
            .values()
            .flat_map(|process| process.threads.iter().chain(&process.control))
            .copied()
            .collect();
        let state = |id| ThreadState {
            name: recording.thread_name(&recording.source.definitions.threads[&id]),
            cpu: None,
            open: Default::default(),
            before: None,
        };
        let (mut threads, mut has_begun) = (FxHashMap::<ThreadId, ThreadState>::default(), false);
        let mut pass_on = |row: &Row| {
            has_stopped = has_stopped || each(row).is_break();
            has_stopped
        };
        recording
            .source
            .read(&ids, Tracks::Both, recording.range, |id, time, event| {
                if time >= recording.range.from && !std::mem::replace(&mut has_begun, true) {
                    for id in &ids {
                        let Some(thread) = threads.get(id) else {
                            continue;
                        };
                        for step in thread.restate().iter().filter(|step| wanted(step)) {
                            pass_on(&thread.row(
                                dataset,
                                recording.range.from.saturating_sub(recording.origin),
                                step,
                            ));
                        }
                    }
                }
                if time > recording.range.to {
                    return ControlFlow::Break(());
                }
                let thread = threads.entry(id).or_insert_with(|| state(id));
                let Some(step) = thread.step(recording, time, event).filter(wanted) else {
                    return ControlFlow::Continue(());
                };
                if !has_begun {
                    if let Event::State(_) = event {
                        thread.before =
                            Some(step.event).filter(|state| STATES[..3].contains(state));
                    }
                    return ControlFlow::Continue(());
                } else if let Event::Lost { events } = event {
                    lost = lost.saturating_add(events);
                }
                let row = detailed(
                    thread.row(dataset, time.saturating_sub(recording.origin), &step),
                    event,
                    dataset,
                    recording,
                );
                if pass_on(&row) {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
    }
    dataset.trust(lost)
}
