//! Gives each of the process's threads a source of signals.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_perf::{Alarm, Contents, Event, Machine, Request, TIMER};

use crate::handler::{SIGNAL, TIMER_VALUE};
use crate::{Config, Error, Rate};

pub enum Source {
    Event(Request),
    /// A timer of the thread's CPU time, with its period.
    Timer(u64),
}

struct Timer(usize);

impl Timer {
    fn start(tid: u32, ns: u64) -> io::Result<Self> {
        // The kernel's number for the clock of one thread's CPU time.
        let clock = !(tid as i32) << 3 | 6;
        let period = libc::timespec {
            tv_sec: (ns / 1_000_000_000) as i64,
            tv_nsec: (ns % 1_000_000_000) as i64,
        };
        // SAFETY: zeroes are a valid event, and the calls write only the timer.
        unsafe {
            let (mut event, mut timer) =
                (std::mem::zeroed::<libc::sigevent>(), std::ptr::null_mut());
            (
                event.sigev_notify,
                event.sigev_signo,
                event.sigev_notify_thread_id,
            ) = (libc::SIGEV_THREAD_ID, SIGNAL, tid as i32);
            event.sigev_value.sival_ptr = TIMER_VALUE as *mut _;
            if libc::timer_create(clock, &mut event, &mut timer) != 0 {
                return Err(io::Error::last_os_error());
            }
            libc::timer_settime(
                timer,
                0,
                &libc::itimerspec {
                    it_interval: period,
                    it_value: period,
                },
                std::ptr::null_mut(),
            );
            Ok(Self(timer as usize))
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { libc::timer_delete(self.0 as libc::timer_t) };
    }
}

pub fn own_id() -> u32 {
    // SAFETY: touches no memory.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

impl Source {
    /// The event that was asked for, or the best that there is. Where perf events are denied, it is the timer.
    pub fn choose(config: &Config) -> Result<Self, Error> {
        let rate = match config.rate {
            Rate::Frequency(frequency) => taillight_perf::Rate::Frequency(frequency),
            Rate::Period(period) => taillight_perf::Rate::Period(period),
        };
        let attempt = |name: &str| {
            let mut event = Event::parse(name, &Machine::this())
                .map_err(|error| Error::Setting(error.to_string()))?;
            // A signal that is raised in the kernel could make a system call fail.
            event.kernel &= event.needs_kernel();
            let source = Self::Event(Request {
                rate: if event.is_clock() {
                    taillight_perf::Rate::Period(rate.clock_period())
                } else {
                    rate
                },
                event,
                contents: Contents::Nothing,
            });
            Ok(source.arm(own_id()).map(|_| source))
        };
        match (config.event.as_deref(), attempt("cpu-clock")?) {
            (Some(TIMER) | None, Err(_)) | (Some(TIMER), _) => Ok(Self::Timer(rate.clock_period())),
            (None, Ok(clock)) => Ok(attempt("cycles")?.unwrap_or(clock)),
            // Another event's period would mean nothing to the timer.
            (Some(name), Err(_)) => attempt(name).map(|_| {
                Self::Timer(
                    if matches!(config.rate, Rate::Period(_)) && !name.contains("-clock") {
                        1_000_000
                    } else {
                        rate.clock_period()
                    },
                )
            }),
            (Some(name), Ok(_)) => attempt(name)?.map_err(|cause| Error::Event {
                name: name.into(),
                cause,
            }),
        }
    }

    pub fn name(&self) -> &str {
        if let Self::Event(request) = self {
            &request.event.name
        } else {
            TIMER
        }
    }

    /// Signals come until the result is dropped.
    fn arm(&self, tid: u32) -> io::Result<Box<dyn Send>> {
        match self {
            Self::Event(request) if request.event.codes.is_empty() => {
                Err(io::ErrorKind::NotFound.into())
            }
            Self::Event(request) => Ok(Box::new(Alarm::start(request, tid, SIGNAL)?)),
            Self::Timer(ns) => Ok(Box::new(Timer::start(tid, *ns)?)),
        }
    }
}

pub struct Threads {
    source: Source,
    armed: FxHashMap<u32, Option<Box<dyn Send>>>,
}

impl Threads {
    /// The calling thread is left out.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            armed: [(own_id(), None)].into_iter().collect(),
        }
    }

    /// Arms new threads and forgets ended ones. Returns how many could not be armed.
    pub fn refresh(&mut self) -> u64 {
        let Ok(entries) = std::fs::read_dir("/proc/self/task") else {
            return 0;
        };
        let live: FxHashSet<u32> = entries
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        self.armed.retain(|tid, _| live.contains(tid));
        let mut refused = 0;
        for tid in live {
            let has_ended = |error: &io::Error| {
                matches!(
                    error.raw_os_error(),
                    Some(libc::ESRCH | libc::EINVAL | libc::ENODEV)
                )
            };
            self.armed.entry(tid).or_insert_with(|| {
                self.source
                    .arm(tid)
                    .inspect_err(|error| refused += u64::from(!has_ended(error)))
                    .ok()
            });
        }
        refused
    }
}
