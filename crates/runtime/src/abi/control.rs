//! The control block, which starts a traced process's segment.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::ring::Pool;
use super::session::{Failures, Header, Settings};
use super::system_calls::CLOSE_COUNTS;

/// Starts a [`Control`]. The last byte is the version of the segment's layout.
pub const CONTROL_MAGIC: u64 = u64::from_le_bytes(*b"TLCTRL\0\x04");

/// Executables and libraries in one process, counting those that were unloaded.
pub const MODULES: usize = 2048;
/// Stands for a module where an address lies in none that is known.
pub const NO_MODULE: u16 = u16::MAX;
/// Bytes in a module's path.
pub const PATH_BYTES: usize = 1024;

/// One process image: from `exec` or `fork` to `exec` or exit.
#[repr(C)]
pub struct Control {
    pub header: Header,
    /// The argument of [`super::Layout::new`].
    pub halvings: AtomicU32,
    /// Bytes that are skipped before the blocks, to align those in the process's address space.
    pub padding: AtomicU32,
    /// The process's id in its own pid namespace.
    pub pid: AtomicU32,
    /// Set if `taillight run` started the process, so that recorders may attach.
    pub is_attachable: AtomicU32,
    /// Set if the process has code that calls hooks or probes.
    pub is_instrumented: AtomicU32,
    /// Set while the process waits for the recorder to patch code that it has just loaded.
    pub awaits_patches: AtomicU32,
    /// How many forked children have asked to connect at their first stub. See
    /// [`Settings::patched_children`].
    pub patched_children: AtomicU32,
    /// When the process made the segment, by `CLOCK_MONOTONIC_RAW`.
    pub began_ns: AtomicU64,
    /// The addresses of the entry hook and the exit hook.
    pub hooks: [AtomicU64; 2],

    /// A robust futex that holds a thread id of the recorder that has attached, if one has.
    pub recorder_alive: AtomicU32,
    /// The segment, tag and secret of the latest recorder's session. A forked child joins that.
    pub session: [AtomicU64; 3],
    pub settings: Settings,

    pub mode: ModeWord,
    /// When the open window is to close, in ticks. A busy thread closes it if the recorder is late.
    pub window_ends: AtomicU64,
    /// When a thread last closed a window, in ticks.
    pub window_closed: AtomicU64,

    /// How many threads are in `dlclose`. The recorder writes no code meanwhile.
    pub unloading: AtomicU32,
    /// Set while the recorder writes code. `dlclose` waits for that.
    pub patching: AtomicU32,

    /// Time that the runtime took from threads that had no ring to record it in, as when connecting.
    pub setup_ns: AtomicU64,
    /// When the process ran its exit handlers, in ticks.
    pub exited: AtomicU64,
    /// Set if the process ran on before the recorder had undone the patches that it inherited.
    pub ran_patched: AtomicU32,
    /// Set if the process ran on before the recorder had patched its new code.
    pub ran_unpatched: AtomicU32,
    /// How many forked children are reading `/proc` to look for seccomp filters. A child that a filter
    /// kills meanwhile stays in the count.
    pub children_looking: AtomicU32,
    /// Hook calls that were not recorded because the table of sites was full.
    pub site_overflows: AtomicU64,
    /// Events of threads that could get no ring.
    pub ringless_drops: AtomicU64,
    /// Failed attempts to read a counter.
    pub uncounted: Failures,
    pub site_count: AtomicU32,
    pub patch_count: AtomicU32,
    pub probe_count: AtomicU32,
    /// One past the highest index of a module that is published.
    pub module_count: AtomicU32,
    pub pool: Pool,
    /// How often each descriptor has been closed. The recorder looks a descriptor up some time after its
    /// use, and tells from this whether it is still the same.
    pub closes: [AtomicU8; CLOSE_COUNTS],
    pub command_bytes: AtomicU32,
    /// The start of `/proc/self/cmdline`. The process may be gone before the recorder could read that.
    pub command: [AtomicU8; 4096],
}

impl Control {
    /// See [`Pool::backlog_limit`].
    pub fn backlog_limit(&self) -> u32 {
        (self.pool).backlog_limit(self.settings.backlog_eighths.load(Relaxed))
    }
}

/// A packed [`Mode`]. Every hook reads it, so it has a cache line of its own.
#[repr(C, align(64))]
pub struct ModeWord {
    pub word: AtomicU64,
}

/// What a process is recording. The recorder changes it, and each thread notes the change in its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    /// Grows with each recorder that attaches, and with each `fork`. Older rings are then void.
    pub generation: u32,
    /// Grows whenever the recorder changes what is traced. It has 30 bits.
    pub epoch: u32,
    /// A [`level`].
    pub level: u32,
}

impl Mode {
    pub const fn pack(self) -> u64 {
        (self.generation as u64) << 32 | (self.epoch << 2 | self.level & 3) as u64
    }

    pub const fn unpack(word: u64) -> Self {
        Self {
            generation: (word >> 32) as u32,
            epoch: word as u32 >> 2,
            level: word as u32 & 3,
        }
    }

    /// The mode that follows this one's window.
    pub const fn after_window(self) -> Self {
        Self {
            epoch: self.epoch + 1,
            level: level::NORMAL,
            ..self
        }
    }
}

/// How much is being recorded.
pub mod level {
    /// Nothing but the sites that are reached, so that the recorder can patch them out.
    pub const OFF: u32 = 0;
    pub const NORMAL: u32 = 1;
    /// Muted functions too.
    pub const WINDOW: u32 = 2;
    /// There is no recorder, and hooks return at once.
    pub const DORMANT: u32 = 3;
}

/// An executable or library in which a hook is called.
#[repr(C)]
pub struct Module {
    /// Set last, once the rest is filled in.
    pub published: AtomicU32,
    pub is_unloaded: AtomicU32,
    pub build_id_len: AtomicU32,
    /// Run-time address minus the address in the file's program headers.
    pub bias: AtomicU64,
    pub build_id: [AtomicU8; 32],
    /// Absolute, and ended by a zero.
    pub path: [AtomicU8; PATH_BYTES],
}

/// A hook call that a recorder may have patched out.
///
/// The recorder lists each before it first changes it. The list lets the patches be undone in a forked
/// child, and after the recorder was killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Patch {
    pub module: u16,
    pub address: u64,
}

impl Patch {
    pub const fn pack(self) -> u64 {
        self.address & ((1 << 48) - 1) | (self.module as u64) << 48
    }

    pub const fn unpack(word: u64) -> Self {
        Self {
            module: (word >> 48) as u16,
            address: word & ((1 << 48) - 1),
        }
    }
}
