//! How processes find a recorder, and what it asks of them.

use core::fmt;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

/// The environment variable that holds a [`SessionVariable`].
pub const SESSION_VARIABLE: &str = "TAILLIGHT_SESSION";

/// Counters that a thread reads for itself.
pub const COUNTERS: usize = 12;

/// Stands for an error number where a seccomp filter kept the runtime from making a system call.
pub const FILTERED: i32 = 4096;

/// What a process is told through its environment: hexadecimal numbers with colons between.
///
/// The last two have a fixed width, because the runtime changes them in place for the sake of `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SessionVariable {
    /// The id of the [`Session`]'s segment.
    pub segment: u64,
    /// [`Session::tag`]. With 0, the process is dormant until a recorder attaches.
    pub tag: u64,
    /// For each [`Header`].
    pub secret: u64,
    /// The period of the sampling timer, or 0.
    pub timer_ns: u64,
    /// The children of this process wait for patches when they start. See [`Self::ANY_PARENT`].
    pub patched_parent: u64,
    /// How many seccomp filters are accounted for in `forbidden_calls`.
    pub known_filters: u32,
    /// A bit for each of the runtime's system calls that those filters would punish.
    pub forbidden_calls: u32,
}

impl SessionVariable {
    /// As `patched_parent`, makes every process wait, and again whenever it loads a library.
    pub const ANY_PARENT: u64 = u64::MAX;
    /// The length of the text of `known_filters` and `forbidden_calls`, with the colon between them.
    pub const FILTERS_BYTES: usize = 17;

    /// A missing number is 0.
    pub fn parse(text: &[u8]) -> Self {
        let mut numbers = text.split(|&byte| byte == b':').map(|digits| {
            let value = |digit: u8| u64::from((digit as char).to_digit(16).unwrap_or(0));
            digits
                .iter()
                .fold(0, |number, &digit| number << 4 | value(digit))
        });
        let mut next = || numbers.next().unwrap_or(0);
        Self {
            segment: next(),
            tag: next(),
            secret: next(),
            timer_ns: next(),
            patched_parent: next(),
            known_filters: next() as u32,
            forbidden_calls: next() as u32,
        }
    }

    /// The end of the variable's text, for these values of its last two numbers.
    pub fn filters_text(known_filters: u32, forbidden_calls: u32) -> [u8; Self::FILTERS_BYTES] {
        let digit = |number: u32, place: usize| {
            b"0123456789abcdef"[(number >> (28 - 4 * place)) as usize & 15]
        };
        core::array::from_fn(|index| match index {
            0..8 => digit(known_filters, index),
            8 => b':',
            _ => digit(forbidden_calls, index - 9),
        })
    }
}

impl fmt::Display for SessionVariable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for number in [
            self.segment,
            self.tag,
            self.secret,
            self.timer_ns,
            self.patched_parent,
        ] {
            write!(formatter, "{number:x}:")?;
        }
        let filters = Self::filters_text(self.known_filters, self.forbidden_calls);
        write!(formatter, "{}", filters.escape_ascii())
    }
}

/// Where processes find the recorder.
#[repr(C, align(64))]
pub struct Session {
    /// A robust futex that holds the recorder's thread id. The kernel clears that if it dies.
    pub recorder_alive: AtomicU32,
    /// Tells this session from whatever else has its id, later or in another IPC namespace.
    pub tag: AtomicU64,
    /// When the recorder last ran, by `CLOCK_MONOTONIC_RAW`. No process waits for a stopped one.
    pub heartbeat_ns: AtomicU64,
    /// The [`super::level`] for a new process to start at. `DORMANT` once nothing more is to be recorded.
    pub level: AtomicU32,
    pub settings: Settings,
    /// A futex, raised after posting to `inbox`.
    pub doorbell: AtomicU32,
    /// Processes that run untraced for want of shared memory.
    pub refused: Failures,
    /// Processes that stopped their sampling timers, because they installed a seccomp filter.
    pub stopped_timers: AtomicU32,
    /// Ids, plus one, of segments that the recorder should look at. It zeroes each when it has.
    pub inbox: [AtomicU32; 1024],
}

/// Whether a live thread holds a robust futex.
pub fn is_held(robust_futex: &AtomicU32) -> bool {
    const OWNER: u32 = 0x3fff_ffff;
    robust_futex.load(SeqCst) & OWNER != 0
}

/// How a process is to record.
#[repr(C)]
pub struct Settings {
    pub lossless: AtomicU32,
    /// Read `CLOCK_MONOTONIC_RAW`, because the cycle counter is not to be trusted.
    pub kernel_clock: AtomicU32,
    /// Record threads' names, because the recorder has no perf events to learn them from.
    pub thread_names: AtomicU32,
    pub ticks_per_ms: AtomicU32,
    /// See [`super::Pool::backlog_limit`].
    pub backlog_eighths: AtomicU32,
    /// How many of a process's forked children connect at their first stub.
    pub patched_children: AtomicU32,
    /// The least mean time from one recorded system call of a thread to the next, in ticks.
    pub system_call_spacing: AtomicU32,
    /// What to read at a [`super::Site::COUNTED`].
    pub counters: [Counter; COUNTERS],
}

impl Settings {
    pub fn copy_from(&self, other: &Self) {
        let copy = |to: &AtomicU32, from: &AtomicU32| to.store(from.load(Relaxed), Relaxed);
        copy(&self.lossless, &other.lossless);
        copy(&self.kernel_clock, &other.kernel_clock);
        copy(&self.thread_names, &other.thread_names);
        copy(&self.ticks_per_ms, &other.ticks_per_ms);
        copy(&self.backlog_eighths, &other.backlog_eighths);
        copy(&self.patched_children, &other.patched_children);
        copy(&self.system_call_spacing, &other.system_call_spacing);
        for (to, from) in self.counters.iter().zip(&other.counters) {
            copy(&to.modes, &from.modes);
            copy(&to.sampler, &from.sampler);
            copy(&to.kind, &from.kind);
            for (to, from) in to.config.iter().zip(&from.config) {
                to.store(from.load(Relaxed), Relaxed);
            }
        }
    }
}

/// A perf event.
#[repr(C)]
pub struct Counter {
    /// Bit 0 to count in user code, and bit 1 in the kernel. With neither, the list has ended.
    pub modes: AtomicU32,
    /// On a hybrid processor, neighbours have the same sampler: one for each kind of core.
    pub sampler: AtomicU32,
    pub kind: AtomicU32,
    pub config: [AtomicU64; 3],
}

/// How often something failed, and the last reason.
#[repr(C)]
pub struct Failures {
    pub count: AtomicU32,
    /// An error number, or [`FILTERED`].
    pub errno: AtomicI32,
}

/// Starts each segment that a process makes.
#[repr(C)]
pub struct Header {
    pub magic: AtomicU64,
    /// From [`SessionVariable`]. The recorder takes no segment from its inbox that lacks it.
    pub secret: AtomicU64,
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::*;

    #[test]
    fn the_filters_can_be_changed_in_place() {
        let mut variable = SessionVariable {
            segment: 7,
            tag: u64::MAX,
            secret: 0xabc,
            timer_ns: 1_000_000,
            patched_parent: 99,
            known_filters: 1,
            forbidden_calls: 0,
        };
        let mut text = variable.to_string().into_bytes();
        assert_eq!(SessionVariable::parse(&text), variable);

        *text.last_chunk_mut().unwrap() = SessionVariable::filters_text(0x12, 0x8000_00f1);
        variable.known_filters = 0x12;
        variable.forbidden_calls = 0x8000_00f1;
        assert_eq!(SessionVariable::parse(&text), variable);
    }
}
