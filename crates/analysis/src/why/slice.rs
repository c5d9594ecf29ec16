//! Sums up a *slice*: a thread's time from one opening or closing of a frame to the next.
//!
//! Within a slice the thread is in one call, so only the kernel's events tell its parts apart: context
//! switches, page faults and samples. `attribution` charges each finished slice to a breakdown.

use taillight_recording::{Event, Role, SamplerId, StackId, State, TimeRange};

use super::breakdown::Preemption;
use super::thread_state::ThreadState;
use crate::dataset::catalog::Symbol;

/// The kernel's events of a fault leave out the way into the kernel and back, which takes up to this long.
const FAULT_ENTRY_NS: u64 = 1500;

/// A time in which the thread had no CPU.
pub enum OffCpu {
    Blocked {
        time: TimeRange,
        /// The stack with which the thread went to sleep.
        stack: Option<StackId>,
        waker: Option<Symbol>,
    },
    Preempted(Preemption),
}

impl OffCpu {
    fn time_mut(&mut self) -> &mut TimeRange {
        match self {
            Self::Blocked { time, .. } | Self::Preempted(Preemption { time, .. }) => time,
        }
    }
}

/// The page faults of one instruction.
pub struct Faults {
    /// It has only the innermost frame.
    pub stack: StackId,
    pub ns: u64,
    pub count: u64,
}

/// Each nanosecond of the slice is in one of the first six fields.
#[derive(Default)]
pub struct Slice {
    /// Time on a CPU, outside page faults.
    pub running_ns: u64,
    /// Time whose events are missing.
    pub lost_ns: u64,
    /// Time after the thread had ended.
    pub ended_ns: u64,
    /// Time in which the recorder held the process.
    pub stopped_ns: u64,
    /// The sleeps and preemptions, in order of time.
    pub off_cpu: Vec<OffCpu>,
    /// The latest fault is in the last entry.
    pub faults: Vec<Faults>,
    /// The whole stacks that were sampled for some of the faults.
    pub fault_stacks: Vec<StackId>,
    /// The stacks of the samples of CPU time.
    pub stacks: Vec<StackId>,
    /// The sample clock's samples, and the CPU time that they stand for.
    pub ticks: u64,
    pub ticked_ns: u64,
    /// How much more running time counts as the latest fault's. See [`FAULT_ENTRY_NS`].
    fault_entry_left_ns: u64,
}

impl Slice {
    /// Adds `time`, in which the thread had no event. `next` is the event that follows, if any.
    pub fn add_time(&mut self, time: TimeRange, next: Option<Event>, thread: &ThreadState) {
        let mut from = time.from;
        for stop in thread.stops.within(time) {
            self.add_time_outside_stops(
                TimeRange {
                    from,
                    to: stop.from,
                },
                next,
                thread,
            );
            self.stopped_ns += stop.length();
            from = stop.to;
        }
        self.add_time_outside_stops(TimeRange { from, ..time }, next, thread);
    }

    fn add_time_outside_stops(
        &mut self,
        time: TimeRange,
        next: Option<Event>,
        thread: &ThreadState,
    ) {
        let ns = time.length();
        if ns == 0 {
            return;
        }
        if thread.in_fault
            && matches!(thread.scheduler_state, State::Running(_) | State::Blocked)
            && let Some(faults) = self.faults.last_mut()
        {
            faults.ns += ns;
            return;
        }
        match thread.scheduler_state {
            State::Preempted => self.off_cpu.push(OffCpu::Preempted(Preemption {
                time,
                cpu: thread.cpu,
                own_clock: thread.own_clock,
                was_woken: thread.was_woken,
            })),
            State::Blocked => match self.off_cpu.last_mut() {
                // The recorder's look at a thread does not end its sleep.
                Some(OffCpu::Blocked { time: sleep, .. })
                    if sleep.to == time.from && thread.was_looked_at =>
                {
                    sleep.to = time.to
                }
                _ => self.off_cpu.push(OffCpu::Blocked {
                    time,
                    stack: thread.switch_stack,
                    waker: None,
                }),
            },
            State::Gone if thread.has_schedule => self.ended_ns += ns,
            State::Unknown if thread.has_schedule => self.lost_ns += ns,
            _ if matches!(next, Some(Event::Lost { .. } | Event::Gap)) => self.lost_ns += ns,
            _ => self.add_running(ns),
        }
    }

    fn add_running(&mut self, mut ns: u64) {
        if let Some(faults) = self.faults.last_mut() {
            let entry_ns = ns.min(self.fault_entry_left_ns);
            self.fault_entry_left_ns -= entry_ns;
            faults.ns += entry_ns;
            ns -= entry_ns;
        }
        self.running_ns += ns;
    }

    /// Notes what ended the latest sleep.
    pub fn set_waker(&mut self, name: Symbol) {
        if let Some(OffCpu::Blocked { waker, .. }) = self.off_cpu.last_mut() {
            *waker = Some(name);
        }
    }

    /// Adds a sample if it is of a page fault, and returns whether it is.
    pub fn add_if_fault(
        &mut self,
        sampler: SamplerId,
        stack: StackId,
        thread: &ThreadState,
    ) -> bool {
        if thread.is_fault_counter(sampler) {
            let mut faults = match self.faults.iter().rposition(|known| known.stack == stack) {
                Some(index) => self.faults.remove(index),
                None => Faults {
                    stack,
                    ns: 0,
                    count: 0,
                },
            };
            faults.count += 1;
            self.faults.push(faults);
            self.fault_entry_left_ns = FAULT_ENTRY_NS;
            return true;
        }
        if thread.role(sampler) == Role::Faults {
            self.fault_stacks.push(stack);
            return true;
        }
        false
    }

    /// Adds a sample if it is of CPU time outside a page fault.
    pub fn add_if_cpu_time(
        &mut self,
        sampler: SamplerId,
        stack: StackId,
        weight: u64,
        thread: &ThreadState,
    ) {
        let Some(clock) = thread.clock else { return };
        if thread.in_fault {
            return;
        }
        if clock.stack_sampler == Some(sampler) {
            self.stacks.push(stack);
        }
        if clock.sampler == sampler {
            self.ticks += 1;
            self.ticked_ns = self.ticked_ns.saturating_add(clock.tick_ns(weight));
        }
    }

    /// Removes up to `ns` of running time, and returns how much it removed.
    pub fn take_running(&mut self, ns: u64) -> u64 {
        let taken_ns = ns.min(self.running_ns);
        self.running_ns -= taken_ns;
        taken_ns
    }

    /// Removes up to `delay_ns`, for a delay by Taillight that has just ended, and returns how much it
    /// removed. Recent time off the CPU goes first, then running time, then page faults.
    pub fn take_delay(&mut self, delay_ns: u64) -> u64 {
        let mut left_ns = delay_ns;
        let mut take = |available_ns: u64| {
            let taken_ns = left_ns.min(available_ns);
            left_ns -= taken_ns;
            taken_ns
        };
        let back_on_cpu = self.off_cpu.last_mut().map_or(0, |last| last.time_mut().to);
        for time in self.off_cpu.iter_mut().rev().map(OffCpu::time_mut) {
            if back_on_cpu - time.from > delay_ns {
                break;
            }
            time.to -= take(time.length());
        }
        self.running_ns -= take(self.running_ns);
        for faults in self.faults.iter_mut().rev() {
            faults.ns -= take(faults.ns);
        }
        delay_ns - left_ns
    }
}
