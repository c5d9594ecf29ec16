//! Sites: the places in a process that call a hook or a probe.

use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Slots for sites in a process whose address space has no limit.
pub const SITES: usize = 1 << 19;
/// Bytes of a probe's name, or of its stage, that are kept.
pub const LABEL_BYTES: usize = 128;
/// Calls in one burst of calibration.
pub const CALIBRATION_CALLS: usize = 24;

/// What a probe's site says. Texts that are shorter than their room end in a zero.
#[repr(C)]
pub struct Probe {
    pub name: [AtomicU8; LABEL_BYTES],
    pub stage: [AtomicU8; LABEL_BYTES],
}

/// One place that calls a hook for one function, or one probe. For a probe, `address` and `function`
/// both hold the address of its static description.
#[repr(C, align(32))]
pub struct Site {
    /// The hook's return address, with [`Site::RETIRED`] while its module is unloaded.
    pub address: AtomicU64,
    pub function: AtomicU64,
    /// The site is recorded while its [`mute_level`] is at most the thread's [`super::level`].
    pub mute_level: AtomicU32,
    pub address_module: AtomicU16,
    pub function_module: AtomicU16,
    /// A [`hook`].
    pub hook: AtomicU8,
    /// An index in [`super::Memory::probes`].
    pub probe: AtomicU16,
}

impl Site {
    pub const RETIRED: u64 = 1 << 63;
    /// Set in the address by the recorder, to have counters read. The fast path then no longer matches.
    pub const COUNTED: u64 = 1 << 62;
}

/// What a [`Site`] does.
pub mod hook {
    pub const ENTER: u8 = 1;
    pub const EXIT: u8 = 2;
    /// An exit reached by a jump, so that the site's address lies in the caller.
    pub const TAIL_EXIT: u8 = 3;
    /// The runtime's own empty function, which measures what hooks cost.
    pub const CALIBRATE_ENTER: u8 = 4;
    pub const CALIBRATE_EXIT: u8 = 5;
    /// A stub's jump to another patched function, which returns in its place.
    pub const TAIL_CALL: u8 = 6;
    /// Plus a probe's kind, as `taillight.h` numbers them.
    pub const PROBE: u8 = 16;
    pub const SPAN_BEGIN: u8 = PROBE + 1;
    pub const SPAN_END: u8 = PROBE + 2;
    pub const REQUEST_BEGIN: u8 = PROBE + 3;
    pub const REQUEST_WAIT: u8 = PROBE + 4;
    pub const REQUEST_STAGE: u8 = PROBE + 5;
    pub const REQUEST_END: u8 = PROBE + 6;
    pub const COUNTER: u8 = PROBE + 7;
    pub const TRIGGER: u8 = PROBE + 8;
    /// The value is the next eight bytes of the label that follows.
    pub const LABEL_TEXT: u8 = PROBE + 9;
    pub const REQUEST_LABEL: u8 = PROBE + 10;
    /// These are the steps of `tracing`'s spans.
    pub const TRACING_OPEN: u8 = PROBE + 11;
    pub const TRACING_PARENT: u8 = PROBE + 12;
    pub const TRACING_ENTER: u8 = PROBE + 13;
    pub const TRACING_EXIT: u8 = PROBE + 14;
    pub const TRACING_CLOSE: u8 = PROBE + 15;
    pub const TRACING_LABEL: u8 = PROBE + 16;
}

/// The lowest [`super::level`] at which a site is recorded.
pub mod mute_level {
    pub const ALWAYS: u32 = 0;
    pub const TRACED: u32 = 1;
    pub const MUTED: u32 = 2;
    pub const SKIPPED: u32 = 3;
}

const _: () = assert!(size_of::<Site>() == 32);
