//! The numbers that stand for events in a chunk.

use crate::model::event::{
    Delay, Ending, Layer, Muting, SpanStep, State, Step, TraceLevel, ValueForm, Visibility,
};
use crate::model::system_call::{Action, Outcome};

/// An enum that the file holds as its position in `ALL`.
pub(crate) trait Coded: Copy + PartialEq + 'static {
    const ALL: &[Self];

    fn code(self) -> u64 {
        Self::ALL
            .iter()
            .position(|&value| value == self)
            .expect("ALL holds every value") as u64
    }

    fn decode(code: u64) -> Option<Self> {
        Self::ALL.get(usize::try_from(code).ok()?).copied()
    }
}

impl Coded for Ending {
    const ALL: &[Self] = &[Self::Inferred, Self::Unseen, Self::Unfinished];
}

impl Coded for Option<Ending> {
    const ALL: &[Self] = &[
        None,
        Some(Ending::Inferred),
        Some(Ending::Unseen),
        Some(Ending::Unfinished),
    ];
}

impl Coded for Layer {
    const ALL: &[Self] = &Layer::ALL;
}

/// The other steps have operations of their own.
impl Coded for Step {
    const ALL: &[Self] = &[Self::Begin, Self::Wait, Self::Stage, Self::End];
}

impl Coded for SpanStep {
    const ALL: &[Self] = &[
        Self::Open,
        Self::Parent,
        Self::Enter,
        Self::Exit,
        Self::Close,
        Self::Label,
    ];
}

impl Coded for Delay {
    const ALL: &[Self] = &[Self::Setup, Self::Wait, Self::Patching, Self::SystemCall];
}

impl Coded for Visibility {
    const ALL: &[Self] = &[Self::Full, Self::Partial, Self::Off];
}

impl Coded for ValueForm {
    const ALL: &[Self] = &[
        Self::Signed,
        Self::Unsigned,
        Self::Address,
        Self::Text,
        Self::Unreadable,
    ];
}

/// `Removed` has an operation of its own, which readers that do not know it can skip.
impl Coded for Muting {
    const ALL: &[Self] = &[Self::Traced, Self::Muted, Self::Skipped];
}

impl Coded for Action {
    const ALL: &[Self] = &[
        Self::Other,
        Self::Lock,
        Self::Condition,
        Self::Wake,
        Self::Receive,
        Self::Send,
        Self::Poll,
        Self::Sleep,
        Self::File,
        Self::Child,
    ];
}

impl Coded for Outcome {
    const ALL: &[Self] = &[Self::Done, Self::TimedOut, Self::Failed];
}

impl Coded for TraceLevel {
    const ALL: &[Self] = &[Self::Off, Self::Normal, Self::Unmuted];
}

/// The states without a CPU, in the order of their codes. The codes after them are CPUs.
const OFF_CPU_STATES: [State; 4] = [
    State::Unknown,
    State::Gone,
    State::Preempted,
    State::Blocked,
];

pub(crate) fn state_code(state: State) -> u64 {
    match state {
        State::Running(cpu) => OFF_CPU_STATES.len() as u64 + u64::from(cpu),
        _ => OFF_CPU_STATES
            .iter()
            .take_while(|&&other| other != state)
            .count() as u64,
    }
}

pub(crate) fn decode_state(code: u32) -> State {
    match OFF_CPU_STATES.get(code as usize) {
        Some(&state) => state,
        None => State::Running(code - OFF_CPU_STATES.len() as u32),
    }
}

/// The number that starts each event in a chunk.
pub(crate) mod op {
    pub const EXIT: u64 = 0;
    pub const CLOSE: u64 = 1;
    pub const RESUME: u64 = 2;
    pub const STRAY: u64 = 3;
    pub const LOST: u64 = 4;
    pub const GAP: u64 = 5;
    pub const DELAY: u64 = 6;
    pub const COST: u64 = 7;
    pub const VISIBILITY: u64 = 8;
    pub const MUTING: u64 = 9;
    pub const LEVEL: u64 = 10;
    pub const COUNT: u64 = 11;
    pub const SAMPLE: u64 = 12;
    pub const STATE: u64 = 13;
    pub const MISSED: u64 = 14;
    pub const SAMPLE_GAP: u64 = 15;
    pub const FAULT_END: u64 = 16;
    /// Format version 1's waker, as text.
    pub const WOKEN_BY_TEXT: u64 = 17;
    pub const BEGIN: u64 = 18;
    pub const CONTINUE: u64 = 19;
    pub const END: u64 = 20;
    /// Plus the step.
    pub const REQUEST: u64 = 21;
    pub const VALUE: u64 = 25;
    pub const TRIGGER: u64 = 26;
    pub const TRACEPOINT: u64 = 27;
    /// From here up to `ENTER`, the number of bytes of operands follows the code. A reader skips the
    /// codes and the trailing operands that it does not know.
    pub const FIRST_SIZED: u64 = 28;
    pub const WOKEN_BY: u64 = 28;
    pub const CALL_VALUE: u64 = 29;
    pub const TEXT_PIECE: u64 = 30;
    /// Its first operand is one of [`extended`](super::extended).
    pub const EXTENDED: u64 = 31;
    /// Plus the function's id.
    pub const ENTER: u64 = 32;
}

/// The further codes of [`op::EXTENDED`].
pub(crate) mod extended {
    pub const REMOVED: u64 = 0;
    pub const COUNTED: u64 = 1;
    pub const STOPPED: u64 = 2;
    pub const SYSTEM_CALL: u64 = 3;
    pub const SYSTEM_RETURN: u64 = 4;
    pub const SYSTEM_CALL_GAP: u64 = 5;
    pub const WAIT_STACK: u64 = 6;
    pub const WAIT_OBJECT: u64 = 7;
    pub const LOCK_HOLDER: u64 = 8;
    pub const ASLEEP: u64 = 9;
    pub const REQUEST_LABEL: u64 = 10;
    pub const SPAN_STEP: u64 = 11;
}
