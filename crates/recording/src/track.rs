//! Encodes one thread's events into chunks.
//!
//! What happened and when are separate columns. The first repeats with the program's loops and
//! shrinks to almost nothing, which it would not with the noise of the second mixed in.

use crate::chunk::{Header, kind};
use crate::event::{Coded, op};
use crate::{Burst, BurstBuffers, Clock, Event, FunctionId, HookCost, Sight, State, ThreadId, Ticks, varint};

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
    cost: Option<HookCost>,
    sight: Sight,
    state: State,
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
            cost: None,
            sight: Sight::default(),
            state: State::default(),
        }
    }

    /// A track for a thread's samples and states.
    pub fn of_samples(thread: ThreadId) -> Self {
        Self { kind: kind::SAMPLES, ..Self::of_calls(thread) }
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
    pub fn push(&mut self, time: Ticks, event: Event) {
        let time = time.max(self.last);
        if self.events == 0 {
            (self.first, self.last) = (time, time);
        }
        varint::put(&mut self.times, time.0 - self.last.0);
        self.last = time;
        self.events += 1;
        match event {
            Event::Cost(cost) => self.cost = Some(cost),
            Event::Sight(sight) => self.sight = sight,
            Event::State(state) => self.state = state,
            _ => {}
        }
        self.put(event);
    }

    /// Lets `fill` add events by the fast way. It returns how many it added, and so does this.
    #[inline(always)]
    pub fn burst(&mut self, buffers: &mut BurstBuffers, fill: impl FnOnce(&mut Burst) -> usize) -> usize {
        // A chunk's first event sets its base time.
        if self.events == 0 {
            return 0;
        }
        let mut burst = Burst::new(buffers, self.last, self.last_stack);
        let events = fill(&mut burst);
        let (ops, times) = burst.columns();
        self.ops.extend_from_slice(ops);
        self.times.extend_from_slice(times);
        (self.events, self.last, self.last_stack) = (self.events + events, burst.last, burst.last_stack);
        events
    }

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
            Event::Sight(sight) => &[op::SIGHT, sight.code()],
            Event::Muting { function, state } => &[op::MUTING, function.0.into(), state.code()],
            Event::Level(level) => &[op::LEVEL, level.code()],
            Event::Count { sampler, value } => &[op::COUNT, sampler.0.into(), value],
            Event::Sample { sampler, stack, weight } => &[op::SAMPLE, sampler.0.into(), stack.0.into(), weight],
            Event::State(state) => &[op::STATE, state.code()],
            Event::Missed { records } => &[op::MISSED, records],
        };
        numbers.iter().for_each(|&number| varint::put(&mut self.ops, number));
        if let Event::Enter { stack, .. } | Event::Resume { stack, .. } = event {
            varint::put(&mut self.ops, varint::zigzag(stack.wrapping_sub(self.last_stack) as i32));
            self.last_stack = stack;
        }
    }

    /// Hands the pending events to `write` as a header and the payload's parts, and starts afresh.
    pub(crate) fn take_chunk<T>(
        &mut self,
        clock: &Clock,
        open: impl IntoIterator<Item = (FunctionId, u32)>,
        write: impl FnOnce(Header, [&[u8]; 3]) -> T,
    ) -> T {
        let first_ns = clock.nanoseconds(self.first).clamp(self.last_ns, i64::MAX as u64);
        self.last_ns = clock.nanoseconds(self.last).clamp(first_ns, i64::MAX as u64);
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
        for number in [self.last.0 - self.first.0, self.preamble_bytes as u64, self.ops.len() as u64] {
            varint::put(&mut layout, number);
        }
        let result = write(header, [&layout, &self.ops, &self.times]);
        self.sequence = self.sequence.wrapping_add(1);
        self.start_chunk(open);
        result
    }

    fn start_chunk(&mut self, open: impl IntoIterator<Item = (FunctionId, u32)>) {
        for column in [&mut self.ops, &mut self.times] {
            // A thread that has gone quiet gives its memory back.
            column.shrink_to(2 * column.len());
            column.clear();
        }
        (self.events, self.last_stack) = (0, 0);
        if let Some(cost) = self.cost {
            self.put(Event::Cost(cost));
        }
        if self.sight != Sight::default() {
            self.put(Event::Sight(self.sight));
        }
        if self.state != State::default() {
            self.put(Event::State(self.state));
        }
        for (function, stack) in open {
            self.put(Event::Resume { function, stack });
        }
        (self.preamble_bytes, self.last_stack) = (self.ops.len(), 0);
    }
}
