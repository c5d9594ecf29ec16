//! `--view events`: every event as a row, with all threads merged by time. The exporters to Perfetto
//! and Parquet read the same rows. Rows are streamed, and never held in memory.

use std::fmt::Write;
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{
    Change, Delay, Ending, Event, Layer, Muting, OpenLayers, Role, SamplerId, SpanStep, State,
    Step, ThreadId, TimeRange, TraceLevel, Tracks, Value, ValueReader, WaitDetail,
};

use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::recording::Recording;
use crate::dataset::stops::Stops;
use crate::dataset::thread_name::ThreadName;
use crate::dataset::trust::Trust;

/// One event.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Row<'a> {
    /// The time since the start of the recording.
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub thread: &'a str,
    /// The CPU that the thread last ran on.
    pub cpu: Option<u32>,
    /// The kind of event, such as `enter` or `sample`.
    pub event: &'static str,
    /// The function, span, request or the like that the event is about.
    pub name: Option<&'a str>,
    /// The innermost open call around the event.
    pub caller: Option<&'a str>,
    /// How many calls are open around the event.
    pub depth: usize,
    /// The duration of a call or a delay as recorded, with the hooks' cost in it.
    pub raw_ns: Option<u64>,
    pub lost_events: Option<u64>,
    /// A request's id.
    pub id: Option<u64>,
    /// A request's stage.
    pub stage: Option<&'a str>,
    /// The value of a `TL_COUNTER`, the number of counted calls, or a call's value if it is a number.
    pub value: Option<i64>,
    /// The fields of another tracer's event.
    pub fields: Option<&'a str>,
    /// Which of the call's values this is, such as `ret`.
    pub what: Option<&'a str>,
    /// The call's value, as text.
    pub text: Option<&'a str>,
    /// The layer that `caller` and `depth` refer to.
    #[serde(skip)]
    pub layer: Layer,
    /// For a change of the scheduler's state: the times, in the state that ends, in which the recorder
    /// held the process. They count from the start of the recording.
    #[serde(skip)]
    pub stops: &'a [TimeRange],
}

/// Passes each selected event to `each`, one recording after another, until `each` breaks.
pub fn events(dataset: &Dataset, mut each: impl FnMut(&Row) -> ControlFlow<()>) -> Trust {
    let mut lost_events = 0;
    for recording in &dataset.recordings {
        if list_recording(dataset, recording, &mut lost_events, &mut each).is_break() {
            break;
        }
    }
    dataset.trust(lost_events)
}

/// Breaks if `each` does.
fn list_recording(
    dataset: &Dataset,
    recording: &Recording,
    lost_events: &mut u64,
    each: &mut impl FnMut(&Row) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let processes = recording.selected.values();
    let ids: Vec<ThreadId> = processes
        .flat_map(|process| {
            process
                .threads
                .iter()
                .chain(&process.control)
                .chain(&process.stop_track)
        })
        .copied()
        .collect();
    let range = recording.range;
    let mut threads: FxHashMap<ThreadId, ThreadLister> = FxHashMap::default();
    let mut has_reached_range = false;
    let mut outcome = ControlFlow::Continue(());
    recording
        .source
        .read(&ids, Tracks::All, range, |id, time, event| {
            if time >= range.from && !has_reached_range {
                has_reached_range = true;
                let mut started = ids.iter().filter_map(|id| threads.get(id));
                outcome = started.try_for_each(|thread| thread.restate(each));
                outcome?;
            }
            if time > range.to {
                return ControlFlow::Break(());
            }
            let thread = threads
                .entry(id)
                .or_insert_with(|| ThreadLister::new(dataset, recording, id));
            let description = thread.follow(time, event);
            if has_reached_range
                && !recording.had_other_name(id, time)
                && let Some(description) = description
                && thread.is_selected(&description)
            {
                if let Event::Lost { events } = event {
                    *lost_events = lost_events.saturating_add(events);
                }
                let mut row = thread.row(time, &description);
                thread.add_operands(&mut row, event);
                outcome = each(&row);
            }
            outcome
        });
    outcome
}

/// The part of a row that depends on the kind of event. Its fields are as in [`Row`].
#[derive(Default)]
struct Description {
    event: &'static str,
    symbol: Option<Symbol>,
    raw_ns: Option<u64>,
    lost_events: Option<u64>,
    depth: usize,
    layer: Layer,
    /// Whether the event is a change of the scheduler's state.
    is_state: bool,
}

struct OpenCall {
    symbol: Symbol,
    /// `None` if the entry was not seen.
    began: Option<u64>,
}

/// Follows one thread's events, and makes their rows.
struct ThreadLister<'a> {
    dataset: &'a Dataset,
    recording: &'a Recording,
    name: ThreadName,
    state: State,
    state_since_ns: u64,
    stops: Stops<'a>,
    /// See [`Row::stops`].
    stops_in_last_state: Vec<TimeRange>,
    cpu: Option<u32>,
    open: OpenLayers<OpenCall>,
    values: ValueReader,
    /// The latest value of a call, as text, and as a number if it is one that fits.
    value_text: String,
    value_number: Option<i64>,
}

impl<'a> ThreadLister<'a> {
    fn new(dataset: &'a Dataset, recording: &'a Recording, id: ThreadId) -> Self {
        Self {
            dataset,
            recording,
            name: recording.thread_name(recording.thread(id)),
            state: State::Unknown,
            state_since_ns: 0,
            stops: recording.stops(recording.thread(id).process),
            stops_in_last_state: Vec::new(),
            cpu: None,
            open: OpenLayers::default(),
            values: ValueReader::default(),
            value_text: String::new(),
            value_number: None,
        }
    }

    /// Takes the thread's next event. Returns `None` for an event that gets no row.
    fn follow(&mut self, time: u64, event: Event) -> Option<Description> {
        let symbols = &self.recording.symbols;
        let change = self.open.follow(event, |opening| OpenCall {
            symbol: symbols.get(opening.function),
            began: opening.entered.then_some(time),
        });
        match change {
            Change::Opened(opening) => Some(Description {
                event: match opening.layer {
                    _ if !opening.entered => "open",
                    Layer::Span => "span_begin",
                    Layer::Call | Layer::Uprobe => "enter",
                },
                symbol: Some(symbols.get(opening.function)),
                depth: self.open.of(opening.layer).len() - 1,
                layer: opening.layer,
                ..Description::default()
            }),
            Change::Closed {
                layer,
                call,
                ending,
            } => Some(Description {
                event: exit_name(layer, ending),
                symbol: Some(call.symbol),
                raw_ns: match (call.began, ending) {
                    (Some(began), None) => Some(time - began),
                    _ => None,
                },
                depth: self.open.of(layer).len(),
                layer,
                ..Description::default()
            }),
            Change::Untracked => None,
            Change::Nothing if matches!(event, Event::CallValue { .. } | Event::TextPiece(_)) => {
                self.follow_value(event)
            }
            Change::Forgot | Change::Nothing => {
                if let Event::State(state) = event {
                    self.change_state(time, state);
                }
                let mut description = describe(self.recording, event)?;
                description.depth = self.open.of(Layer::Call).len();
                Some(description)
            }
        }
    }

    /// A value's row is about the call that has the value.
    fn follow_value(&mut self, event: Event) -> Option<Description> {
        let (_, value) = self.values.follow(event)?;
        self.value_text.clear();
        write!(self.value_text, "{value}").ok()?;
        self.value_number = match value {
            Value::Signed(number) => Some(number),
            Value::Unsigned(number) => number.try_into().ok(),
            _ => None,
        };
        let (call, callers) = self.open.of(Layer::Call).split_last()?;
        Some(Description {
            event: "value",
            symbol: Some(call.symbol),
            depth: callers.len(),
            ..Description::default()
        })
    }

    fn change_state(&mut self, time: u64, state: State) {
        self.stops_in_last_state.clear();
        if !matches!(self.state, State::Unknown | State::Gone) {
            let Recording { origin, range, .. } = self.recording;
            let from = range.clamp(self.state_since_ns);
            for stop in self.stops.within(TimeRange { from, to: time }) {
                self.stops_in_last_state.push(TimeRange {
                    from: stop.from.saturating_sub(*origin),
                    to: stop.to.saturating_sub(*origin),
                });
            }
        }
        self.state_since_ns = time;
        self.state = state;
        match state {
            State::Running(cpu) => self.cpu = Some(cpu),
            State::Unknown => self.cpu = None,
            State::Preempted | State::Blocked | State::Gone => {}
        }
    }

    /// A filter by name keeps the matching symbols and the nameless events, except for states.
    fn is_selected(&self, description: &Description) -> bool {
        match description.symbol {
            Some(symbol) => self.dataset.is_named(symbol),
            None => self.dataset.filter.name.is_none() || !description.is_state,
        }
    }

    /// Lists what is open, and the scheduler's state, at the start of the selected time range.
    fn restate(&self, each: &mut impl FnMut(&Row) -> ControlFlow<()>) -> ControlFlow<()> {
        let mut descriptions = Vec::new();
        for layer in Layer::ALL {
            for (depth, call) in self.open.of(layer).iter().enumerate() {
                descriptions.push(Description {
                    event: "open",
                    symbol: Some(call.symbol),
                    depth,
                    layer,
                    ..Description::default()
                });
            }
        }
        if !matches!(self.state, State::Unknown | State::Gone) {
            descriptions.push(describe_state(self.state));
        }
        for description in &descriptions {
            if self.is_selected(description) {
                each(&self.row(self.recording.range.from, description))?;
            }
        }
        ControlFlow::Continue(())
    }

    fn row(&self, time: u64, description: &Description) -> Row<'_> {
        let catalog = &self.dataset.catalog;
        let around = &self.open.of(description.layer)[..description.depth];
        Row {
            time_ns: time.saturating_sub(self.recording.origin),
            pid: self.name.pid,
            tid: self.name.tid,
            thread: &self.name.thread,
            cpu: self.cpu,
            event: description.event,
            name: description.symbol.map(|symbol| catalog.name(symbol)),
            caller: around.last().map(|caller| catalog.name(caller.symbol)),
            depth: description.depth,
            raw_ns: description.raw_ns,
            lost_events: description.lost_events,
            layer: description.layer,
            ..Row::default()
        }
    }

    /// Fills in the columns that only one kind of event has.
    fn add_operands<'row>(&'row self, row: &mut Row<'row>, event: Event) {
        let text = |id| self.dataset.catalog.name(self.recording.symbols.get(id));
        // An event with no stage, or with no fields, repeats its name in that place.
        match event {
            Event::Request {
                step,
                name,
                stage,
                id,
            } => {
                row.id = Some(id);
                match step {
                    Step::Label | Step::Span(SpanStep::Label) => row.text = Some(text(stage)),
                    Step::Span(_) => {}
                    _ => row.stage = (stage != name).then(|| text(stage)),
                }
            }
            Event::Tracepoint { name, fields } if fields != name => row.fields = Some(text(fields)),
            Event::Value { value, .. } => row.value = Some(value),
            Event::State(_) => row.stops = &self.stops_in_last_state,
            Event::Counted { calls, .. } => row.value = calls.try_into().ok(),
            Event::CallValue { name, .. } => {
                row.what = Some(text(name));
                row.text = Some(&self.value_text);
                row.value = self.value_number;
            }
            _ => {}
        }
    }
}

/// Describes an event that neither opens nor closes a call. The depth is left at 0.
fn describe(recording: &Recording, event: Event) -> Option<Description> {
    let plain = |event| Description {
        event,
        ..Description::default()
    };
    let about_symbol = |event, symbol| Description {
        symbol: Some(symbol),
        ..plain(event)
    };
    let about = |event, function| about_symbol(event, recording.symbols.get(function));
    let delay = |event, ns| Description {
        raw_ns: Some(ns),
        ..plain(event)
    };
    Some(match event {
        Event::Request { step, name, .. } => match step {
            Step::Begin => about("request_begin", name),
            Step::Wait => about("request_wait", name),
            Step::Stage => about("request_stage", name),
            Step::End => about("request_end", name),
            Step::Label => about("request_label", name),
            Step::Span(SpanStep::Open) => about("tracing_open", name),
            Step::Span(SpanStep::Parent) => plain("tracing_parent"),
            Step::Span(SpanStep::Enter) => plain("tracing_enter"),
            Step::Span(SpanStep::Exit) => plain("tracing_exit"),
            Step::Span(SpanStep::Close) => plain("tracing_close"),
            Step::Span(SpanStep::Label) => plain("tracing_label"),
        },
        Event::Value { name, .. } => about("counter", name),
        Event::Trigger(name) => about("trigger", name),
        Event::Tracepoint { name, .. } => about("tracepoint", name),
        Event::Woken(waker) => about_symbol("woken", recording.waker(waker)),
        Event::SystemCall(call) => about("system_call", call.name),
        Event::SystemReturn(_) => plain("system_return"),
        Event::SystemCallGap => plain("system_calls_skipped"),
        Event::Asleep(call) => about("asleep", call.name),
        Event::WaitDetail(WaitDetail::Object(name)) => about("waits_on", name),
        Event::Stray(function) => about("exit_only", function),
        Event::Lost { events: count } | Event::Missed { records: count } => Description {
            lost_events: Some(count),
            ..plain("lost")
        },
        Event::Gap if recording.snapshots.is_some() => plain("not_saved"),
        Event::Gap => plain("damaged"),
        Event::Delay { reason, ns } => match reason {
            Delay::Wait => delay("recorder_wait", ns),
            Delay::Patching => delay("patching", ns),
            Delay::Setup | Delay::SystemCall => return None,
        },
        Event::Muting { function, state } => match state {
            Muting::Traced => about("unmuted", function),
            Muting::Muted | Muting::Skipped => about("muted", function),
            Muting::Removed => about("unpatched", function),
        },
        Event::Counted { function, .. } => about("counted", function),
        Event::Stopped { ns } => delay("recorder_stop", ns),
        Event::Level(TraceLevel::Unmuted) => plain("window"),
        Event::Level(TraceLevel::Normal) => plain("recording"),
        Event::Level(TraceLevel::Off) => plain("stopped"),
        Event::State(state) => describe_state(state),
        Event::Sample { sampler, stack, .. } => about_symbol(
            sample_name(recording, sampler)?,
            recording.stacks.leaf(stack),
        ),
        _ => return None,
    })
}

fn describe_state(state: State) -> Description {
    Description {
        event: match state {
            State::Running(_) => "running",
            State::Preempted => "preempted",
            State::Blocked => "blocked",
            State::Gone => "ended",
            State::Unknown => "unknown",
        },
        is_state: true,
        ..Description::default()
    }
}

fn exit_name(layer: Layer, ending: Option<Ending>) -> &'static str {
    match ending {
        None if layer == Layer::Span => "span_end",
        None => "exit",
        Some(Ending::Inferred) => "exit_inferred",
        Some(Ending::Unseen) => "exit_unseen",
        Some(Ending::Unfinished) => "unfinished",
    }
}

/// Only the chosen event's samples and page faults are listed.
fn sample_name(recording: &Recording, id: SamplerId) -> Option<&'static str> {
    let chosen = recording.sampler();
    if chosen.is_some_and(|sampler| sampler.id == id && sampler.role != Role::Counter) {
        Some("sample")
    } else if recording
        .fault_counter()
        .is_some_and(|sampler| sampler.id == id)
    {
        Some("page_fault")
    } else {
        None
    }
}
