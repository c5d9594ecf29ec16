//! Opens perf events with `perf_event_open`: a [`Request`] becomes a `perf_event_attr`, and then a
//! [`Descriptor`]. `record.rs` parses the records that the attributes here ask for.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::time::Duration;

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::{Code, Event, arch};

/// The kernel silently raises any shorter timer period to this.
const SHORTEST_CLOCK_PERIOD_NS: u64 = 10_000;
/// The `cpu` argument of `perf_event_open` for "on any CPU", which is -1.
const ANY_CPU: u32 = u32::MAX;

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second. The kernel adjusts the period to suit.
    Frequency(u64),
    /// Events between samples.
    Period(u64),
}

impl Rate {
    /// The period that a clock event really has at this rate, in nanoseconds.
    pub fn clock_period(self) -> u64 {
        match self {
            Self::Frequency(frequency) => 1_000_000_000 / frequency,
            Self::Period(ns) => ns,
        }
        .max(SHORTEST_CLOCK_PERIOD_NS)
    }
}

/// What an event writes to its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// No records of use. Alone among these, the event is not inherited.
    Nothing,
    /// No records, but the event stops the kernel from swapping two threads' inherited events when
    /// it switches between the threads. It needs Linux 6.12.
    NoContextSwap,
    /// No samples, only side-band records: new threads, thread names, code mappings and context
    /// switches.
    SideBand,
    /// No samples, only context switches.
    Switches,
    /// Samples of the instruction pointer.
    Address,
    /// Samples with a tracepoint's own record.
    Raw,
    /// Samples with the kernel's frames, the user registers and this many bytes of user stack.
    Stack { bytes: u32, frame_pointers: bool },
}

/// When an event starts counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// With [`Descriptor::enable`].
    Later,
    /// In each child of the thread, when it calls `exec`.
    AtExec,
}

/// How to open an event. New threads and child processes inherit the event, unless its contents are
/// [`Contents::Nothing`].
#[derive(Clone, Debug)]
pub struct Request {
    pub event: Event,
    pub rate: Rate,
    pub contents: Contents,
}

/// An open perf event.
pub struct Descriptor(File);

/// How long an event that is bound to a thread and a CPU has counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// How long the thread has run with the event enabled, on any CPU.
    pub enabled_ns: u64,
    /// The part of that in which it ran on the event's CPU, and the event had a counter.
    pub running_ns: u64,
}

/// Turns a system call's negative result into `errno`.
pub(crate) fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

impl Request {
    /// An event that never overflows, and is opened only for its `contents`.
    pub fn dummy(contents: Contents) -> Self {
        Self {
            event: Event {
                kernel: false,
                ..Event::software("dummy")
            },
            rate: Rate::Period(1),
            contents,
        }
    }

    /// Whether the event exists on this CPU.
    pub fn exists_on_cpu(&self, cpu: u32) -> bool {
        self.code(cpu).is_some()
    }

    fn code(&self, cpu: u32) -> Option<&Code> {
        self.event
            .codes
            .iter()
            .find(|code| code.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
    }

    fn attributes(&self, code: &Code, start: Start) -> perf_event_attr {
        let mut attr = perf_event_attr {
            type_: code.kind,
            size: size_of::<perf_event_attr>() as u32,
            ..Default::default()
        };
        [attr.config, attr.config1, attr.config2] = code.config;
        attr.set_disabled(1);
        attr.set_enable_on_exec((start == Start::AtExec).into());
        attr.set_inherit((self.contents != Contents::Nothing).into());
        attr.set_exclude_user((!self.event.user).into());
        attr.set_exclude_kernel((!self.event.kernel).into());
        attr.set_exclude_callchain_kernel((!self.event.kernel).into());
        // As perf does. AMD's precise sampling refuses an event that excludes anything.
        attr.set_exclude_hv((!self.event.user || !self.event.kernel).into());
        attr.set_precise_ip(self.event.precision.into());
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC_RAW;
        attr.read_format =
            (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attr.set_sample_id_all(1);

        let mut fields = abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME;
        // With `PERF_SAMPLE_PERIOD`, a software event ignores a fixed period and samples every occurrence.
        match self.rate {
            Rate::Period(period) => attr.sample_period = period,
            Rate::Frequency(frequency) => {
                attr.sample_freq = frequency;
                attr.set_freq(1);
                fields |= abi::PERF_SAMPLE_PERIOD;
            }
        }
        match self.contents {
            Contents::Nothing | Contents::Address => {}
            Contents::NoContextSwap => fields |= abi::PERF_SAMPLE_READ,
            Contents::Raw => fields |= abi::PERF_SAMPLE_RAW,
            Contents::SideBand => add_side_band(&mut attr),
            Contents::Switches => attr.set_context_switch(1),
            Contents::Stack {
                bytes,
                frame_pointers,
            } => {
                fields |= abi::PERF_SAMPLE_CALLCHAIN
                    | abi::PERF_SAMPLE_REGS_USER
                    | abi::PERF_SAMPLE_STACK_USER;
                attr.set_exclude_callchain_user((!frame_pointers).into());
                attr.sample_regs_user = arch::REGISTER_MASK;
                attr.sample_stack_user = bytes;
            }
        }
        attr.sample_type = fields.into();
        attr
    }

    /// Opens the event for thread `tid` while it runs on `cpu`. A `tid` of 0 is the calling thread.
    pub fn open(&self, tid: u32, cpu: u32, start: Start) -> io::Result<Descriptor> {
        self.open_changed(tid, cpu, start, |_| {})
    }

    /// As [`Self::open`], and the event also writes the records of [`Contents::SideBand`].
    pub fn open_with_side_band(&self, tid: u32, cpu: u32, start: Start) -> io::Result<Descriptor> {
        self.open_changed(tid, cpu, start, add_side_band)
    }

    /// Opens and starts the event for thread `tid` alone, while it runs on `cpu`.
    pub fn open_uninherited(&self, tid: u32, cpu: u32) -> io::Result<Descriptor> {
        self.open_changed(tid, cpu, Start::Later, |attr| {
            attr.set_inherit(0);
            attr.set_disabled(0);
        })
    }

    fn open_changed(
        &self,
        tid: u32,
        cpu: u32,
        start: Start,
        change: impl FnOnce(&mut perf_event_attr),
    ) -> io::Result<Descriptor> {
        let mut attr = self.attributes(self.code(cpu).ok_or(io::ErrorKind::NotFound)?, start);
        change(&mut attr);
        // Build ids in mappings need Linux 5.12.
        Descriptor::open(attr, tid, cpu).or_else(|error| match error.raw_os_error() {
            Some(libc::EINVAL) if attr.build_id() == 1 => {
                attr.set_build_id(0);
                Descriptor::open(attr, tid, cpu)
            }
            _ => Err(error),
        })
    }

    /// Opens the event for thread `tid` alone, on whichever CPU, once for each kind of core.
    pub(crate) fn open_anywhere(&self, tid: u32) -> impl Iterator<Item = io::Result<Descriptor>> {
        self.event
            .codes
            .iter()
            .map(move |code| Descriptor::open(self.attributes(code, Start::Later), tid, ANY_CPU))
    }

    /// Opens a dummy event of the calling thread, whose ring other events can share. The descriptor
    /// becomes readable when the ring holds `watermark` bytes.
    pub(crate) fn open_ring_owner(cpu: u32, watermark: u32) -> io::Result<Descriptor> {
        let request = Self::dummy(Contents::Nothing);
        let mut attr = request.attributes(&request.event.codes[0], Start::Later);
        attr.set_watermark(1);
        attr.wakeup_watermark = watermark;
        Descriptor::open(attr, 0, cpu)
    }
}

fn add_side_band(attr: &mut perf_event_attr) {
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_build_id(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_context_switch(1);
}

impl Descriptor {
    fn open(mut attr: perf_event_attr, tid: u32, cpu: u32) -> io::Result<Self> {
        // SAFETY: the attributes have their own size in them, and the new descriptor has no other owner.
        unsafe {
            let descriptor = check(perf_event_open(
                &mut attr,
                tid as i32,
                cpu as i32,
                -1,
                abi::PERF_FLAG_FD_CLOEXEC.into(),
            ))?;
            Ok(Self(File::from_raw_fd(descriptor)))
        }
    }

    /// The id in this event's records, and in those of the events inherited from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: writes one word.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    pub(crate) fn share_ring_of(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: touches no memory.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Starts or stops the event, and every event inherited from it.
    pub fn enable(&self, on: bool) {
        let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: touches no memory.
        unsafe { request(self.0.as_raw_fd(), 0) };
    }

    /// The event's times, with those of the events inherited from it.
    pub fn times(&self) -> io::Result<Times> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut())?;
        let [_value, enabled_ns, running_ns] = words.map(u64::from_ne_bytes);
        Ok(Times {
            enabled_ns,
            running_ns,
        })
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of the descriptors is readable, for at most `timeout`. Returns whether the last
/// descriptor in the list has hung up.
pub fn wait<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>, timeout: Duration) -> bool {
    let mut entries: Vec<_> = descriptors
        .map(|descriptor| libc::pollfd {
            fd: descriptor.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        })
        .collect();
    // SAFETY: touches only the entries.
    unsafe {
        libc::poll(
            entries.as_mut_ptr(),
            entries.len() as _,
            timeout.as_micros().div_ceil(1000) as i32,
        )
    };
    entries
        .last()
        .is_some_and(|entry| entry.revents & libc::POLLHUP != 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Machine;

    #[test]
    fn an_event_with_no_u_or_k_excludes_nothing() {
        for (name, excludes) in [("cycles:p", 0), ("cycles:u", 1), ("cycles:k", 1)] {
            let request = Request {
                event: Event::parse(name, &Machine::at("/nonexistent")).unwrap(),
                rate: Rate::Period(1),
                contents: Contents::Address,
            };
            let attr = request.attributes(&request.event.codes[0], Start::Later);
            assert_eq!(attr.exclude_hv(), excludes, "{name}");
        }
    }
}
