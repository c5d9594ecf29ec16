//! Decodes one chunk of a thread's events. `docs/format.md` lists the operations.

use std::num::NonZeroU32;

use super::operations::{Coded, decode_state, extended, op};
use super::varint;
use crate::model::event::{
    Event, HookCost, Muting, SpanStep, Step, TEXT_PIECE_BYTES, ValueForm, Waker,
};
use crate::model::ids::{FunctionId, MAX_FUNCTIONS, SamplerId, StackId, ThreadId};
use crate::model::system_call::{Action, Channel, Outcome, SystemCall, WaitDetail};
use crate::model::time_range::TimeRange;

/// The length of a tick is rounded up to this many fraction bits.
const SCALE_BITS: u32 = 40;

/// The events of one chunk, in order. It reads the column of operations and the column of times in step.
pub struct Decoder {
    payload: Vec<u8>,
    /// Offsets in `payload`: of the next operation, of the ends of the preamble and of the
    /// operations, and of the next time step.
    op_at: usize,
    preamble_end: usize,
    ops_end: usize,
    time_at: usize,
    /// The ticks from the chunk's first event to the current one.
    ticks: u64,
    length_ticks: u64,
    first_ns: u64,
    length_ns: u64,
    /// The length of a tick: its whole nanoseconds, and the rest in units of 2^-64 ns.
    tick_whole_ns: u64,
    tick_fraction: u64,
    /// Stack positions and request ids are stored as differences from these.
    last_stack: u32,
    last_request_id: u64,
    /// Whether an operation of a later release has been skipped.
    pub has_skipped: bool,
}

/// The chunk passed its checksum, yet does not follow the format.
pub struct Malformed;

impl Decoder {
    /// `time` runs from the chunk's first event to its last.
    pub fn new(time: TimeRange, payload: Vec<u8>) -> Option<Self> {
        let mut at = 0;
        let length_ticks = varint::take(&payload, &mut at)?.max(1);
        let preamble_bytes = varint::take(&payload, &mut at)?;
        let ops_bytes = varint::take(&payload, &mut at)?;
        if preamble_bytes > ops_bytes || ops_bytes > (payload.len() - at) as u64 {
            return None;
        }
        let ns_per_tick =
            u64::try_from((u128::from(time.length()) << SCALE_BITS).div_ceil(length_ticks.into()))
                .ok()?;
        Some(Self {
            op_at: at,
            preamble_end: at + preamble_bytes as usize,
            ops_end: at + ops_bytes as usize,
            time_at: at + ops_bytes as usize,
            ticks: 0,
            length_ticks,
            first_ns: time.from,
            length_ns: time.length(),
            tick_whole_ns: ns_per_tick >> SCALE_BITS,
            tick_fraction: ns_per_tick << (64 - SCALE_BITS),
            last_stack: 0,
            last_request_id: 0,
            has_skipped: false,
            payload,
        })
    }

    /// The thread's state at the chunk's start, as events. Call this once, first.
    pub fn preamble(&mut self) -> Result<Vec<Event>, Malformed> {
        let mut events = Vec::new();
        while self.op_at < self.preamble_end {
            events.push(self.event().ok_or(Malformed)?);
        }
        self.last_stack = 0;
        Ok(events)
    }

    /// The time of the next event, if there is one. [`Self::event`] must follow each call.
    #[inline(always)]
    pub fn time(&mut self) -> Result<Option<u64>, Malformed> {
        if self.op_at >= self.ops_end {
            return Ok(None);
        }
        let step = varint::take_noisy(&self.payload, &mut self.time_at).ok_or(Malformed)?;
        self.ticks = self.ticks.checked_add(step).ok_or(Malformed)?;
        let offset_ns = if self.ticks < self.length_ticks {
            let fraction_ns = (u128::from(self.ticks) * u128::from(self.tick_fraction)) >> 64;
            (self.ticks * self.tick_whole_ns + fraction_ns as u64).min(self.length_ns)
        } else {
            self.length_ns
        };
        Ok(Some(self.first_ns + offset_ns))
    }

    /// The next event. `None` if the chunk is malformed.
    #[inline(always)]
    pub fn event(&mut self) -> Option<Event> {
        self.pass_event(|event| event)
    }

    /// Gives the next event to `each`. That is inlined separately for the entries and the exits of functions
    /// and of system calls, which then stay in registers.
    #[inline(always)]
    pub fn pass_event<R>(&mut self, mut each: impl FnMut(Event) -> R) -> Option<R> {
        Some(match self.number()? {
            op::EXIT => each(Event::Exit),
            code if code >= op::ENTER => each(Event::Enter {
                function: function_id(code - op::ENTER)?,
                stack: self.stack()?,
            }),
            op::EXTENDED if self.is_extended(extended::SYSTEM_CALL) => {
                let end = self.begin_extended();
                let call = self.system_call()?;
                self.skip_to(end)?;
                each(Event::SystemCall(call))
            }
            op::EXTENDED if self.is_extended(extended::SYSTEM_RETURN) => {
                let end = self.begin_extended();
                let outcome = self.outcome()?;
                self.skip_to(end)?;
                each(Event::SystemReturn(outcome))
            }
            code => each(self.rare_event(code)?),
        })
    }

    /// Whether a size of one byte is next, and then this code of [`extended`].
    #[inline(always)]
    fn is_extended(&self, code: u64) -> bool {
        let next = self.payload.get(self.op_at..self.op_at + 2);
        matches!(next, Some(&[..0x80, next_code]) if u64::from(next_code) == code)
    }

    /// Moves past the two bytes of [`Self::is_extended`], and returns where the operation ends.
    #[inline(always)]
    fn begin_extended(&mut self) -> usize {
        let end = self.op_at + 1 + usize::from(self.payload[self.op_at]);
        self.op_at += 2;
        end
    }

    /// Skips the unknown operands of an operation that ends at `end`.
    #[inline(always)]
    fn skip_to(&mut self, end: usize) -> Option<()> {
        (self.op_at..=self.ops_end)
            .contains(&end)
            .then(|| self.op_at = end)
    }

    #[inline(never)]
    fn rare_event(&mut self, code: u64) -> Option<Event> {
        Some(match code {
            op::CLOSE => Event::Close(self.coded()?),
            op::RESUME => Event::Resume {
                function: self.function()?,
                stack: self.stack()?,
            },
            op::STRAY => Event::Stray(self.function()?),
            op::LOST => Event::Lost {
                events: self.number()?,
            },
            op::GAP => Event::Gap,
            op::DELAY => Event::Delay {
                reason: self.coded()?,
                ns: self.number()?,
            },
            op::COST => Event::Cost(HookCost {
                call_ps: self.u32()?,
                inside_ps: self.u32()?,
            }),
            op::VISIBILITY => Event::Visibility(self.coded()?),
            op::MUTING => Event::Muting {
                function: self.function()?,
                state: self.coded()?,
            },
            op::LEVEL => Event::Level(self.coded()?),
            op::COUNT => Event::Count {
                sampler: SamplerId(self.u32()?),
                value: self.number()?,
            },
            op::SAMPLE => Event::Sample {
                sampler: SamplerId(self.u32()?),
                stack: StackId(self.u32()?),
                weight: self.number()?,
            },
            op::STATE => Event::State(decode_state(self.u32()?)),
            op::MISSED => Event::Missed {
                records: self.number()?,
            },
            op::SAMPLE_GAP => Event::SampleGap,
            op::FAULT_END => Event::FaultEnd,
            op::WOKEN_BY_TEXT => Event::Woken(Waker::Text(self.function()?)),
            op::BEGIN => Event::Begin {
                layer: self.coded()?,
                name: self.function()?,
            },
            op::CONTINUE => Event::Continue {
                layer: self.coded()?,
                name: self.function()?,
            },
            op::END => Event::End {
                layer: self.coded()?,
                ending: self.coded()?,
            },
            op::REQUEST..op::VALUE => self.request(Step::decode(code - op::REQUEST)?)?,
            op::VALUE => Event::Value {
                name: self.function()?,
                value: varint::wide_unzigzag(self.number()?),
            },
            op::TRIGGER => Event::Trigger(self.function()?),
            op::TRACEPOINT => Event::Tracepoint {
                name: self.function()?,
                fields: self.function()?,
            },
            op::FIRST_SIZED.. => self.sized_event(code)?,
            op::EXIT => Event::Exit,
        })
    }

    #[inline(always)]
    fn request(&mut self, step: Step) -> Option<Event> {
        let name = self.function()?;
        let stage = match step {
            Step::Wait | Step::Stage => self.function()?,
            _ => name,
        };
        let id_change = varint::wide_unzigzag(self.number()?);
        self.last_request_id = self.last_request_id.wrapping_add_signed(id_change);
        Some(Event::Request {
            step,
            name,
            stage,
            id: self.last_request_id,
        })
    }

    /// An operation that states the size of its operands. What is not known of it is skipped.
    fn sized_event(&mut self, code: u64) -> Option<Event> {
        let size = usize::try_from(self.number()?).ok()?;
        let end = self.op_at.checked_add(size)?;
        let event = match code {
            op::WOKEN_BY => Event::Woken(match self.number()?.checked_sub(1) {
                Some(thread) => Waker::Thread(ThreadId(thread.try_into().ok()?)),
                None => Waker::Interrupt,
            }),
            op::CALL_VALUE => self.call_value()?,
            op::TEXT_PIECE => {
                let operands = self.payload.get(self.op_at..end)?;
                Event::TextPiece(*operands.first_chunk::<TEXT_PIECE_BYTES>()?)
            }
            _ => self.extended_event()?,
        };
        self.has_skipped |= event == Event::Unknown;
        self.skip_to(end)?;
        Some(event)
    }

    fn call_value(&mut self) -> Option<Event> {
        let name = self.function()?;
        let Some(form) = ValueForm::decode(self.number()?) else {
            return Some(Event::Unknown);
        };
        let bits = match form {
            ValueForm::Signed => varint::wide_unzigzag(self.number()?) as u64,
            _ => self.number()?,
        };
        Some(Event::CallValue { name, form, bits })
    }

    /// The request's id is stored whole and not as a difference, so an older reader that skips this
    /// operation still decodes the ids of later requests.
    fn extended_request(&mut self, step: Step) -> Option<Event> {
        Some(Event::Request {
            step,
            name: self.function()?,
            stage: self.function()?,
            id: self.number()?,
        })
    }

    fn extended_event(&mut self) -> Option<Event> {
        Some(match self.number()? {
            extended::REMOVED => Event::Muting {
                function: self.function()?,
                state: Muting::Removed,
            },
            extended::COUNTED => Event::Counted {
                function: self.function()?,
                calls: self.number()?,
            },
            extended::REQUEST_LABEL => self.extended_request(Step::Label)?,
            extended::SPAN_STEP => match SpanStep::decode(self.number()?) {
                Some(step) => self.extended_request(Step::Span(step))?,
                None => Event::Unknown,
            },
            extended::STOPPED => Event::Stopped { ns: self.number()? },
            extended::SYSTEM_CALL => Event::SystemCall(self.system_call()?),
            extended::ASLEEP => Event::Asleep(self.system_call()?),
            extended::WAIT_STACK => Event::WaitDetail(WaitDetail::Stack(StackId(self.u32()?))),
            extended::WAIT_OBJECT => Event::WaitDetail(WaitDetail::Object(self.function()?)),
            extended::LOCK_HOLDER => Event::WaitDetail(WaitDetail::Holder(ThreadId(self.u32()?))),
            extended::SYSTEM_RETURN => Event::SystemReturn(self.outcome()?),
            extended::SYSTEM_CALL_GAP => Event::SystemCallGap,
            _ => Event::Unknown,
        })
    }

    #[inline(always)]
    fn outcome(&mut self) -> Option<Outcome> {
        Some(Outcome::decode(self.number()?).unwrap_or(Outcome::Failed))
    }

    #[inline(always)]
    fn system_call(&mut self) -> Option<SystemCall> {
        Some(SystemCall {
            name: self.function()?,
            action: Action::decode(self.number()?).unwrap_or(Action::Other),
            stack: self.u32()?,
            awaits: NonZeroU32::new(self.u32()?).map(Channel),
            signals: NonZeroU32::new(self.u32()?).map(Channel),
        })
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        varint::take(&self.payload, &mut self.op_at)
    }

    #[inline(always)]
    fn u32(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    fn coded<T: Coded>(&mut self) -> Option<T> {
        T::decode(self.number()?)
    }

    #[inline(always)]
    fn function(&mut self) -> Option<FunctionId> {
        function_id(self.number()?)
    }

    #[inline(always)]
    fn stack(&mut self) -> Option<u32> {
        let change = varint::unzigzag(self.number()?);
        self.last_stack = self.last_stack.wrapping_add_signed(change);
        Some(self.last_stack)
    }
}

#[inline(always)]
fn function_id(number: u64) -> Option<FunctionId> {
    (number < MAX_FUNCTIONS.into()).then_some(FunctionId(number as u32))
}
