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

impl Page {
    /// `None` unless the count is exact.
    fn read(&self) -> Option<u64> {
        const MAY_READ: u64 = 1 << 2;
        loop {
            let sequence = self.sequence.load(Acquire);
            let is_exact = self.time_enabled.load(Relaxed) == self.time_running.load(Relaxed);
            let index = self
                .index
                .load(Relaxed)
                .checked_sub(1)
                .filter(|_| is_exact && self.capabilities.load(Relaxed) & MAY_READ != 0)?;
            let unused_bits = 64 - u32::from(self.width.load(Relaxed)).clamp(1, 64);
            // SAFETY: the page says so.
            let count = (unsafe { arch::read_counter(index) } << unused_bits) as i64 >> unused_bits;
            let count = self.offset.load(Acquire).wrapping_add_signed(count);
            if self.sequence.load(Acquire) == sequence {
                return Some(count);
            }
        }
    }
}

fn open(counter: &Counter) -> sys::Result<usize> {
    const PINNED: u64 = 1 << 2;
    const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    let [config, config1, config2] = counter.config.each_ref().map(|word| word.load(Relaxed));
    // Bits 4 and 5 leave out user code and the kernel.
    let flags = PINNED | EXCLUDE_HYPERVISOR | u64::from(!counter.modes.load(Relaxed) & 3) << 4;
    sys::map_perf_event(&[
        u64::from(counter.kind.load(Relaxed)) | 72 << 32,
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
        let wanted = control
            .settings
            .counters
            .iter()
            .take_while(|counter| counter.modes.load(Relaxed) != 0);
        for (counter, page) in wanted.zip(&self.0) {
            if page.load(Relaxed) == UNOPENED {
                page.store(
                    open(counter)
                        .inspect_err(|why| why.count_in(&control.uncounted))
                        .unwrap_or(REFUSED),
                    Relaxed,
                );
            }
            let address = page.load(Relaxed);
            // SAFETY: the page stays mapped until its thread is gone.
            match (address != REFUSED).then(|| unsafe { &*(address as *const Page) }.read()) {
                Some(Some(count)) => {
                    let sampler = counter.sampler.load(Relaxed) & 0xff;
                    writer.append(
                        memory,
                        marker::COUNT | sampler << 16 | u32::from((count >> 32) as u16),
                        count as u32,
                    );
                }
                Some(None) => Errno::NOT_SUPPORTED.count_in(&control.uncounted),
                None => {}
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
