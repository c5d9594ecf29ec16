//! Sums up what the scheduler did with one thread.

use std::collections::BTreeSet;

use taillight_recording::{State, TimeRange};

use crate::dataset::stops::Stops;
use crate::dataset::times::Times;

/// How a thread spent the selected time range.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    state: State,
    state_since_ns: u64,
    last_cpu: Option<u32>,
    /// Whether the scheduler's state was recorded at all.
    pub is_known: bool,
    pub running_ns: u64,
    pub preempted_ns: u64,
    pub blocked_ns: u64,
    /// Time without a CPU while the recorder held the process. It is neither of the two above.
    pub stopped_ns: u64,
    pub longest_preempted_ns: u64,
    pub preemptions: u64,
    /// How often the thread went to sleep.
    pub blocks: u64,
    pub migrations: u64,
    /// The CPUs that the thread ran on.
    pub cpus: BTreeSet<u32>,
}

impl Schedule {
    /// The thread goes into the state `next` at `time`. Only what lies in `times` is counted.
    pub fn change(&mut self, time: u64, next: State, times: Times, stops: Stops) {
        let mut passed_ns = 0;
        for part in times.parts_of(TimeRange {
            from: self.state_since_ns,
            to: time,
        }) {
            passed_ns += part.length();
            if matches!(self.state, State::Preempted | State::Blocked) {
                let stopped_ns = stops.overlap(part.from, part.to);
                self.stopped_ns += stopped_ns;
                passed_ns -= stopped_ns;
            }
        }
        match self.state {
            State::Running(cpu) if passed_ns > 0 => {
                self.running_ns += passed_ns;
                self.cpus.insert(cpu);
            }
            State::Preempted => {
                self.preempted_ns += passed_ns;
                self.longest_preempted_ns = self.longest_preempted_ns.max(passed_ns);
            }
            State::Blocked => self.blocked_ns += passed_ns,
            _ => {}
        }
        if times.contains(time) {
            match (self.state, next) {
                (_, State::Preempted | State::Blocked) if stops.contains(time) => {}
                (State::Running(_), State::Preempted) => self.preemptions += 1,
                (State::Running(_), State::Blocked) => self.blocks += 1,
                (_, State::Running(cpu)) if self.last_cpu.is_some_and(|last| last != cpu) => {
                    self.migrations += 1
                }
                _ => {}
            }
        }
        if let State::Running(cpu) = next {
            self.last_cpu = Some(cpu);
        }
        self.is_known |= !matches!(next, State::Unknown | State::Gone);
        self.state = next;
        self.state_since_ns = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_an_unknown_state_or_outside_the_range_counts_as_nothing() {
        let mut schedule = Schedule::default();
        let changes = [
            (0, State::Running(0)),
            (150, State::Preempted),
            (170, State::Running(3)),
            (200, State::Unknown),
            (300, State::Blocked),
            (900, State::Running(3)),
        ];
        for (time, state) in changes {
            schedule.change(
                time,
                state,
                Times(&[TimeRange { from: 100, to: 400 }]),
                Stops::default(),
            );
        }
        assert_eq!(
            [
                schedule.running_ns,
                schedule.preempted_ns,
                schedule.blocked_ns
            ],
            [80, 20, 100]
        );
        assert_eq!([schedule.preemptions, schedule.migrations], [1, 1]);
    }
}
