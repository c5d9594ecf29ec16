//! Looks at a process before it is stopped, so that the pause need not include the looking.

use std::time::Instant;

use crate::call::Call;
use crate::error::{Obstacle, StopError, is_gone};
use crate::maps::Maps;
use crate::memory::{AddressSpace, Memory};
use crate::permission::explain;
use crate::procfs::{self, Sched, Stat, State, Task};
use crate::reads::ReadMode;
use crate::task_clock;
use crate::transfers::would_be_cut_short;
use crate::waits::{Timeout, Wait};

/// Which threads to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    All,
    LeastDisturbed,
    Thread { tid: u32 },
}

/// A thread just before the stop.
pub struct Sighting {
    pub task: Task,
    pub stat: Stat,
    /// The call in which it was blocked.
    pub call: Option<Call>,
    pub read_mode: ReadMode,
    /// Known only for a call that may have a timeout.
    pub sleep: Option<Sleep>,
}

#[derive(Clone, Copy)]
pub struct Sleep {
    pub sched: Sched,
    /// None if the task clock of the thread's CPU could not be read.
    pub began: Option<Instant>,
}

pub struct Survey {
    pub sightings: Vec<Sighting>,
    pub space: AddressSpace,
}

impl Survey {
    pub fn take(pid: u32, selection: Selection) -> Result<Self, StopError> {
        let tasks = match selection {
            Selection::Thread { tid } => vec![Task { pid, tid }],
            Selection::All | Selection::LeastDisturbed => procfs::tasks(pid)?,
        };
        let mut sightings = Vec::new();
        for task in tasks {
            sightings.extend(Sighting::take(task)?);
        }
        let first = sightings.first().ok_or(StopError::Ended)?.task;
        let maps = Maps::read(first).map_err(|error| explain(first, error))?;
        let memory = Memory::open(first).map_err(|error| explain(first, error))?;
        if first.is_exiting() {
            // Its map may have been empty already.
            return Err(StopError::Ended);
        }
        if selection == Selection::LeastDisturbed {
            sightings.sort_by_cached_key(|sighting| sighting.disturbance(&memory));
            sightings.truncate(1);
        }
        time_sleeps(&mut sightings);
        // Reading the clocks can take a while, so the calls are looked at again, last of all.
        for sighting in &mut sightings {
            sighting.refresh();
            if sighting.is_in_transfer(&memory) {
                let tid = sighting.task.tid;
                return Err(StopError::Busy(Obstacle::Transfer { tid }));
            }
        }
        Ok(Self {
            sightings,
            space: AddressSpace { memory, maps },
        })
    }
}

/// What stopping a thread costs, from least to most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Disturbance {
    KernelRestartsCall,
    WeRestartCall,
    LosesRunningTime,
    MayNotStop,
    TransferCutShort,
}

impl Sighting {
    /// None for a thread that will never run the program's code.
    pub fn take(task: Task) -> Result<Option<Self>, StopError> {
        let stat = match task.stat() {
            Ok(stat) if stat.is_exiting || stat.is_io_worker => return Ok(None),
            Err(error) if is_gone(&error) => return Ok(None),
            stat => stat?,
        };
        let mut sighting = Self {
            task,
            stat,
            call: None,
            read_mode: ReadMode::Plain,
            sleep: None,
        };
        sighting.refresh();
        Ok(Some(sighting))
    }

    fn refresh(&mut self) {
        // A refusal is explained when the thread is seized.
        let call = self.task.blocked_call().ok().flatten();
        if call != self.call {
            self.call = call;
            self.read_mode =
                call.map_or(ReadMode::Plain, |call| ReadMode::of(self.task.pid, &call));
            self.sleep = None;
        }
    }

    fn is_in_transfer(&self, memory: &Memory) -> bool {
        // Job control has interrupted the call of a stopped thread already.
        self.stat.state != State::GroupStopped
            && (self.read_mode == ReadMode::Accumulates
                || (self.call).is_some_and(|call| would_be_cut_short(&call, memory)))
    }

    fn disturbance(&self, memory: &Memory) -> Disturbance {
        match &self.call {
            _ if self.is_in_transfer(memory) => Disturbance::TransferCutShort,
            _ if self.stat.state == State::Uninterruptible => Disturbance::MayNotStop,
            None => Disturbance::LosesRunningTime,
            Some(call) if Wait::of(call).is_some() => Disturbance::WeRestartCall,
            Some(_) => Disturbance::KernelRestartsCall,
        }
    }

    fn may_have_timeout(&self) -> bool {
        let Some(call) = &self.call else {
            return false;
        };
        Wait::of(call).is_some_and(|wait| match wait.timeout {
            Timeout::Unchanged | Timeout::Countdown { .. } => false,
            Timeout::Milliseconds { argument } => call.arguments[argument] as i32 > 0,
            Timeout::Timespec { argument, .. } => call.arguments[argument] != 0,
            Timeout::IoUring | Timeout::Socket { .. } => true,
        })
    }
}

fn time_sleeps(sightings: &mut [Sighting]) {
    for sighting in sightings.iter_mut().filter(|it| it.may_have_timeout()) {
        // The CPU is read after the clock. If the thread moves in between, it has woken, which
        // its count of sleeps gives away at the stop.
        if let Some(sched) = sighting.task.sched()
            && let Ok(stat) = sighting.task.stat()
            && stat.state == State::Sleeping
        {
            sighting.stat = stat;
            sighting.sleep = Some(Sleep { sched, began: None });
        }
    }
    let sleepers = sightings.iter().filter(|it| it.sleep.is_some());
    let readings = task_clock::read(sleepers.map(|it| it.stat.cpu));
    for sighting in sightings {
        if let Some(sleep) = &mut sighting.sleep
            && let Some(reading) = readings.get(&sighting.stat.cpu)
        {
            sleep.began = reading.instant_of(sleep.sched.last_ran_ns);
        }
    }
}
