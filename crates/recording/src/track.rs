//! Encodes one thread's events into chunks.
//!
//! What happened and when are separate columns. The first repeats with the program's loops and
//! shrinks to almost nothing, which it would not with the noise of the second mixed in.

use std::collections::BTreeMap;

use crate::chunk::{Header, kind};
use crate::code::{Coded, op};
use crate::{
    Burst, BurstBuffers, Clock, Ending, Event, FunctionId, HookCost, Layer, MAX_DEPTH, Muting,
    OpenCall, State, Step, ThreadId, Ticks, TraceLevel, Visibility, varint,
};

/// Small enough that a chunk is still in the processor's cache when it is compressed.
const EVENTS_PER_CHUNK: usize = 128 << 10;

/// A thread's events that are not yet in the file.
pub struct Track {
    kind: u32,
    thread: ThreadId,
    sequence: u32,
    /// The state at the chunk's start, as events without times, and then the chunk's events.
    ops: Vec<u8>,
    preamble_bytes: usize,
    times: Vec<u8>,
    events: usize,
    first: Ticks,
    last: Ticks,
    last_ns: u64,
    last_stack: u32,
    last_id: u64,
    cost: Option<HookCost>,
    visibility: Visibility,
    state: State,
    level: Option<TraceLevel>,
    muted: BTreeMap<FunctionId, Muting>,
    /// The open spans or probed calls. A track has only one of those layers.
    open: Vec<(Layer, FunctionId)>,
    /// Those on top of `open` that there was no room for.
    too_deep: u64,
}

impl Track {
    /// A track for what the runtime sees from inside a thread.
    pub fn of_calls(thread: ThreadId) -> Self {
        Self {
            kind: kind::CALLS,
            thread,
            sequence: 0,
            ops: Vec::new(),
            preamble_bytes: 0,
            times: Vec::new(),
            events: 0,
            first: Ticks(0),
            last: Ticks(0),
            last_ns: 0,
            last_stack: 0,
            last_id: 0,
            cost: None,
            visibility: Visibility::default(),
            state: State::default(),
            level: None,
            muted: BTreeMap::new(),
            open: Vec::new(),
            too_deep: 0,
        }
    }

    /// A track for a thread's samples and states.
    pub fn of_samples(thread: ThreadId) -> Self {
        Self {
            kind: kind::SAMPLES,
            ..Self::of_calls(thread)
        }
    }

    /// The time of the last event.
    pub fn last(&self) -> Ticks {
        self.last
    }

    /// Events since the last chunk.
    pub fn pending(&self) -> usize {
        self.events
    }

    /// Whether it is time to write a chunk. A few times as many events still fit in one.
    pub fn is_full(&self) -> bool {
        self.events >= EVENTS_PER_CHUNK
    }

    /// An event that is timed before the previous one gets the previous one's time.
    ///
    /// An `End` with no `Begin` is left out, as are spans that nest deeper than [`MAX_DEPTH`].
    #[inline(always)]
    pub fn push(&mut self, time: Ticks, event: Event) {
        match event {
            Event::Cost(cost) => self.cost = Some(cost),
            Event::Visibility(visibility) => self.visibility = visibility,
            Event::State(state) => self.state = state,
            Event::Level(level) => self.level = Some(level),
            Event::Muting { function, state } => _ = self.muted.insert(function, state),
            Event::Begin { .. } | Event::Continue { .. } if self.open.len() == MAX_DEPTH - 1 => {
                return self.too_deep += 1;
            }
            Event::Begin { layer, name } | Event::Continue { layer, name } => {
                self.open.push((layer, name))
            }
            Event::End { .. } if self.too_deep > 0 => return self.too_deep -= 1,
            Event::End { .. } if self.open.pop().is_none() => return,
            _ => {}
        }
        let time = time.max(self.last);
        if self.events == 0 {
            (self.first, self.last) = (time, time);
        }
        varint::put(&mut self.times, time.0 - self.last.0);
        self.last = time;
        self.events += 1;
        self.put(event);
    }

    /// Ends the open spans or probed calls.
    pub fn end_all(&mut self, time: Ticks, ending: Ending) {
        self.too_deep = 0;
        while let Some(&(layer, _)) = self.open.last() {
            self.push(
                time,
                Event::End {
                    layer,
                    ending: Some(ending),
                },
            );
        }
    }

    /// Lets `fill` add events by the fast way. It returns how many it added, and so does this.
    #[inline(always)]
    pub fn burst(
        &mut self,
        buffers: &mut BurstBuffers,
        fill: impl FnOnce(&mut Burst) -> usize,
    ) -> usize {
        // A chunk's first event sets its base time.
        if self.events == 0 {
            return 0;
        }
        let mut burst = Burst::new(buffers, self.last, self.last_stack);
        let events = fill(&mut burst);
        let (ops, times) = burst.columns();
        self.ops.extend_from_slice(ops);
        self.times.extend_from_slice(times);
        (self.events, self.last, self.last_stack) =
            (self.events + events, burst.last, burst.last_stack);
        events
    }

    #[inline(always)]
    fn put(&mut self, event: Event) {
        let numbers: &[u64] = match event {
            Event::Enter { function, .. } => &[op::ENTER + u64::from(function.0)],
            Event::Exit => &[op::EXIT],
            Event::Close(ending) => &[op::CLOSE, ending.code()],
            Event::Resume { function, .. } => &[op::RESUME, function.0.into()],
            Event::Stray(function) => &[op::STRAY, function.0.into()],
            Event::Lost { events } => &[op::LOST, events],
            Event::Gap => &[op::GAP],
            Event::Delay { reason, ns } => &[op::DELAY, reason.code(), ns],
            Event::Cost(cost) => &[op::COST, cost.call_ps.into(), cost.inside_ps.into()],
            Event::Visibility(visibility) => &[op::VISIBILITY, visibility.code()],
            Event::Muting { function, state } => &[op::MUTING, function.0.into(), state.code()],
            Event::Level(level) => &[op::LEVEL, level.code()],
            Event::Count { sampler, value } => &[op::COUNT, sampler.0.into(), value],
            Event::Sample {
                sampler,
                stack,
                weight,
            } => &[op::SAMPLE, sampler.0.into(), stack.0.into(), weight],
            Event::State(state) => &[op::STATE, state.code()],
            Event::Missed { records } => &[op::MISSED, records],
            Event::SampleGap => &[op::SAMPLE_GAP],
            Event::FaultEnd => &[op::FAULT_END],
            Event::Woken(crate::Waker::Text(by)) => &[op::WOKEN, by.0.into()],
            Event::Woken(_) => unreachable!("format version 1 stores a waker as text"),
            Event::Begin { layer, name } => &[op::BEGIN, layer.code(), name.0.into()],
            Event::Continue { layer, name } => &[op::CONTINUE, layer.code(), name.0.into()],
            Event::End { layer, ending } => &[op::END, layer.code(), ending.code()],
            Event::Request {
                step,
                name,
                stage,
                id,
            } => {
                let change = varint::wide_zigzag(
                    id.wrapping_sub(std::mem::replace(&mut self.last_id, id)) as i64,
                );
                match step {
                    Step::Wait | Step::Stage => &[
                        op::REQUEST + step.code(),
                        name.0.into(),
                        stage.0.into(),
                        change,
                    ],
                    Step::Begin | Step::End => &[op::REQUEST + step.code(), name.0.into(), change],
                }
            }
            Event::Value { name, value } => &[op::VALUE, name.0.into(), varint::wide_zigzag(value)],
            Event::Trigger(name) => &[op::TRIGGER, name.0.into()],
            Event::Tracepoint { name, fields } => &[op::TRACEPOINT, name.0.into(), fields.0.into()],
        };
        numbers
            .iter()
            .for_each(|&number| varint::put(&mut self.ops, number));
        if let Event::Enter { stack, .. } | Event::Resume { stack, .. } = event {
            varint::put(
                &mut self.ops,
                varint::zigzag(stack.wrapping_sub(self.last_stack) as i32),
            );
            self.last_stack = stack;
        }
    }

    /// Hands the pending events to `write` as a header and the payload's parts, and starts afresh.
    pub(crate) fn take_chunk<T>(
        &mut self,
        clock: &Clock,
        open: impl IntoIterator<Item = OpenCall>,
        write: impl FnOnce(Header, [&[u8]; 3]) -> T,
    ) -> T {
        let first_ns = clock
            .nanoseconds(self.first)
            .clamp(self.last_ns, i64::MAX as u64);
        self.last_ns = clock
            .nanoseconds(self.last)
            .clamp(first_ns, i64::MAX as u64);
        let header = Header {
            kind: self.kind,
            thread: self.thread,
            sequence: self.sequence,
            events: self.events as u32,
            first_ns,
            last_ns: self.last_ns,
            ..Header::default()
        };
        let mut layout = Vec::new();
        for number in [
            self.last.0 - self.first.0,
            self.preamble_bytes as u64,
            self.ops.len() as u64,
        ] {
            varint::put(&mut layout, number);
        }
        let result = write(header, [&layout, &self.ops, &self.times]);
        self.sequence = self.sequence.wrapping_add(1);
        self.start_chunk(open);
        result
    }

    fn start_chunk(&mut self, open: impl IntoIterator<Item = OpenCall>) {
        for column in [&mut self.ops, &mut self.times] {
            // A thread that has gone quiet gives its memory back.
            column.shrink_to(2 * column.len());
            column.clear();
        }
        (self.events, self.last_stack, self.last_id) = (0, 0, 0);
        let settings = [
            self.cost.map(Event::Cost),
            (self.visibility != Visibility::default())
                .then_some(Event::Visibility(self.visibility)),
            (self.state != State::default()).then_some(Event::State(self.state)),
            self.level.map(Event::Level),
        ];
        let state: Vec<_> = (settings.into_iter().flatten())
            .chain(
                self.muted
                    .iter()
                    .map(|(&function, &state)| Event::Muting { function, state }),
            )
            .chain(
                open.into_iter()
                    .map(|OpenCall { function, stack }| Event::Resume { function, stack }),
            )
            .chain(
                self.open
                    .iter()
                    .map(|&(layer, name)| Event::Continue { layer, name }),
            )
            .collect();
        state.into_iter().for_each(|event| self.put(event));
        (self.preamble_bytes, self.last_stack) = (self.ops.len(), 0);
    }
}
