//! The segment in which a process leaves the samples that it takes of itself.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::session::Header;

/// Starts a [`Samples`].
pub const SAMPLES_MAGIC: u64 = u64::from_le_bytes(*b"TLSAMP\0\x01");

/// Where a process's timer signals leave their samples.
#[repr(C, align(64))]
pub struct Samples {
    pub header: Header,
    /// Samples that found no free slot.
    pub dropped: AtomicU32,
    /// Each is a [`slot`]. The first free one is taken, so most are never touched.
    pub states: [AtomicU32; 256],
    pub slots: [SampleSlot; 256],
}

pub mod slot {
    pub const FREE: u32 = 0;
    pub const TAKEN: u32 = 1;
    pub const FULL: u32 = 2;
}

#[repr(C)]
pub struct SampleSlot {
    /// `CLOCK_MONOTONIC_RAW`.
    pub time: AtomicU64,
    pub tid: AtomicU32,
    /// How many of the timer's periods it stands for.
    pub periods: AtomicU32,
    pub name: [AtomicU32; 4],
    /// By DWARF's numbers.
    pub registers: [AtomicU64; if cfg!(target_arch = "aarch64") {
        33
    } else {
        17
    }],
    pub stack_words: AtomicU64,
    pub stack: [AtomicU64; 4096],
}
