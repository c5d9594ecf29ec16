//! Arms each thread of the process with a perf event or a timer that sends it the sampling signal.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_perf::{Contents, Event, Machine, Request, SignalEvent, TIMER};

use crate::handler::{SIGNAL, TIMER_VALUE};
use crate::{Config, Error, Rate};

/// What sends the sampling signal.
pub enum Source {
    Event(Request),
    /// A timer on the thread's CPU time, with its period in nanoseconds.
    Timer(u64),
}

/// The timer's period, when the configured period counts some event other than time.
const FALLBACK_PERIOD_NS: u64 = 1_000_000;
/// The low bits of the kernel's id for a thread's CPU clock: `CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED`.
const THREAD_CPU_CLOCK: i32 = 6;

/// A POSIX timer, which signals its thread until it is dropped.
struct Timer {
    id: usize,
}

impl Timer {
    fn start(tid: u32, ns: u64) -> io::Result<Self> {
        let clock = !(tid as i32) << 3 | THREAD_CPU_CLOCK;
        let period = libc::timespec {
            tv_sec: (ns / 1_000_000_000) as i64,
            tv_nsec: (ns % 1_000_000_000) as i64,
        };
        // SAFETY: zeroes are a valid event, and the calls write only the timer.
        unsafe {
            let mut timer = std::ptr::null_mut();
            let mut event = std::mem::zeroed::<libc::sigevent>();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = SIGNAL;
            event.sigev_notify_thread_id = tid as i32;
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
            Ok(Self { id: timer as usize })
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { libc::timer_delete(self.id as libc::timer_t) };
    }
}

pub fn current_tid() -> u32 {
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
        // The outer error is a bad name. The inner error is the kernel's refusal to open the event.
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
            Ok(source.arm(current_tid()).map(|_| source))
        };
        // If even `cpu-clock` cannot be opened, perf events are denied.
        let cpu_clock = attempt("cpu-clock")?.ok();
        match (config.event.as_deref(), cpu_clock) {
            (Some(TIMER), _) | (None, None) => Ok(Self::Timer(rate.clock_period())),
            (None, Some(cpu_clock)) => Ok(attempt("cycles")?.unwrap_or(cpu_clock)),
            (Some(name), None) => {
                // A misspelt name is still an error.
                let _denied = attempt(name)?;
                if matches!(config.rate, Rate::Period(_)) && !name.contains("-clock") {
                    Ok(Self::Timer(FALLBACK_PERIOD_NS))
                } else {
                    Ok(Self::Timer(rate.clock_period()))
                }
            }
            (Some(name), Some(_)) => attempt(name)?.map_err(|cause| Error::Event {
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

    /// Starts signalling thread `tid`, until the result is dropped.
    fn arm(&self, tid: u32) -> io::Result<Box<dyn Send>> {
        match self {
            Self::Event(request) if request.event.codes.is_empty() => {
                Err(io::ErrorKind::NotFound.into())
            }
            Self::Event(request) => Ok(Box::new(SignalEvent::start(request, tid, SIGNAL)?)),
            Self::Timer(ns) => Ok(Box::new(Timer::start(tid, *ns)?)),
        }
    }
}

/// The threads that have been seen, each with its source of signals.
pub struct Threads {
    source: Source,
    /// By thread id. `None` for a thread that is not sampled.
    armed: FxHashMap<u32, Option<Box<dyn Send>>>,
}

impl Threads {
    /// The calling thread is left out.
    pub fn new(source: Source) -> Self {
        Self {
            source,
            armed: [(current_tid(), None)].into_iter().collect(),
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
            self.armed
                .entry(tid)
                .or_insert_with(|| match self.source.arm(tid) {
                    Ok(source) => Some(source),
                    Err(error) => {
                        refused += u64::from(!has_ended(&error));
                        None
                    }
                });
        }
        refused
    }
}
