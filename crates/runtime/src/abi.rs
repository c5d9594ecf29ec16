//! The memory that the runtime and the recorder share.
//!
//! It is System V shared memory, which needs no descriptor and no file system, cannot be
//! truncated under a reader, and is freed with its last user. The recorder makes one
//! [`Session`]. Each traced process makes a [`Control`], and a [`Ring`] for each thread.
//!
//! Every field is an atomic, so any bytes are a valid value and either side may write at any time.

use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// Holds hexadecimal numbers with colons between: the session's segment, tag and secret, and the
/// period of the sampling timer in nanoseconds, or 0. With a tag of 0, processes wait for a recorder.
pub const SESSION_VARIABLE: &str = "TAILLIGHT_SESSION";

/// Starts a [`Control`]. The last byte is the version of this layout.
pub const CONTROL_MAGIC: u64 = u64::from_le_bytes(*b"TLCTRL\0\x01");
/// Starts a [`Ring`].
pub const RING_MAGIC: u64 = u64::from_le_bytes(*b"TLRING\0\x01");
/// Starts a [`Samples`].
pub const SAMPLES_MAGIC: u64 = u64::from_le_bytes(*b"TLSAMP\0\x01");

/// Starts a [`Mailbox`].
pub const MAILBOX_MAGIC: u64 = u64::from_le_bytes(*b"TLMAIL\0\x01");
/// The name of the thread that patches code.
pub const AGENT_NAME: &core::ffi::CStr = c"taillight-agent";
/// Counters that a thread reads for itself.
pub const COUNTERS: usize = 8;

/// Slots for hook call sites in one process.
pub const SITES: usize = 1 << 19;
/// Probes in one process.
pub const PROBES: usize = 8192;
/// Bytes of a probe's name, or of its stage, that are kept.
pub const LABEL_BYTES: usize = 128;
/// Executables and libraries in one process, counting those that were unloaded.
pub const MODULES: usize = 2048;
/// Stands for a module where an address lies in none that is known.
pub const NO_MODULE: u16 = u16::MAX;
/// Bytes in a module's path.
pub const PATH_BYTES: usize = 1024;

/// Calls in one burst of calibration.
pub const CALIBRATION_CALLS: usize = 24;

/// Where processes find the recorder.
#[repr(C, align(64))]
pub struct Session {
    /// A robust futex that holds the recorder's thread id. The kernel clears that if it dies.
    pub recorder_alive: AtomicU32,
    /// Tells this session from whatever else has its id, later or in another IPC namespace.
    pub tag: AtomicU64,
    /// A futex, raised after posting to `inbox`.
    pub doorbell: AtomicU32,
    /// A futex that is 1 while the recorder sleeps and wants to be woken by a filling ring.
    pub recorder_sleeping: AtomicU32,
    /// Processes and threads that run untraced for want of shared memory.
    pub refused: Failures,
    /// Ids, plus one, of segments that the recorder should look at. It zeroes each when it has.
    pub inbox: [AtomicU32; 256],
}

/// Where a recorder finds a process that waits for one.
#[repr(C, align(64))]
pub struct Mailbox {
    pub magic: AtomicU64,
    /// A futex, raised after filling in the session.
    pub invitation: AtomicU32,
    /// Set while the process is in a session.
    pub engaged: AtomicU32,
    /// As in [`SESSION_VARIABLE`].
    pub session: [AtomicU64; 3],
    /// The CPUs that the process began with.
    pub cpus: [AtomicU64; 16],
}

/// How often something failed, and the last reason.
#[repr(C)]
pub struct Failures {
    pub count: AtomicU32,
    pub errno: AtomicI32,
}

/// Starts each segment that a process makes.
#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    /// From [`SESSION_VARIABLE`]. The recorder writes to no segment that lacks it.
    pub secret: AtomicU64,
}

/// One process image: from `exec` or `fork` to `exec` or exit.
#[repr(C, align(64))]
pub struct Control {
    pub header: Header,
    pub settings: Settings,
    pub request: Request,
    pub reply: Reply,
    /// When the process ran its exit handlers, in ticks.
    pub exited: AtomicU64,
    /// Hook calls that were not recorded because `sites` was full.
    pub site_overflows: AtomicU64,
    /// Attempts to read a counter.
    pub uncounted: Failures,
    pub site_count: AtomicU32,
    pub patch_count: AtomicU32,
    pub probe_count: AtomicU32,
    /// One past the highest index in `modules` that is published.
    pub module_count: AtomicU32,
    pub modules: [Module; MODULES],
    pub probes: [Probe; PROBES],
    /// Written by the recorder. Each is a [`Patch`], and keeps its index for good.
    pub patches: [AtomicU64; SITES],
    /// The used indices of `sites`, plus one, in order of first use.
    pub site_order: [AtomicU32; SITES],
    pub sites: [Site; SITES],
}

/// Written by the recorder before it acknowledges a [`Control`].
#[repr(C)]
pub struct Settings {
    /// Bytes of records in a ring. Zero until the recorder accepts the process.
    pub ring_bytes: AtomicU32,
    pub lossless: AtomicU32,
    /// Read `CLOCK_MONOTONIC_RAW`, because the cycle counter is not to be trusted.
    pub kernel_clock: AtomicU32,
    /// The [`level`] to start at.
    pub level: AtomicU32,
    /// The recorder's CPUs, which keep the patching thread off isolated ones.
    pub cpus: [AtomicU64; 16],
    /// What to read at a [`Site::COUNTED`].
    pub counters: [Counter; COUNTERS],
}

/// A perf event.
#[repr(C)]
pub struct Counter {
    /// Bit 0 to count in user code, and bit 1 in the kernel. With neither, the list has ended.
    pub modes: AtomicU32,
    pub sampler: AtomicU32,
    pub kind: AtomicU32,
    pub config: [AtomicU64; 3],
}

/// Asks the process to bring its code in line with `Site::wanted` and `Control::patches`.
///
/// Request `n` opens its window, if any, as epoch `2n - 1`, and settles as epoch `2n`.
#[repr(C)]
pub struct Request {
    /// A futex. Raised last, and only once the previous request has its reply.
    pub number: AtomicU32,
    /// The [`level`] to settle at.
    pub level: AtomicU32,
    /// How long to stay at [`level::WINDOW`] first.
    pub window_ns: AtomicU32,
    pub mute_levels_changed: AtomicU32,
}

/// What came of a [`Request`]. Times are in ticks.
#[repr(C)]
pub struct Reply {
    pub number: AtomicU32,
    pub began: AtomicU64,
    pub opened: AtomicU64,
    pub settled: AtomicU64,
    pub ended: AtomicU64,

    /// Attempts to start the patching thread.
    pub no_agent: Failures,
    /// Attempts to make code writable.
    pub unwritable: Failures,
}

/// An executable or library in which a hook was called.
#[repr(C)]
pub struct Module {
    /// Set last, once the rest is filled in.
    pub published: AtomicU32,
    pub build_id_len: AtomicU32,
    /// Run-time address minus the address in the file's program headers.
    pub bias: AtomicU64,
    pub build_id: [AtomicU8; 32],
    /// Absolute, and ended by a zero.
    pub path: [AtomicU8; PATH_BYTES],
}

/// What a probe's site says. Texts that are shorter than their room end in a zero.
#[repr(C)]
pub struct Probe {
    pub name: [AtomicU8; LABEL_BYTES],
    pub stage: [AtomicU8; LABEL_BYTES],
}

/// One place that calls a hook for one function, or one probe, whose own address is then both words.
#[repr(C, align(32))]
pub struct Site {
    /// The hook's return address, with [`Site::RETIRED`] while its module is unloaded.
    pub address: AtomicU64,
    pub function: AtomicU64,
    /// The site is recorded while its [`mute_level`] is at most the thread's [`level`].
    pub mute_level: AtomicU32,
    /// The mute level that the recorder asks for.
    pub wanted: AtomicU32,
    pub address_module: AtomicU16,
    pub function_module: AtomicU16,
    /// A [`hook`].
    pub hook: AtomicU8,
    /// An index in `Control::probes`.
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
}

/// How much is being recorded.
pub mod level {
    pub const OFF: u32 = 0;
    pub const NORMAL: u32 = 1;
    pub const WINDOW: u32 = 2;
}

/// The lowest [`level`] at which a site is recorded.
pub mod mute_level {
    pub const ALWAYS: u32 = 0;
    pub const TRACED: u32 = 1;
    pub const MUTED: u32 = 2;
    pub const SKIPPED: u32 = 3;
}

/// An epoch and the [`level`] that holds in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl Mode {
    pub const fn new(epoch: u32, level: u32) -> Self {
        Self(epoch << 2 | level & 3)
    }

    pub const fn epoch(self) -> u32 {
        self.0 >> 2
    }

    pub const fn level(self) -> u32 {
        self.0 & 3
    }
}

/// An instruction that may call a hook, to be patched out while `mute_level` is above the level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    pub address: u64,
    pub module: u16,
    pub mute_level: u32,
}

impl Patch {
    pub const fn pack(self) -> u64 {
        self.address & ((1 << 48) - 1) | (self.module as u64) << 48 | (self.mute_level as u64) << 62
    }

    pub const fn unpack(word: u64) -> Self {
        Self {
            address: word & ((1 << 48) - 1),
            module: (word >> 48) as u16 & 0x3fff,
            mute_level: (word >> 62) as u32,
        }
    }
}

/// Heads a ring. Its records follow at [`Ring::RECORDS_AT`].
///
/// A writer takes a slot with one instruction, so a signal handler never shares it. It stores the
/// time last, and the recorder zeroes the time when it has read the record.
#[repr(C, align(64))]
pub struct Ring {
    pub header: Header,
    /// The segment id of the process's [`Control`].
    pub control: AtomicU32,
    /// Set when no thread will write here again.
    pub retired: AtomicU32,
    /// Events that did not fit, ever.
    pub dropped: AtomicU64,
    pub tail: Tail,
}

/// The recorder's position, on a cache line of its own.
#[repr(C, align(64))]
pub struct Tail {
    /// Laps times slots, plus the index of the next slot to read.
    pub position: AtomicU64,
}

impl Ring {
    pub const RECORDS_AT: usize = 4096;
}

/// One slot of a ring.
#[repr(C)]
pub struct Record {
    pub time: AtomicU64,
    /// A site's index times [`Record::SITE_STEP`], or a [`marker`].
    pub what: AtomicU32,
    /// The low half of the stack pointer or of a probe's value, or the marker's value.
    pub value: AtomicU32,
}

impl Record {
    /// The hook finds a site by masking its return address, and stores that without a shift.
    pub const SITE_STEP: u32 = 8;
}

/// Records that are not calls.
pub mod marker {
    pub const FIRST: u32 = 1 << 31;
    /// The next record is in slot 0.
    pub const WRAP: u32 = FIRST;
    /// A thread, whose id is the value, takes over the ring.
    pub const THREAD: u32 = FIRST + 1;
    /// The thread is ending.
    pub const LEAVE: u32 = FIRST + 2;
    /// The value is the [`super::Mode`] from here on.
    pub const MODE: u32 = FIRST + 3;
    /// Events were dropped before this one. The value is the low half of `Ring::dropped`.
    pub const LOST: u32 = FIRST + 4;
    /// The runtime spent the value, in ticks, on set-up.
    pub const SETUP: u32 = FIRST + 5;
    /// The runtime spent the value, in ticks, waiting for room.
    pub const WAIT: u32 = FIRST + 6;
    /// The value is the high half of the value of the probe in the next slot.
    pub const HIGH: u32 = FIRST + 7;
    /// Set in the value of a delay whose other bits count units of 65,536 ticks.
    pub const LONG: u32 = 1 << 31;
    /// This and the next three markers carry the thread's name, four bytes each.
    pub const NAME: u32 = FIRST + 8;
    /// Plus a sampler's id times 65,536, plus bits 32 to 47 of its count. The value is the lower bits.
    pub const COUNT: u32 = FIRST + (1 << 24);
}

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

const _: () = assert!(size_of::<Record>() == 16 && size_of::<Site>() == 32);
const _: () = assert!(size_of::<Ring>() <= Ring::RECORDS_AT);
