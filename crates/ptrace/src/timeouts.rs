//! Hides a stop from a blocked call: no `EINTR`, and the same deadline.
//!
//! The kernel has forgotten the deadline by the time the thread stops, so it is worked out from the
//! timeout and from when the thread went to sleep. Every doubt is settled towards a later deadline.
//! The deadline is then remembered for as long as the thread stays in that call, so that errors
//! don't add up over many stops.
//!
//! The timeout is shortened where the program cannot see that. Otherwise the call restarts in full,
//! and another stop ends it at the deadline.

use std::io;
use std::time::{Duration, Instant};

use crate::arch::{self, Registers};
use crate::call::{Call, failure};
use crate::memory::{AddressSpace, Memory};
use crate::reads::ReadMode;
use crate::sockets;
use crate::task_clock::Reading;
use crate::thread::HeldThread;
use crate::waits::{Timeout, Wait};

/// A call that must end at a deadline.
#[derive(Clone, Copy)]
pub struct TimedCall {
    pub deadline: Instant,
    remedy: Remedy,
}

impl TimedCall {
    /// Zero once the deadline has passed.
    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// How a restarted call is made to end in time. `argument` is an index into [`Call::arguments`].
#[derive(Clone, Copy)]
enum Remedy {
    ShortenMilliseconds { argument: usize },
    CopyTimespec { argument: usize, copy: u64 },
    Overwrite { address: u64, unit_ns: u64 },
    StopAgain { result: u64 },
}

/// A timed call as it was when its thread was released.
#[derive(Clone, Copy)]
pub struct RestartedCall {
    pub timed_call: TimedCall,
    registers: Registers,
    sleeps: u64,
}

impl RestartedCall {
    pub fn needs_another_stop(&self) -> bool {
        matches!(self.timed_call.remedy, Remedy::StopAgain { .. })
    }

    /// Whether a thread that has slept `sleeps` times has slept at most once since its release.
    pub fn may_continue(&self, sleeps: u64) -> bool {
        sleeps <= self.sleeps + 1
    }

    /// The registers carry a mark, so a new call with the same arguments does not match.
    fn is_continued_by(&self, thread: &HeldThread) -> bool {
        let sleeps = thread.tracee.task.sleeps();
        // The stop itself is one sleep.
        thread.registers.resumes_like(&self.registers)
            && sleeps.is_some_and(|sleeps| self.may_continue(sleeps.saturating_sub(1)))
    }
}

/// Makes a call that the stop has failed restart. Returns whether there was one.
pub fn restart_failed_call(thread: &mut HeldThread, memory: &Memory) -> io::Result<bool> {
    // After a job control stop, `EINTR` is what the program would get without us.
    if thread.group_stopped {
        return Ok(false);
    }
    let Some(call) = arch::failed_call(thread, memory)? else {
        return Ok(false);
    };
    arch::restart(thread, &call);
    thread.write_registers()?;
    Ok(true)
}

/// Finds the deadline of the call that the thread will restart, if the kernel would miss it.
pub fn find_deadline(
    thread: &mut HeldThread,
    call_failed: bool,
    earlier: Option<RestartedCall>,
    space: &AddressSpace,
) {
    if thread.group_stopped {
        return;
    }
    if let Some(earlier) = earlier
        && earlier.is_continued_by(thread)
    {
        thread.timed_call = Some(earlier.timed_call);
        return;
    }
    let call = thread.registers.next_call();
    let Some(wait) = Wait::of(&call) else {
        return;
    };
    let is_timed_terminal_read = matches!(thread.sighting.read_mode, ReadMode::TimesOut(_));
    let restarts_itself =
        (!wait.fails_with_eintr || is_timed_terminal_read) && thread.sighting.call == Some(call);
    if !call_failed && !restarts_itself {
        return;
    }
    // Code that makes the call inline may rely on its argument registers afterwards.
    let is_in_c_library = space.maps.is_in_c_library(call.address);
    let slept_since = asleep_since(thread, &call);
    let Some(limit) = find_limit(thread, &call, wait.timeout, is_in_c_library, space) else {
        return;
    };
    // Asking a socket for its timeout may have let a signal handler in.
    if thread.registers.next_call() != call {
        return;
    }
    let now = Instant::now();
    let deadline = slept_since.unwrap_or(now).checked_add(limit.duration);
    // A call that was still blocked long after its deadline shows that the clocks misled us.
    let is_credible =
        |deadline: &Instant| now.duration_since(*deadline) < Duration::from_millis(50);
    if let Some(deadline) = deadline
        .filter(is_credible)
        .or(now.checked_add(limit.duration))
    {
        thread.registers.mark(is_in_c_library);
        thread.timed_call = Some(TimedCall {
            deadline,
            remedy: limit.remedy,
        });
    }
}

/// Gives the thread's timed call the time that it has left. Returns the call, unless its time is up.
pub fn keep_deadline(thread: &mut HeldThread, memory: &Memory) -> io::Result<Option<TimedCall>> {
    let Some(timed_call) = thread.timed_call.take() else {
        return Ok(None);
    };
    let left = timed_call.time_left();
    match timed_call.remedy {
        Remedy::ShortenMilliseconds { argument } => {
            let milliseconds = left.as_nanos().div_ceil(1_000_000);
            thread.registers.set_argument(argument, milliseconds as u64);
        }
        Remedy::CopyTimespec { argument, copy } => {
            write_duration(memory, copy, left, 1)?;
            thread.registers.set_argument(argument, copy);
        }
        Remedy::Overwrite { address, unit_ns } => write_duration(memory, address, left, unit_ns)?,
        Remedy::StopAgain { result } if left.is_zero() => {
            thread.registers.end_call(result);
            thread.restart = arch::Restart::default();
        }
        Remedy::StopAgain { .. } => {}
    }
    thread.write_registers()?;
    Ok((!left.is_zero()).then_some(timed_call))
}

/// Notes how to recognise the call at a later stop. The thread must not run before its release.
pub fn remember(thread: &HeldThread, timed_call: TimedCall) -> Option<RestartedCall> {
    Some(RestartedCall {
        timed_call,
        registers: thread.registers,
        sleeps: thread.tracee.task.sleeps()?,
    })
}

/// When the thread went to sleep in `call`, if it stayed asleep from the survey to the stop.
fn asleep_since(thread: &HeldThread, call: &Call) -> Option<Instant> {
    let sighting = &thread.sighting;
    let sleep = sighting.sleep?;
    let sched = sighting.task.sched()?;
    if sighting.call != Some(*call) || sched.sleeps != sleep.sched.sleeps + 1 {
        return None;
    }
    sleep.began.or_else(|| {
        // The thread has itself just run, which gives a reading of its CPU's clock.
        let reading = Reading {
            clock_ns: sched.last_ran_ns,
            at: Instant::now(),
        };
        let stayed = sighting.task.stat().ok()?.cpu == sighting.stat.cpu;
        stayed.then(|| reading.instant_of(sleep.sched.last_ran_ns))?
    })
}

struct Limit {
    duration: Duration,
    remedy: Remedy,
}

fn find_limit(
    thread: &mut HeldThread,
    call: &Call,
    timeout: Timeout,
    is_in_c_library: bool,
    space: &AddressSpace,
) -> Option<Limit> {
    let memory = &space.memory;
    if let ReadMode::TimesOut(duration) = thread.sighting.read_mode
        && thread.sighting.call == Some(*call)
    {
        let remedy = Remedy::StopAgain { result: 0 };
        return Some(Limit { duration, remedy });
    }
    Some(match timeout {
        Timeout::Unchanged => return None,
        Timeout::Milliseconds { argument } => Limit {
            duration: Duration::from_millis((call.arguments[argument] as i32).try_into().ok()?),
            remedy: if is_in_c_library {
                Remedy::ShortenMilliseconds { argument }
            } else {
                Remedy::StopAgain { result: 0 }
            },
        },
        Timeout::Timespec { argument, result } => Limit {
            duration: read_duration(memory, call.arguments[argument], 1)?,
            remedy: match arch::room_for_timespec(call) {
                Some(copy) if is_in_c_library => Remedy::CopyTimespec { argument, copy },
                _ => Remedy::StopAgain { result },
            },
        },
        Timeout::Countdown { argument, unit_ns } => {
            let address = call.arguments[argument];
            Limit {
                duration: read_duration(memory, address, unit_ns)?,
                remedy: Remedy::Overwrite { address, unit_ns },
            }
        }
        Timeout::IoUring => {
            let [_signal_mask, _sizes, timespec] = memory.read_words(call.arguments[4]).ok()?;
            Limit {
                duration: read_duration(memory, timespec, 1)?,
                remedy: Remedy::StopAgain {
                    result: failure(libc::ETIME),
                },
            }
        }
        Timeout::Socket { option } => {
            let timeout = sockets::timeout(thread, call, option, space)?;
            Limit {
                duration: timeout.duration,
                remedy: Remedy::StopAgain {
                    result: failure(timeout.errno),
                },
            }
        }
    })
}

/// Reads a `timespec` or a `timeval`. None for a null pointer.
fn read_duration(memory: &Memory, address: u64, unit_ns: u64) -> Option<Duration> {
    let [seconds, fraction] = memory.read_words(address).ok()?;
    Duration::from_secs(seconds).checked_add(Duration::from_nanos(fraction.checked_mul(unit_ns)?))
}

/// Writes a `timespec` or a `timeval`, rounded up.
fn write_duration(
    memory: &Memory,
    address: u64,
    duration: Duration,
    unit_ns: u64,
) -> io::Result<()> {
    let rounded = duration + Duration::from_nanos(unit_ns - 1);
    let fraction = u64::from(rounded.subsec_nanos()) / unit_ns;
    memory.write_words(address, &[rounded.as_secs(), fraction])
}
