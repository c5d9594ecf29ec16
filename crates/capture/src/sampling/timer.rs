//! Samples that the runtime takes on a timer, where perf events are denied.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use taillight_perf::record::Sample;
use taillight_runtime::abi::{SampleSlot, Samples, slot};

use super::sampler::Sampler;
use crate::sys::Segment;
use taillight_builder::clock;

pub struct TimerBuffer {
    segment: Segment,
    pid: u32,
}

impl Sampler {
    /// A process has made its buffer, or has loaded more code. It waits meanwhile.
    pub fn admit(&mut self, segment: Segment) {
        self.drain();
        let pid = segment.creator();
        if self
            .timers
            .iter()
            .any(|timer| timer.segment.id() == segment.id())
        {
            self.reread_code(pid);
        } else if segment.view::<Samples>().is_some() {
            if !self.plan.has_perf {
                self.tasks.adopt(pid, clock::now_ns());
            }
            self.timers.push(TimerBuffer { segment, pid });
        }
    }

    pub fn drain_timers(&mut self) {
        let mut timers = std::mem::take(&mut self.timers);
        timers.retain(|TimerBuffer { segment, pid }| {
            let lives = segment.has_other_users();
            let buffer = segment.view::<Samples>().expect("`admit` checked the size");
            let mut full: Vec<_> = buffer
                .slots
                .iter()
                .zip(&buffer.states)
                .filter(|it| it.1.load(Acquire) == slot::FULL)
                .collect();
            full.sort_by_cached_key(|it| it.0.time.load(Relaxed));
            for (taken, state) in full {
                self.take_slot(*pid, taken);
                state.store(slot::FREE, Release);
            }
            self.counts.missed += u64::from(buffer.dropped.swap(0, Relaxed));
            if !lives && !self.plan.has_perf {
                self.tasks.end_process(*pid, clock::now_ns());
            }
            lives
        });
        self.timers = timers;
    }

    fn take_slot(&mut self, pid: u32, slot: &SampleSlot) {
        let Some((sampler, period)) = self.plan.timer else {
            return;
        };
        let (tid, time) = (
            slot.tid.load(Relaxed),
            slot.time.load(Relaxed).min(clock::now_ns()),
        );
        self.tasks.advance(time);
        if !self.plan.has_perf {
            let name = slot
                .name
                .each_ref()
                .map(|word| word.load(Relaxed).to_ne_bytes());
            let name = name
                .as_flattened()
                .split(|&byte| byte == 0)
                .next()
                .unwrap_or_default();
            if !self.tasks.threads.contains_key(&tid) {
                self.tasks.add_thread(pid, tid, name, 0, time);
            }
            self.tasks.rename(tid, name);
        }
        let words = slot
            .stack
            .iter()
            .take(slot.stack_words.load(Relaxed) as usize);
        let stack: Vec<_> = words.map(|word| word.load(Relaxed).to_ne_bytes()).collect();
        let sample = Sample {
            weight: period.saturating_mul(slot.periods.load(Relaxed).into()),
            registers: Some(
                slot.registers
                    .each_ref()
                    .map(|register| register.load(Relaxed)),
            ),
            stack: stack.as_flattened(),
            ..Sample::default()
        };
        self.sample(sampler, pid, tid, &sample, time);
    }
}
