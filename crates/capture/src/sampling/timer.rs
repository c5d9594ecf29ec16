//! Reads the samples that the runtime takes inside the target, on a timer signal. The timer is the
//! fallback for machines that deny perf events.
//!
//! Each process has one shared memory segment of fixed slots. The signal handler fills a free slot
//! with its thread's registers and stack, and the recorder copies the slot out and frees it.
//!
//! The runtime is Taillight's library inside the target.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use taillight_builder::clock;
use taillight_runtime::abi::{SampleSlot, Samples, slot};
use taillight_symbols::unwind::Registers;

use crate::sys::Segment;

/// One sample, copied out of shared memory.
pub struct TimerSample<'a> {
    pub tid: u32,
    pub time: u64,
    /// The thread's `comm`.
    pub name: &'a [u8],
    /// How many of the timer's periods the sample stands for.
    pub periods: u32,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: &'a [u8],
}

/// One process's slots for timer samples.
pub struct TimerBuffer {
    segment: Segment,
    pub pid: u32,
}

impl TimerBuffer {
    /// Returns `None` if the segment is too small to be a timer buffer.
    pub fn new(segment: Segment) -> Option<Self> {
        segment.view::<Samples>()?;
        let pid = segment.creator();
        Some(Self { segment, pid })
    }

    fn samples(&self) -> &Samples {
        self.segment.view().expect("`new` checked the size")
    }

    /// Whether `segment` is this buffer's segment.
    pub fn is_in(&self, segment: &Segment) -> bool {
        self.segment.id() == segment.id()
    }

    /// Whether the process still has the segment attached. Exit and `exec` detach it.
    pub fn is_in_use(&self) -> bool {
        self.segment.has_other_users()
    }

    /// Passes the sample of each full slot to `handle`, oldest first, and frees the slots.
    pub fn drain(&self, mut handle: impl FnMut(TimerSample)) {
        let Samples { slots, states, .. } = self.samples();
        let mut full: Vec<usize> = (0..states.len())
            .filter(|&index| states[index].load(Acquire) == slot::FULL)
            .collect();
        // The keys are read once, because the target could change them during the sort.
        full.sort_by_cached_key(|&index| slots[index].time.load(Relaxed));
        for index in full {
            copy_out(&slots[index], &mut handle);
            states[index].store(slot::FREE, Release);
        }
    }

    /// How many samples found no free slot since the last call.
    pub fn take_dropped_count(&self) -> u64 {
        self.samples().dropped.swap(0, Relaxed).into()
    }
}

fn copy_out(slot: &SampleSlot, handle: impl FnOnce(TimerSample)) {
    let name_words = slot
        .name
        .each_ref()
        .map(|word| word.load(Relaxed).to_ne_bytes());
    let mut name_parts = name_words.as_flattened().split(|&byte| byte == 0);
    let stack_words: Vec<[u8; 8]> = slot
        .stack
        .iter()
        .take(slot.stack_words.load(Relaxed) as usize)
        .map(|word| word.load(Relaxed).to_ne_bytes())
        .collect();
    handle(TimerSample {
        tid: slot.tid.load(Relaxed),
        // The target is not trusted, and a time in the future would end the recorded time range.
        time: slot.time.load(Relaxed).min(clock::now_ns()),
        name: name_parts.next().unwrap_or_default(),
        periods: slot.periods.load(Relaxed),
        registers: slot.registers.each_ref().map(|word| word.load(Relaxed)),
        stack: stack_words.as_flattened(),
    });
}
