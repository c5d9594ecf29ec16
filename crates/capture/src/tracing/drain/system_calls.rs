//! Turns the records of one thread's system calls into the events of their track.
//!
//! The head is the record that begins a call. Records with arguments come before the head, and records
//! with a copy of the stack come before the head or the return.

use std::sync::atomic::Ordering::SeqCst;

use taillight_recording::{Event, StackId, SystemCall, ThreadId, Ticks, Track, WaitDetail};
use taillight_runtime::abi::{CLOSE_COUNTS, CallHead, LARGE_FUTEX_VALUE, STACK_WORDS, marker};

use super::context::DrainContext;
use crate::tracing::ring::RawEvent;
use crate::waits::{DescribedCall, RawCall, WaitStack};

/// A call that lasts this long is taken to have slept, and the object that it waited on is named.
const LONG_CALL_NS: f64 = 10_000.0;
const WORD_BYTES: usize = size_of::<u64>();

struct OpenCall {
    began: Ticks,
    described: DescribedCall,
}

/// The latest stack that the ring gave a hash for.
#[derive(Default)]
struct HashedStack {
    hash: u64,
    /// `None` until its words have been unwound.
    id: Option<StackId>,
}

pub struct SystemCallTrack {
    pub track: Track,
    open: Option<OpenCall>,
    /// Whether the track says that calls may be missing. It does so at its start.
    is_in_gap: bool,
    /// The time in long calls that [`Self::take_slept`] has yet to return.
    slept_ticks: u64,
    /// Sleep up to this time has been counted already.
    slept_until: Ticks,
    /// The first argument of the next call.
    first_argument: u64,
    /// The third argument of the next call, if that is a futex's value and is too large for the head.
    third_argument: u32,
    /// The stack that is being read. Words that were left out are zero.
    raw_stack: WaitStack,
    hashed_stack: HashedStack,
    /// The stack that was read last, for the head or the return that follows it.
    stack: Option<StackId>,
}

impl SystemCallTrack {
    pub fn new(thread: ThreadId) -> Self {
        Self {
            track: Track::of_system_calls(thread),
            open: None,
            is_in_gap: true,
            slept_ticks: 0,
            slept_until: Ticks(0),
            first_argument: 0,
            third_argument: 0,
            raw_stack: WaitStack::default(),
            hashed_stack: HashedStack::default(),
            stack: None,
        }
    }

    /// Takes a head, or a record that leads up to one. Returns `None` if the runtime cannot have written it.
    pub fn take(&mut self, event: RawEvent, context: &mut DrainContext) -> Option<()> {
        let RawEvent { what, value, .. } = event;
        let address = u64::from(what as u16) << 32 | u64::from(value);
        match what & !0xffff {
            marker::SYSTEM_CALL.. => return self.take_head(event, context),
            marker::FIRST_ARGUMENT => self.first_argument = address,
            marker::STACK_HASH => {
                if self.hashed_stack.hash != address {
                    self.hashed_stack = HashedStack {
                        hash: address,
                        id: None,
                    };
                }
                self.stack = self.hashed_stack.id;
            }
            marker::INSTRUCTION_POINTER => self.raw_stack.instruction = address,
            marker::FRAME_POINTER => self.raw_stack.frame = address,
            marker::STACK_POINTER => {
                self.raw_stack.start = address;
                let raw_stack = std::mem::take(&mut self.raw_stack);
                self.stack = context.writer.describer.unwind(context.objects, &raw_stack);
                self.hashed_stack.id = self.stack;
            }
            word @ marker::STACK_WORD.. => {
                let index = (word - marker::STACK_WORD) as usize >> 16;
                if index >= STACK_WORDS {
                    return None;
                }
                self.raw_stack.bytes.resize(index * WORD_BYTES, 0);
                self.raw_stack.bytes.extend(address.to_ne_bytes());
            }
            _ if what == marker::THIRD_ARGUMENT => self.third_argument = value,
            _ => return None,
        }
        Some(())
    }

    fn take_head(&mut self, event: RawEvent, context: &mut DrainContext) -> Option<()> {
        let CallHead { number, detail } = CallHead::unpack(event.what);
        let [low_byte, high_byte] = detail.to_le_bytes();
        let call = RawCall {
            number,
            first_argument: self.first_argument,
            futex_operation: low_byte.into(),
            futex_value: match u32::from(high_byte) {
                LARGE_FUTEX_VALUE => self.third_argument,
                small => small,
            },
            closes: low_byte,
        };
        let closes = &context.image.control().closes[self.first_argument as usize % CLOSE_COUNTS];
        let is_still_open = || closes.load(SeqCst) == call.closes;
        let described = context
            .writer
            .describer
            .describe(context.objects, &call, is_still_open)?;
        let stack = SystemCall::stack_of(event.value.into());
        self.track
            .push(event.time, Event::SystemCall(described.system_call(stack)));
        self.push_stack(event.time);
        self.is_in_gap = false;
        self.open = Some(OpenCall {
            began: event.time,
            described,
        });
        Some(())
    }

    /// Returns how many ticks the call took, if that is long enough for it to have slept.
    pub fn take_return(&mut self, event: RawEvent, context: &mut DrainContext) -> u64 {
        let Some(OpenCall { began, described }) = self.open.take() else {
            self.stack = None;
            return 0;
        };
        let result = event.value as i32;
        self.push_stack(event.time);
        let ticks = event.time.0.saturating_sub(began.0);
        let is_long = context.writer.clock.ticks_to_ns(ticks) >= LONG_CALL_NS;
        if is_long {
            self.add_sleep(began, event.time);
            self.push_details(&described, Some(result), event.time, context);
        }
        context.objects.note_return(&described, result);
        self.track
            .push(event.time, Event::SystemReturn(described.outcome(result)));
        if is_long { ticks } else { 0 }
    }

    fn add_sleep(&mut self, from: Ticks, to: Ticks) {
        let ticks = to.0.saturating_sub(from.max(self.slept_until).0);
        self.slept_ticks = self.slept_ticks.saturating_add(ticks);
        self.slept_until = self.slept_until.max(to);
    }

    /// The ticks that the thread has spent in long calls since this was last asked.
    pub fn take_slept(&mut self, now: Ticks) -> u64 {
        if let Some(OpenCall { began, .. }) = self.open {
            self.add_sleep(began, now);
        }
        std::mem::take(&mut self.slept_ticks)
    }

    fn push_stack(&mut self, time: Ticks) {
        if let Some(stack) = self.stack.take() {
            self.track
                .push(time, Event::WaitDetail(WaitDetail::Stack(stack)));
        }
    }

    fn push_details(
        &mut self,
        described: &DescribedCall,
        result: Option<i32>,
        time: Ticks,
        context: &mut DrainContext,
    ) {
        let describer = &mut context.writer.describer;
        if let Some(detail) = describer.details(context.objects, described, result) {
            self.track.push(time, Event::WaitDetail(detail));
        }
    }

    /// Calls may be missing from `time` on.
    pub fn begin_gap(&mut self, time: Ticks) {
        self.open = None;
        self.stack = None;
        if !std::mem::replace(&mut self.is_in_gap, true) {
            self.track.push(time, Event::SystemCallGap);
        }
    }

    /// Names the object of a call that has not returned.
    pub fn end(&mut self, context: &mut DrainContext) {
        if let Some(OpenCall { began, described }) = self.open.take() {
            self.push_details(&described, None, began, context);
        }
    }
}
