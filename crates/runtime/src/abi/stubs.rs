//! What patched code, the runtime and the recorder agree on.
//!
//! A stub passes the hook a word: the `what` of its site's records, plus [`stub_flag`]s. The rest of
//! what a hook needs is in [`Host`]. That is private memory, so a forked child inherits it with the code.

use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};

use super::ring::Record;
use super::site::SITES;

/// Sites in stubs, over all the files that one recording patches.
pub const STUB_SITES: usize = 1 << 20;
/// The sites of the runtime's own empty stubs, which measure what hooks cost.
pub const STUB_CALIBRATE_ENTER: u32 = 0;
pub const STUB_CALIBRATE_EXIT: u32 = 1;

/// Threads count muted calls in separate arrays, so that they seldom share a cache line.
pub const COUNT_STRIPES: usize = 32;
/// Muted functions that one process can count. Slot 0 takes what is not to be counted.
pub const COUNT_SLOTS: usize = 1024;
pub type CountStripe = [AtomicU32; COUNT_SLOTS];

/// The bytes under the stack pointer that a stub leaves alone on x86-64.
pub const RED_ZONE_BYTES: u8 = 128;

/// The `what` of a stub's site. These follow the sites that the runtime finds for itself.
pub const fn stub_what(site: u32) -> u32 {
    (SITES as u32 + site) * Record::SITE_STEP
}

/// What else a stub's hook does. Any of these takes the slow path.
pub mod stub_flag {
    pub const ALL: u32 = super::Record::SITE_STEP - 1;
    /// Counters are read at this site.
    pub const COUNTERS: u32 = 1;
    /// [`super::Host::values`] lists this site.
    pub const VALUES: u32 = 2;
    /// Counters and values are read before the site's record is written, because the site ends a call.
    pub const READS_FIRST: u32 = 4;
}

/// Whether a stub's site is recorded. Zero means that it is traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StubState {
    /// A [`super::mute_level`].
    pub mute_level: u32,
    /// Where hits are counted while they are not recorded.
    pub count_slot: u16,
}

impl StubState {
    pub const fn pack(self) -> u16 {
        self.count_slot << 2 | self.mute_level as u16
    }

    pub const fn unpack(word: u16) -> Self {
        Self {
            mute_level: word as u32 & 3,
            count_slot: (word >> 2) % COUNT_SLOTS as u16,
        }
    }
}

/// What the first stub to run does in a process that has no segment.
pub mod invitation {
    /// The process is a forked child. It connects if it has hooks or probes, or is among its parent's
    /// first children.
    pub const UNDECIDED: u32 = 0;
    /// Stubs return at once.
    pub const NONE: u32 = 1;
    /// The process joins [`super::Host::session`].
    pub const JOIN: u32 = 2;
}

/// Areas of stubs in one process.
pub const AREAS: usize = 256;
/// The most [`ValueRead`]s in one process. A site has one for each value that it reads.
pub const VALUE_READS: usize = 128;
/// Pointers that are followed to reach one value.
pub const VALUE_STEPS: usize = 4;
/// Bytes of a C string that are kept.
pub const TEXT_BYTES: usize = 128;

/// An injected runtime has no thread-local storage, and keeps threads in a table.
pub const THREAD_SLOTS: usize = 8192;
/// A slot ends in its thread's id, which is zero while the slot is free.
pub const THREAD_SLOT_BYTES: usize = 256;

/// What the recorder tells the runtime of the process's stubs. It writes this through `/proc/PID/mem`.
#[repr(C)]
pub struct Host {
    /// Set once the runtime has started, or has been injected whole.
    pub is_ready: AtomicU64,
    /// The address of the hook that stubs call, or 0 if there never were any.
    pub hook: AtomicU64,
    /// The address of the table of threads, or 0 if the runtime is preloaded.
    pub threads: AtomicU64,
    /// With a table of threads: from the thread pointer to where the C library keeps the thread's id.
    pub tid_offset: AtomicU64,
    /// The address of the vDSO's `clock_gettime`. The C library's may be patched.
    pub clock_gettime: AtomicU64,
    /// With a table of threads: how many seccomp filters are known to be harmless.
    pub known_filters: AtomicU64,
    /// Where the stack of the process's first thread ends.
    pub main_stack_end: AtomicU64,
    /// Set on an AArch64 processor that has SVE.
    pub has_sve: AtomicU64,
    /// As in [`super::Control::session`].
    pub session: [AtomicU64; 3],
    pub area_count: AtomicU64,
    pub value_count: AtomicU64,
    pub areas: [CodeArea; AREAS],
    pub values: [ValueRead; VALUE_READS],
}

/// Code that the dynamic loader does not know: stubs, or the injected runtime.
#[repr(C)]
pub struct CodeArea {
    pub start: AtomicU64,
    pub end: AtomicU64,
    /// The address of its `.eh_frame_hdr`.
    pub unwind_index: AtomicU64,
}

/// How to read one value at one site.
#[repr(C)]
pub struct ValueRead {
    pub what: AtomicU32,
    /// Each of the first `steps` is added to the value so far, which is then replaced by what it points to.
    pub offsets: [AtomicI32; VALUE_STEPS],
    /// From the value to the C string.
    pub text_offset: AtomicI32,
    pub steps: AtomicU8,
    /// By DWARF's numbers.
    pub register: AtomicU8,
    /// The size of the last load, or 0 to read the C string that the value points to.
    pub bytes: AtomicU8,
    /// Goes in the value's [`super::marker`].
    pub id: AtomicU8,
}
