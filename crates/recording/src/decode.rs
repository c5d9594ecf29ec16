//! Decodes one chunk of a thread's events.

use crate::chunk::Header;
use crate::code::{Coded, op};
use crate::{Event, FunctionId, HookCost, MAX_FUNCTIONS, SamplerId, StackId, State, Step, varint};

const SCALE_BITS: u32 = 40;

/// The events of one chunk, in order.
pub struct Decoder {
    payload: Vec<u8>,
    op_at: usize,
    preamble_end: usize,
    ops_end: usize,
    time_at: usize,
    ticks: u64,
    span_ticks: u64,
    first_ns: u64,
    span_ns: u64,
    /// Nanoseconds a tick, in fixed point.
    scale: u64,
    last_stack: u32,
    last_id: u64,
}

/// The chunk passed its checksum, yet does not follow the format.
pub struct Malformed;

impl Decoder {
    pub fn new(header: &Header, payload: Vec<u8>) -> Option<Self> {
        let mut at = 0;
        let mut number = || varint::take(&payload, &mut at);
        let (span_ticks, preamble_bytes, ops_bytes) = (number()?, number()?, number()?);
        if preamble_bytes > ops_bytes || ops_bytes > (payload.len() - at) as u64 {
            return None;
        }
        let span_ns = header.last_ns - header.first_ns;
        let span_ticks = span_ticks.max(1);
        let scale = (u128::from(span_ns) << SCALE_BITS).div_ceil(span_ticks.into());
        Some(Self {
            op_at: at,
            preamble_end: at + preamble_bytes as usize,
            ops_end: at + ops_bytes as usize,
            time_at: at + ops_bytes as usize,
            ticks: 0,
            span_ticks,
            first_ns: header.first_ns,
            span_ns,
            scale: u64::try_from(scale).ok()?,
            last_stack: 0,
            last_id: 0,
            payload,
        })
    }

    /// The thread's state at the chunk's start, as events. Call this once, first.
    pub fn preamble(&mut self, mut each: impl FnMut(Event)) -> Result<(), Malformed> {
        while self.op_at < self.preamble_end {
            each(self.event().ok_or(Malformed)?);
        }
        self.last_stack = 0;
        Ok(())
    }

    /// The time of the next event, if there is one. [`Self::event`] must follow each call.
    #[inline(always)]
    pub fn time(&mut self) -> Result<Option<u64>, Malformed> {
        if self.op_at >= self.ops_end {
            return Ok(None);
        }
        let step = varint::take_noisy(&self.payload, &mut self.time_at).ok_or(Malformed)?;
        self.ticks = self.ticks.checked_add(step).ok_or(Malformed)?;
        let ns = ((u128::from(self.ticks) * u128::from(self.scale)) >> SCALE_BITS) as u64;
        Ok(Some(
            self.first_ns
                + if self.ticks < self.span_ticks {
                    ns.min(self.span_ns)
                } else {
                    self.span_ns
                },
        ))
    }

    #[inline(always)]
    pub fn event(&mut self) -> Option<Event> {
        self.pass_event(|event| event)
    }

    /// As [`Self::event`]. `each` is inlined apart for entries and exits, which then never go through memory.
    #[inline(always)]
    pub fn pass_event<R>(&mut self, mut each: impl FnMut(Event) -> R) -> Option<R> {
        Some(match self.number()? {
            op::EXIT => each(Event::Exit),
            code if code >= op::ENTER => each(Event::Enter {
                function: function_id(code - op::ENTER)?,
                stack: self.stack()?,
            }),
            code => each(self.rare_event(code)?),
        })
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
                call_ps: self.word()?,
                inside_ps: self.word()?,
            }),
            op::VISIBILITY => Event::Visibility(self.coded()?),
            op::MUTING => Event::Muting {
                function: self.function()?,
                state: self.coded()?,
            },
            op::LEVEL => Event::Level(self.coded()?),
            op::COUNT => Event::Count {
                sampler: SamplerId(self.word()?),
                value: self.number()?,
            },
            op::SAMPLE => Event::Sample {
                sampler: SamplerId(self.word()?),
                stack: StackId(self.word()?),
                weight: self.number()?,
            },
            op::STATE => Event::State(State::decode(self.word()?)),
            op::MISSED => Event::Missed {
                records: self.number()?,
            },
            op::SAMPLE_GAP => Event::SampleGap,
            op::FAULT_END => Event::FaultEnd,
            op::WOKEN => Event::Woken(crate::Waker::Text(self.function()?)),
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
            op::REQUEST..op::VALUE => {
                let (step, name) = (Step::decode(code - op::REQUEST)?, self.function()?);
                let stage = if matches!(step, Step::Wait | Step::Stage) {
                    self.function()?
                } else {
                    name
                };
                self.last_id = self
                    .last_id
                    .wrapping_add_signed(varint::wide_unzigzag(self.number()?));
                Event::Request {
                    step,
                    name,
                    stage,
                    id: self.last_id,
                }
            }
            op::VALUE => Event::Value {
                name: self.function()?,
                value: varint::wide_unzigzag(self.number()?),
            },
            op::TRIGGER => Event::Trigger(self.function()?),
            op::TRACEPOINT => Event::Tracepoint {
                name: self.function()?,
                fields: self.function()?,
            },
            _ => return None,
        })
    }

    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        varint::take(&self.payload, &mut self.op_at)
    }

    fn word(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    fn coded<T: Coded>(&mut self) -> Option<T> {
        T::decode(self.number()?)
    }

    fn function(&mut self) -> Option<FunctionId> {
        function_id(self.number()?)
    }

    #[inline(always)]
    fn stack(&mut self) -> Option<u32> {
        self.last_stack = self
            .last_stack
            .wrapping_add_signed(varint::unzigzag(self.number()?));
        Some(self.last_stack)
    }
}

#[inline(always)]
fn function_id(number: u64) -> Option<FunctionId> {
    (number < MAX_FUNCTIONS.into()).then_some(FunctionId(number as u32))
}
