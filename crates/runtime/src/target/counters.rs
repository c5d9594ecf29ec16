//! Reads a thread's hardware counters without a system call, for the functions that are kept.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

use super::arch;
use super::process::now;
use super::sys::{self, Errno};
use super::writer::Writer;
use crate::abi::{COUNTERS, Counter, Memory, marker};

const UNOPENED: usize = 0;
const REFUSED: usize = 1;

/// The start of the kernel's `perf_event_mmap_page`.
#[repr(C)]
struct Page {
    versions: [AtomicU32; 2],
    /// Changes whenever the rest does.
    sequence: AtomicU32,
    /// One more than the number of the hardware counter, while the event has one.
    index: AtomicU32,
    offset: AtomicU64,
    time_enabled: AtomicU64,
    time_running: AtomicU64,
    capabilities: AtomicU64,
    width: AtomicU16,
}

/// The address of each counter's page.
pub struct Counters([AtomicUsize; COUNTERS]);

/// What one page says.
struct Reading {
    count: u64,
    /// Whether the event has a hardware counter now.
    is_counting: bool,
    /// Whether it has had one whenever its thread ran.
    has_always_counted: bool,
}

impl Page {
    /// `None` if the kernel forbids reading the counter.
    fn read(&self) -> Option<Reading> {
        const MAY_READ: u64 = 1 << 2;
        loop {
            let sequence = self.sequence.load(Acquire);
            let has_always_counted =
                self.time_enabled.load(Relaxed) == self.time_running.load(Relaxed);
            let index = self.index.load(Relaxed).checked_sub(1);
            let unused_bits = 64 - u32::from(self.width.load(Relaxed)).clamp(1, 64);
            let in_hardware = match index {
                None => 0,
                Some(_) if self.capabilities.load(Relaxed) & MAY_READ == 0 => return None,
                Some(index) => {
                    // SAFETY: the page says so.
                    let bits = unsafe { arch::read_counter(index) };
                    (bits << unused_bits) as i64 >> unused_bits
                }
            };
            let count = self.offset.load(Acquire).wrapping_add_signed(in_hardware);
            if self.sequence.load(Acquire) == sequence {
                return Some(Reading {
                    count,
                    is_counting: index.is_some(),
                    has_always_counted,
                });
            }
        }
    }
}

/// The sum of one event's counts on each kind of core. `None` unless it is exact. The events are pinned,
/// so each of several has a counter whenever the thread is on its kind of core.
fn total(readings: impl ExactSizeIterator<Item = Option<Reading>>) -> Option<u64> {
    let is_hybrid = readings.len() > 1;
    let mut count = 0_u64;
    let mut is_exact = false;
    for reading in readings {
        let reading = reading?;
        count = count.wrapping_add(reading.count);
        is_exact |= reading.is_counting && (is_hybrid || reading.has_always_counted);
    }
    is_exact.then_some(count)
}

fn open(counter: &Counter) -> sys::Result<usize> {
    const PINNED: u64 = 1 << 2;
    const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    /// `PERF_ATTR_SIZE_VER1`: a `perf_event_attr` up to its `config2`.
    const ATTRIBUTE_BYTES: u64 = 72;
    let [config, config1, config2] = counter.config.each_ref().map(|word| word.load(Relaxed));
    // Bits 4 and 5 leave out user code and the kernel.
    let flags = PINNED | EXCLUDE_HYPERVISOR | u64::from(!counter.modes.load(Relaxed) & 3) << 4;
    sys::map_perf_event(&[
        u64::from(counter.kind.load(Relaxed)) | ATTRIBUTE_BYTES << 32,
        config,
        0,
        0,
        0,
        flags,
        0,
        config1 | arch::READABLE_COUNTER,
        config2,
    ])
}

impl Counters {
    /// Appends each count, and the time that this took. There must be room.
    #[inline(never)]
    pub fn note(&self, memory: Memory, writer: &Writer) {
        let began = now(memory);
        let control = memory.control();
        let counters = &control.settings.counters;
        let events = counters.chunk_by(|a, b| {
            a.sampler.load(Relaxed) == b.sampler.load(Relaxed) && b.modes.load(Relaxed) != 0
        });
        let mut later_pages = &self.0[..];
        for kinds in events.take_while(|kinds| kinds[0].modes.load(Relaxed) != 0) {
            let pages;
            (pages, later_pages) = later_pages.split_at(kinds.len());
            for (counter, page) in kinds.iter().zip(pages) {
                if page.load(Relaxed) == UNOPENED {
                    let opened = open(counter).inspect_err(|why| why.count_in(&control.uncounted));
                    page.store(opened.unwrap_or(REFUSED), Relaxed);
                }
            }
            if pages.iter().any(|page| page.load(Relaxed) == REFUSED) {
                continue;
            }
            // SAFETY: a page stays mapped until its thread is gone.
            let read = |page: &AtomicUsize| unsafe { &*(page.load(Relaxed) as *const Page) }.read();
            match total(pages.iter().map(read)) {
                Some(count) => {
                    let sampler = kinds[0].sampler.load(Relaxed) & 0xff;
                    writer.append(
                        memory,
                        marker::COUNT | sampler << 16 | u32::from((count >> 32) as u16),
                        count as u32,
                    );
                }
                None => Errno::NOT_SUPPORTED.count_in(&control.uncounted),
            }
        }
        writer.note_delay(memory, marker::SETUP, began);
    }

    /// For a new ring, whose recorder may want other counters. A forked child has none of the pages.
    pub fn forget(&self) {
        for page in &self.0 {
            page.store(UNOPENED, Relaxed);
        }
    }

    /// For a thread that is ending. It reads no counter after this.
    pub fn close(&self) {
        for address in self
            .0
            .iter()
            .map(|page| page.swap(REFUSED, Relaxed))
            .filter(|&address| address > REFUSED)
        {
            // SAFETY: only this thread used the page.
            unsafe { sys::unmap(address, arch::PAGE) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(count: u64, is_counting: bool) -> Option<Reading> {
        Some(Reading {
            count,
            is_counting,
            has_always_counted: false,
        })
    }

    #[test]
    fn a_hybrid_processors_kinds_of_core_add_up() {
        assert_eq!(
            total([reading(5, false), reading(70, true)].into_iter()),
            Some(75)
        );
        assert_eq!(
            total([reading(5, false), reading(70, false)].into_iter()),
            None
        );
    }

    #[test]
    fn a_lone_event_that_was_ever_without_a_counter_is_not_exact() {
        assert_eq!(total([reading(70, true)].into_iter()), None);
    }
}
