//! The raw sequence of events, merged by time.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Delay, Ending, Event, Level, MAX_DEPTH, Muting, Role, State, ThreadId, Tracks};

use crate::study::Input;
use crate::{Study, Symbol, ThreadName, Trust};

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
}

struct ThreadState {
    name: ThreadName,
    cpu: Option<u32>,
    /// Each open call, with when it began if that was seen.
    open: Vec<(Symbol, Option<u64>)>,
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
}

impl ThreadState {
    fn step(&mut self, input: &Input, time: u64, event: Event) -> Option<Step> {
        let plain = |event| Step { event, depth: self.open.len(), ..Step::default() };
        let about = |event, function| Step { symbol: Some(input.symbols.get(function)), ..plain(event) };
        Some(match event {
            Event::Enter { function, .. } | Event::Resume { function, .. } => {
                let (step, entered) = (about("enter", function), matches!(event, Event::Enter { .. }));
                self.open.truncate(MAX_DEPTH - 1);
                self.open.push((input.symbols.get(function), entered.then_some(time)));
                entered.then_some(step)?
            }
            Event::Exit | Event::Close(_) => {
                let (symbol, began) = self.open.pop()?;
                let (event, began) = match event {
                    Event::Close(Ending::Inferred) => ("exit_inferred", None),
                    Event::Close(Ending::Unseen) => ("exit_unseen", None),
                    Event::Close(Ending::Unfinished) => ("unfinished", None),
                    _ => ("exit", began),
                };
                Step {
                    event,
                    symbol: Some(symbol),
                    raw_ns: began.map(|began| time - began),
                    lost_events: None,
                    depth: self.open.len(),
                }
            }
            Event::Stray(function) => about("exit_only", function),
            Event::Lost { events } => Step { lost_events: Some(events), ..plain("lost") },
            Event::Gap => {
                self.open.clear();
                Step { event: "damaged", ..Step::default() }
            }
            Event::Delay { reason: Delay::Wait, ns } => Step { raw_ns: Some(ns), ..plain("recorder_wait") },
            Event::Delay { reason: Delay::Patching, ns } => Step { raw_ns: Some(ns), ..plain("patching") },
            Event::Muting { function, state } => {
                about(if state == Muting::Traced { "unmuted" } else { "muted" }, function)
            }
            Event::Level(Level::Window) => plain("window"),
            Event::Level(Level::Normal) => plain("recording"),
            Event::Level(Level::Off) => plain("stopped"),
            Event::State(state) => {
                self.cpu = match state {
                    State::Running(cpu) => Some(cpu),
                    State::Unknown => None,
                    _ => self.cpu,
                };
                plain(match state {
                    State::Running(_) => "running",
                    State::Preempted => "preempted",
                    State::Blocked => "blocked",
                    State::Gone => "ended",
                    State::Unknown => "unknown",
                })
            }
            Event::Sample { sampler, stack, .. } => {
                let is_fault = input.fault_counter().is_some_and(|it| it.id == sampler);
                let is_sample = input.sampler().is_some_and(|it| it.id == sampler && it.role != Role::Counter);
                let event = if is_sample { "sample" } else { is_fault.then_some("page_fault")? };
                Step { symbol: Some(input.stacks.leaf(stack)), ..plain(event) }
            }
            Event::Missed { records } => Step { lost_events: Some(records), ..plain("lost") },
            Event::Delay { .. } | Event::Cost(_) | Event::Sight(_) | Event::Count { .. } => return None,
        })
    }
}

/// Passes each selected event to `each`, one recording after another, until it breaks.
pub fn events(study: &Study, mut each: impl FnMut(&Row) -> ControlFlow<()>) -> Trust {
    let mut lost = 0_u64;
    let mut flow = ControlFlow::Continue(());
    for input in &study.inputs {
        let ids: Vec<ThreadId> =
            input.selected.values().flat_map(|(threads, control)| threads.iter().chain(control)).copied().collect();
        let state = |id| ThreadState {
            name: input.thread_name(&input.reader.definitions.threads[&id]),
            cpu: None,
            open: Vec::new(),
        };
        let mut threads: FxHashMap<ThreadId, ThreadState> = FxHashMap::default();
        input.reader.read(&ids, Tracks::Both, input.window, |id, time, event| {
            if flow.is_break() || time > input.window.to {
                return ControlFlow::Break(());
            }
            let thread = threads.entry(id).or_insert_with(|| state(id));
            let wanted = |step: &Step| {
                time >= input.window.from
                    && step.symbol.map_or(study.filter.name.is_none() || !matches!(event, Event::State(_)), |symbol| {
                        study.is_named(symbol)
                    })
            };
            if let Some(step) = thread.step(input, time, event).filter(wanted) {
                if let Event::Lost { events } = event {
                    lost = lost.saturating_add(events);
                }
                let caller = step.depth.checked_sub(1).and_then(|depth| thread.open.get(depth));
                flow = each(&Row {
                    time_ns: time.saturating_sub(input.origin),
                    pid: thread.name.pid,
                    tid: thread.name.tid,
                    thread: &thread.name.thread,
                    cpu: thread.cpu,
                    event: step.event,
                    name: step.symbol.map(|symbol| study.catalog.name(symbol)),
                    caller: caller.map(|open| study.catalog.name(open.0)),
                    depth: step.depth,
                    raw_ns: step.raw_ns,
                    lost_events: step.lost_events,
                });
            }
            flow
        });
    }
    study.trust(lost)
}
