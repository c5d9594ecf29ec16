//! Finds who had the CPU while an instance's thread was preempted, and charges that time to them.
//!
//! `why`'s replay leaves each preemption uncharged. It then feeds every thread's context switches to a
//! [`PreemptionMatcher`], which looks for threads that ran on the same CPU at the same time.
//!
//! An *instance* is one call, span, request, busy period or stall.

use taillight_recording::{State, Thread, TimeRange};

use super::breakdown::{Breakdown, HoldupKind, Preemption, Preemptor, TimeBucket};
use crate::dataset::recording::Recording;

/// A preemption whose time is still to be charged to the threads that had the CPU.
struct PendingPreemption {
    preemption: Preemption,
    /// The index of the breakdown that it belongs to.
    breakdown: usize,
    /// The part that no preemptor accounts for yet.
    uncharged_ns: u64,
}

struct OnCpu {
    cpu: u32,
    since: u64,
}

/// Matches the preemptions in one recording with the threads that ran meanwhile.
pub struct PreemptionMatcher<'m, 'a> {
    recording: &'m Recording,
    breakdowns: &'m mut [Breakdown<'a>],
    /// The preemptions to match, in order of their beginnings.
    pending: Vec<PendingPreemption>,
    /// The longest preemption, which bounds the search for those that overlap a time.
    longest_ns: u64,
    /// Set while the thread that is being read runs.
    on_cpu: Option<OnCpu>,
}

impl<'m, 'a> PreemptionMatcher<'m, 'a> {
    /// Takes the preemptions out of the breakdowns that are of `recording`.
    pub fn new(recording: &'m Recording, breakdowns: &'m mut [Breakdown<'a>]) -> Self {
        let mut pending = Vec::new();
        for (index, breakdown) in breakdowns.iter_mut().enumerate() {
            if breakdown.recording == recording.index {
                pending.extend(breakdown.preemptions.drain(..).map(|preemption| {
                    PendingPreemption {
                        preemption,
                        breakdown: index,
                        uncharged_ns: preemption.time.length(),
                    }
                }));
            }
        }
        pending.sort_by_key(|entry| entry.preemption.time.from);
        Self {
            recording,
            breakdowns,
            longest_ns: pending
                .iter()
                .map(|entry| entry.uncharged_ns)
                .max()
                .unwrap_or(0),
            pending,
            on_cpu: None,
        }
    }

    /// Whether there are no preemptions to match.
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// From the first preemption's beginning to the last one's end.
    pub fn time_range(&self) -> TimeRange {
        let times = self.pending.iter().map(|entry| entry.preemption.time);
        TimeRange {
            from: times.clone().map(|time| time.from).min().unwrap_or(0),
            to: times.map(|time| time.to).max().unwrap_or(0),
        }
    }

    /// The states of another thread follow.
    pub fn begin_thread(&mut self) {
        self.on_cpu = None;
    }

    /// Takes the thread's next change of state.
    pub fn follow(&mut self, thread: &Thread, time: u64, state: State) {
        if let Some(OnCpu { cpu, since }) = self.on_cpu.take() {
            self.charge_overlaps(
                thread,
                cpu,
                TimeRange {
                    from: since,
                    to: time,
                },
            );
        }
        if let State::Running(cpu) = state {
            self.on_cpu = Some(OnCpu { cpu, since: time });
        }
    }

    /// Charges `thread` with the preemptions on `cpu` during the time that it `ran` there.
    fn charge_overlaps(&mut self, thread: &Thread, cpu: u32, ran: TimeRange) {
        let bucket = if thread.is_patching_agent() {
            TimeBucket::PATCHING
        } else {
            TimeBucket::Preempted(Preemptor::Thread(thread.id))
        };
        let first = self
            .pending
            .partition_point(|entry| entry.preemption.time.from + self.longest_ns < ran.from);
        for entry in &mut self.pending[first..] {
            let preemption = entry.preemption;
            if preemption.time.from >= ran.to {
                break;
            }
            // Ranks on different clocks are on different machines, whose CPUs share numbers.
            if preemption.cpu == Some(cpu)
                && preemption.own_clock == self.recording.own_clock(thread.id)
            {
                let ns = preemption
                    .time
                    .overlap(ran.from, ran.to)
                    .min(entry.uncharged_ns);
                entry.uncharged_ns -= ns;
                let breakdown = &mut self.breakdowns[entry.breakdown];
                breakdown.charge_counted(bucket, ns, u64::from(ns > 0));
                if ns > 0 && !thread.control {
                    let from = ran.clamp(preemption.time.from);
                    let time = TimeRange {
                        from,
                        to: from + ns,
                    };
                    breakdown.add_holdup(bucket, time, HoldupKind::HeldBy(thread.id));
                }
            }
        }
    }

    /// Charges the time that no recorded thread accounts for.
    pub fn finish(self) {
        for entry in self.pending {
            if entry.uncharged_ns > 0 {
                let was_woken = entry.preemption.was_woken;
                let bucket = TimeBucket::Preempted(Preemptor::Unknown { was_woken });
                self.breakdowns[entry.breakdown].charge_counted(bucket, entry.uncharged_ns, 1);
            }
        }
    }
}
