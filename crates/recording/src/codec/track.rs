//! Encodes one thread's events into chunks.
//!
//! What happened and when are separate columns. The first repeats with the program's loops and
//! shrinks to almost nothing, which it would not with the noise of the second mixed in.
//!
//! Each chunk starts with a preamble that restates the thread's state, so it can be read alone.

use std::collections::BTreeMap;

use super::burst::{Burst, BurstBuffers};
use super::chunk::{Header, kind};
use super::operations::{Coded, extended, op, state_code};
use super::varint;
use crate::model::clock::{Clock, Ticks};
use crate::model::event::{
    Ending, Event, HookCost, Layer, Muting, OpenCall, Opening, State, Step, TraceLevel, ValueForm,
    Visibility, Waker,
};
use crate::model::ids::{FunctionId, ThreadId};
use crate::model::system_call::{Channel, WaitDetail};
use crate::model::value::Value;
use crate::open_calls::{Change, OpenLayers};

/// Small enough that a chunk is still in the processor's cache when it is compressed.
const EVENTS_PER_CHUNK: usize = 128 << 10;

/// The latest of each event whose effect lasts, which a preamble restates.
#[derive(Default)]
struct LastingState {
    cost: Option<HookCost>,
    visibility: Visibility,
    scheduler: State,
    level: Option<TraceLevel>,
    muting: BTreeMap<FunctionId, Muting>,
}

impl LastingState {
    fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        events.extend(self.cost.map(Event::Cost));
        if self.visibility != Visibility::default() {
            events.push(Event::Visibility(self.visibility));
        }
        if self.scheduler != State::default() {
            events.push(Event::State(self.scheduler));
        }
        events.extend(self.level.map(Event::Level));
        for (&function, &state) in &self.muting {
            events.push(Event::Muting { function, state });
        }
        events
    }
}

/// A thread's events that are not yet in a chunk.
#[derive(Default)]
pub struct Track {
    /// The kind of its chunks.
    kind: u32,
    thread: ThreadId,
    /// The number of the pending chunk.
    sequence: u32,
    /// The preamble, as operations without times, and then the pending events' operations.
    ops: Vec<u8>,
    preamble_bytes: usize,
    /// For each pending event, the ticks since the event before.
    times: Vec<u8>,
    events: usize,
    /// The times of the first and the last pending event.
    first: Ticks,
    last: Ticks,
    /// When the previous chunk ended.
    previous_end_ns: u64,
    /// Stack positions and request ids are stored as differences from these.
    last_stack: u32,
    last_request_id: u64,
    lasting: LastingState,
    /// The open spans and uprobed calls. Whoever packs the track supplies the open hooked calls.
    open: OpenLayers<Opening>,
}

/// A track's pending events, ready to compress.
pub(crate) struct PendingChunk<'a> {
    pub header: Header,
    /// The chunk's length in ticks, and the sizes of its preamble and of all its operations.
    pub layout: Vec<u8>,
    pub ops: &'a [u8],
    pub times: &'a [u8],
}

impl Track {
    /// A track for what the runtime sees from inside a thread.
    pub fn of_calls(thread: ThreadId) -> Self {
        Self {
            kind: kind::CALLS,
            thread,
            ..Self::default()
        }
    }

    /// A track for what the kernel sees of a thread.
    pub fn of_samples(thread: ThreadId) -> Self {
        Self {
            kind: kind::SAMPLES,
            thread,
            ..Self::default()
        }
    }

    /// A track for a thread's system calls that wait or wake.
    pub fn of_system_calls(thread: ThreadId) -> Self {
        Self {
            kind: kind::SYSTEM_CALLS,
            thread,
            ..Self::default()
        }
    }

    /// The time of the last event.
    pub fn last(&self) -> Ticks {
        self.last
    }

    /// How many events were added since the last chunk.
    pub fn pending(&self) -> usize {
        self.events
    }

    /// Whether it is time to write a chunk. A few times as many events still fit in one.
    pub fn is_full(&self) -> bool {
        self.events >= EVENTS_PER_CHUNK
    }

    /// Adds an event. One that is timed before the previous event gets the previous event's time.
    ///
    /// A span's or uprobe's event is left out if [`OpenLayers`] does not track it.
    #[inline(always)]
    pub fn push(&mut self, time: Ticks, event: Event) {
        match event {
            Event::Cost(cost) => self.lasting.cost = Some(cost),
            Event::Visibility(visibility) => self.lasting.visibility = visibility,
            Event::State(state) => self.lasting.scheduler = state,
            Event::Level(level) => self.lasting.level = Some(level),
            Event::Muting { function, state } => _ = self.lasting.muting.insert(function, state),
            Event::Begin { .. }
            | Event::Continue { .. }
            | Event::End { .. }
            | Event::Lost { .. }
            | Event::Gap
            | Event::SampleGap => {
                let change = self.open.follow(event, |opening| opening);
                if matches!(change, Change::Untracked) {
                    return;
                }
            }
            Event::Unknown => return,
            _ => {}
        }
        let time = time.max(self.last);
        if self.events == 0 {
            self.first = time;
            self.last = time;
        }
        varint::put(&mut self.times, time.0 - self.last.0);
        self.last = time;
        self.events += 1;
        self.put_operation(event);
    }

    /// Gives `value` to the innermost open call. `name` is a label of kind `NameKind::Value`.
    pub fn push_value(&mut self, time: Ticks, name: FunctionId, value: Value) {
        for event in value.events(name) {
            self.push(time, event);
        }
    }

    /// Ends the open spans and uprobed calls.
    pub fn end_all(&mut self, time: Ticks, ending: Ending) {
        for layer in [Layer::Span, Layer::Uprobe] {
            while !self.open.of(layer).is_empty() {
                self.push(
                    time,
                    Event::End {
                        layer,
                        ending: Some(ending),
                    },
                );
            }
        }
    }

    /// Lets `fill` add events through a [`Burst`]. `fill` returns how many it added, and so does this.
    #[inline(always)]
    pub fn burst(
        &mut self,
        buffers: &mut BurstBuffers,
        fill: impl FnOnce(&mut Burst) -> usize,
    ) -> usize {
        // A chunk's first event must come through `push`, which sets the chunk's base time.
        if self.events == 0 {
            return 0;
        }
        let mut burst = Burst::new(buffers, self.last, self.last_stack);
        let events = fill(&mut burst);
        self.ops.extend_from_slice(burst.ops());
        self.times.extend_from_slice(burst.times());
        self.events += events;
        self.last = burst.last;
        self.last_stack = burst.last_stack;
        events
    }

    #[inline(always)]
    fn put_operation(&mut self, event: Event) {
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
            Event::Muting {
                function,
                state: Muting::Removed,
            } => {
                return self.put_sized(op::EXTENDED, &[extended::REMOVED, function.0.into()]);
            }
            Event::Counted { function, calls } => {
                let operands = [extended::COUNTED, function.0.into(), calls];
                return self.put_sized(op::EXTENDED, &operands);
            }
            Event::Stopped { ns } => return self.put_sized(op::EXTENDED, &[extended::STOPPED, ns]),
            Event::SystemCall(call) | Event::Asleep(call) => {
                let channel = |channel: Option<Channel>| channel.map_or(0, |it| it.0.get().into());
                let operands = [
                    match event {
                        Event::Asleep(_) => extended::ASLEEP,
                        _ => extended::SYSTEM_CALL,
                    },
                    call.name.0.into(),
                    call.action.code(),
                    call.stack.into(),
                    channel(call.awaits),
                    channel(call.signals),
                ];
                return self.put_sized(op::EXTENDED, &operands);
            }
            Event::WaitDetail(detail) => {
                let operands = match detail {
                    WaitDetail::Stack(id) => [extended::WAIT_STACK, id.0.into()],
                    WaitDetail::Object(id) => [extended::WAIT_OBJECT, id.0.into()],
                    WaitDetail::Holder(id) => [extended::LOCK_HOLDER, id.0.into()],
                };
                return self.put_sized(op::EXTENDED, &operands);
            }
            Event::SystemReturn(outcome) => {
                return self.put_sized(op::EXTENDED, &[extended::SYSTEM_RETURN, outcome.code()]);
            }
            Event::SystemCallGap => {
                return self.put_sized(op::EXTENDED, &[extended::SYSTEM_CALL_GAP]);
            }
            Event::Muting { function, state } => &[op::MUTING, function.0.into(), state.code()],
            Event::Level(level) => &[op::LEVEL, level.code()],
            Event::Count { sampler, value } => &[op::COUNT, sampler.0.into(), value],
            Event::Sample {
                sampler,
                stack,
                weight,
            } => &[op::SAMPLE, sampler.0.into(), stack.0.into(), weight],
            Event::State(state) => &[op::STATE, state_code(state)],
            Event::Missed { records } => &[op::MISSED, records],
            Event::SampleGap => &[op::SAMPLE_GAP],
            Event::FaultEnd => &[op::FAULT_END],
            Event::Woken(Waker::Text(text)) => &[op::WOKEN_BY_TEXT, text.0.into()],
            Event::Woken(Waker::Interrupt) => return self.put_sized(op::WOKEN_BY, &[0]),
            Event::Woken(Waker::Thread(thread)) => {
                return self.put_sized(op::WOKEN_BY, &[u64::from(thread.0) + 1]);
            }
            Event::Begin { layer, name } => &[op::BEGIN, layer.code(), name.0.into()],
            Event::Continue { layer, name } => &[op::CONTINUE, layer.code(), name.0.into()],
            Event::End { layer, ending } => &[op::END, layer.code(), ending.code()],
            Event::Request {
                step: Step::Label,
                name,
                stage,
                id,
            } => {
                let operands = [extended::REQUEST_LABEL, name.0.into(), stage.0.into(), id];
                return self.put_sized(op::EXTENDED, &operands);
            }
            Event::Request {
                step: Step::Span(step),
                name,
                stage,
                id,
            } => {
                let operands = [
                    extended::SPAN_STEP,
                    step.code(),
                    name.0.into(),
                    stage.0.into(),
                    id,
                ];
                return self.put_sized(op::EXTENDED, &operands);
            }
            Event::Request {
                step,
                name,
                stage,
                id,
            } => {
                let code = op::REQUEST + step.code();
                let id_change = varint::wide_zigzag(id.wrapping_sub(self.last_request_id) as i64);
                self.last_request_id = id;
                match step {
                    Step::Wait | Step::Stage => &[code, name.0.into(), stage.0.into(), id_change],
                    _ => &[code, name.0.into(), id_change],
                }
            }
            Event::Value { name, value } => &[op::VALUE, name.0.into(), varint::wide_zigzag(value)],
            Event::CallValue { name, form, bits } => {
                let number = match form {
                    ValueForm::Signed => varint::wide_zigzag(bits as i64),
                    _ => bits,
                };
                return self.put_sized(op::CALL_VALUE, &[name.0.into(), form.code(), number]);
            }
            Event::TextPiece(piece) => return self.put_bytes(op::TEXT_PIECE, &piece),
            Event::Trigger(name) => &[op::TRIGGER, name.0.into()],
            Event::Tracepoint { name, fields } => &[op::TRACEPOINT, name.0.into(), fields.0.into()],
            Event::Unknown => &[],
        };
        for &number in numbers {
            varint::put(&mut self.ops, number);
        }
        if let Event::Enter { stack, .. } | Event::Resume { stack, .. } = event {
            let change = stack.wrapping_sub(self.last_stack) as i32;
            varint::put(&mut self.ops, varint::zigzag(change));
            self.last_stack = stack;
        }
    }

    /// Appends an operation that states the size of its operands, so that any reader can skip it.
    #[inline(never)]
    fn put_sized(&mut self, code: u64, operands: &[u64]) {
        varint::put(&mut self.ops, code);
        varint::put(
            &mut self.ops,
            operands.iter().map(|&operand| varint::size(operand)).sum(),
        );
        for &operand in operands {
            varint::put(&mut self.ops, operand);
        }
    }

    /// As [`Self::put_sized`], for an operation that holds raw bytes.
    #[inline(never)]
    fn put_bytes(&mut self, code: u64, bytes: &[u8]) {
        varint::put(&mut self.ops, code);
        varint::put(&mut self.ops, bytes.len() as u64);
        self.ops.extend_from_slice(bytes);
    }

    /// The pending events. [`Self::start_next_chunk`] must follow.
    pub(crate) fn pending_chunk(&mut self, clock: &Clock) -> PendingChunk<'_> {
        let first_ns = clock
            .nanoseconds(self.first)
            .clamp(self.previous_end_ns, i64::MAX as u64);
        let last_ns = clock
            .nanoseconds(self.last)
            .clamp(first_ns, i64::MAX as u64);
        self.previous_end_ns = last_ns;
        let header = Header {
            kind: self.kind,
            thread: self.thread,
            sequence: self.sequence,
            events: self.events as u32,
            first_ns,
            last_ns,
            ..Header::default()
        };
        let mut layout = Vec::new();
        varint::put(&mut layout, self.last.0 - self.first.0);
        varint::put(&mut layout, self.preamble_bytes as u64);
        varint::put(&mut layout, self.ops.len() as u64);
        PendingChunk {
            header,
            layout,
            ops: &self.ops,
            times: &self.times,
        }
    }

    /// Drops the pending events, and writes the next chunk's preamble.
    pub(crate) fn start_next_chunk(&mut self, open_calls: impl IntoIterator<Item = OpenCall>) {
        for column in [&mut self.ops, &mut self.times] {
            // A thread that has gone quiet gives its memory back.
            column.shrink_to(2 * column.len());
            column.clear();
        }
        self.sequence = self.sequence.wrapping_add(1);
        self.events = 0;
        self.last_stack = 0;
        self.last_request_id = 0;

        let mut preamble = self.lasting.events();
        for OpenCall { function, stack } in open_calls {
            preamble.push(Event::Resume { function, stack });
        }
        preamble.extend(self.open.iter().map(|opening| opening.restated()));
        for event in preamble {
            self.put_operation(event);
        }
        self.preamble_bytes = self.ops.len();
        self.last_stack = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::decoder::Decoder;

    /// The events that a reader gets from `track`.
    fn decode(mut track: Track) -> Vec<(u64, Event)> {
        let chunk = track.pending_chunk(&Clock::NANOSECONDS);
        let payload = [&chunk.layout, chunk.ops, chunk.times].concat();
        let mut decoder = Decoder::new(chunk.header.time_range(), payload).unwrap();
        let mut events = Vec::new();
        while let Ok(Some(time)) = decoder.time() {
            events.push((time, decoder.event().expect("the chunk is sound")));
        }
        events
    }

    /// Adds an operation as a later release would.
    fn push_future(track: &mut Track, ticks: u64, code: u64, operands: &[u64]) {
        varint::put(&mut track.times, ticks);
        track.last.0 += ticks;
        track.put_sized(code, operands);
    }

    #[test]
    fn an_event_fits_in_three_words() {
        assert_eq!(size_of::<Event>(), 24);
    }

    #[test]
    fn operations_and_operands_of_a_later_release_are_skipped() {
        let mut track = Track::of_samples(ThreadId(0));
        track.push(Ticks(100), Event::Woken(Waker::Interrupt));
        push_future(&mut track, 10, 31, &[900, u64::MAX, 0, 1 << 20]);
        push_future(&mut track, 10, op::CALL_VALUE, &[1, 99, 5]);
        push_future(&mut track, 10, op::WOKEN_BY, &[301, 77_777]);
        track.push(Ticks(200), Event::FaultEnd);
        let expected = [
            (100, Event::Woken(Waker::Interrupt)),
            (110, Event::Unknown),
            (120, Event::Unknown),
            (130, Event::Woken(Waker::Thread(ThreadId(300)))),
            (200, Event::FaultEnd),
        ];
        assert_eq!(decode(track), expected);
    }
}
