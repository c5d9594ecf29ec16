//! The numbers that stand for events in a chunk.

use crate::{Delay, Ending, Layer, Muting, Step, TraceLevel, Visibility};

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
    const ALL: &[Self] = &[Self::Call, Self::Span, Self::Uprobe];
}

impl Coded for Step {
    const ALL: &[Self] = &[Self::Begin, Self::Wait, Self::Stage, Self::End];
}

impl Coded for Delay {
    const ALL: &[Self] = &[Self::Setup, Self::Wait, Self::Patching];
}

impl Coded for Visibility {
    const ALL: &[Self] = &[Self::Full, Self::Partial, Self::Off];
}

impl Coded for Muting {
    const ALL: &[Self] = &[Self::Traced, Self::Muted, Self::Skipped];
}

impl Coded for TraceLevel {
    const ALL: &[Self] = &[Self::Off, Self::Normal, Self::Unmuted];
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
    pub const WOKEN: u64 = 17;
    pub const BEGIN: u64 = 18;
    pub const CONTINUE: u64 = 19;
    pub const END: u64 = 20;
    /// Plus the step.
    pub const REQUEST: u64 = 21;
    pub const VALUE: u64 = 25;
    pub const TRIGGER: u64 = 26;
    pub const TRACEPOINT: u64 = 27;
    /// Plus the function's id.
    pub const ENTER: u64 = 32;
}
