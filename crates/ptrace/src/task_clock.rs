//! Finds out when a thread went to sleep.
//!
//! The scheduler notes when a thread last ran, on the task clock of its CPU. That clock leaves out
//! time stolen by a hypervisor, so it differs between CPUs and can be read only on the CPU itself.
//! It never runs fast, so a thread is never thought to have slept for longer than it has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::procfs::Task;

/// The value of one CPU's task clock, no later than `at`.
#[derive(Clone, Copy)]
pub struct Reading {
    pub clock_ns: u64,
    pub at: Instant,
}

impl Reading {
    /// The latest instant at which the same clock can have shown `clock_ns`.
    pub fn instant_of(self, clock_ns: u64) -> Option<Instant> {
        let before = self.clock_ns.checked_sub(clock_ns)?;
        self.at.checked_sub(Duration::from_nanos(before))
    }
}

/// Reads the task clocks of `cpus` by running on each.
///
/// CPUs outside this thread's affinity are left out: they may be isolated for a poller.
pub fn read(cpus: impl Iterator<Item = usize>) -> HashMap<usize, Reading> {
    let mut readings = HashMap::new();
    let Ok(allowed) = sched_getaffinity(None) else {
        return readings;
    };
    for cpu in cpus {
        if cpu < CpuSet::MAX_CPU
            && allowed.is_set(cpu)
            && !readings.contains_key(&cpu)
            && let Some(reading) = read_on(cpu)
        {
            readings.insert(cpu, reading);
        }
    }
    // Should this fail, the thread stays on one CPU for the rest of its short life.
    let _ = sched_setaffinity(None, &allowed);
    readings
}

fn read_on(cpu: usize) -> Option<Reading> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).ok()?;
    // Asking for its CPU time makes the scheduler note that this thread is running now.
    let _ = clock_gettime(ClockId::ThreadCPUTime);
    let clock_ns = Task::current().sched()?.last_ran_ns;
    Some(Reading {
        clock_ns,
        at: Instant::now(),
    })
}
