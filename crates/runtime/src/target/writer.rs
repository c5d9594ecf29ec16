//! The writing end of a ring.
//!
//! The hooks write while the process's mode is `fast_mode` and the cursor's offset in its block is
//! below `limit`. They come here for all else. `limit` stays [`SLACK`] short of the block's end.
//! Markers, and hooks that a signal interrupted after their check, use that slack.
//!
//! A signal handler may run hooks between any two instructions here, and may never return. Blocking
//! signals would take system calls. So each step that moves the cursor is a compare-and-swap, which
//! fails if a handler has moved it first, and a handler finishes whatever step it finds half done.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::pool::{self, MappedBlock};
use super::process::{self, PROCESS, now};
use super::{arch, session, stubs, sys, thread};
use crate::abi::{BLOCK_BYTES, CALIBRATION_CALLS, Memory, Mode, Record, level, marker};

const RECORD: usize = size_of::<Record>();
const SLACK: usize = 40 * RECORD;
const FULL_LIMIT: usize = BLOCK_BYTES - SLACK;
/// A ring's first block is taken a page at a time, since most threads of a large pool record little.
const FIRST_LIMIT: usize = arch::PAGE - SLACK;

/// What hooks cost drifts with the processor's clock and load, so it is measured again and again.
const BLOCKS_PER_CALIBRATION: u32 = 8;
/// Rounds of calibration at the start of a ring, if the process has no other ring.
const FIRST_THREADS_ROUNDS: usize = 10;
/// Rounds of calibration at the start of any other ring. They leave half of its first page free.
const LATER_THREADS_ROUNDS: usize = 2;

/// How long a thread drops events before it looks for a block again, which makes gaps few and long.
const DROPPING_MS: u64 = 5;
const LOSSLESS_RECHECK_NS: u64 = 200_000;
/// How long a new thread waits for a ring under `--lossless`. Live threads may hold them all.
const FIRST_BLOCK_TIMEOUT_MS: u64 = 1000;
/// A delay of up to 1 ms divided by this is not recorded. Taking a block that is ready costs less.
const UNNOTED_DELAYS_PER_MS: u64 = 2000;

/// One thread's position in its ring. The hooks' assembly reads the public fields.
#[repr(C)]
pub struct Writer {
    /// The address of the next slot.
    pub cursor: AtomicUsize,
    /// As `noted_mode`, or 0 if the fast path may not be used.
    pub fast_mode: AtomicU64,
    /// The address of the thread's [`crate::abi::CountStripe`].
    pub counts: AtomicUsize,
    pub limit: AtomicU32,
    /// The [`Mode::generation`] of the ring, or 0 before the thread has one.
    generation: AtomicU32,
    /// The packed mode that the ring last recorded.
    noted_mode: AtomicU64,
    /// The time before which the thread does not look for a block, or 0 if the last look found one.
    drops_until: AtomicU64,
    blocks_filled: AtomicU32,
}

/// What [`Writer::make_room`] found.
pub struct Room {
    /// The [`level`] that the thread records at.
    pub level: u32,
    /// Whether a few records can be appended.
    pub is_free: bool,
}

impl Writer {
    /// `None` if the process is dormant.
    #[inline(always)]
    pub fn make_room(&self, memory: Memory<'static>) -> Option<Room> {
        loop {
            let word = memory.control().mode.word.load(Acquire);
            let mode = Mode::unpack(word);
            let has_progressed = if mode.level == level::DORMANT {
                return None;
            } else if !self.has_ring(mode) {
                self.start_ring(memory, mode)
            } else if self.offset() >= self.limit.load(Relaxed) as usize {
                self.extend(memory, mode)
            } else if self.noted_mode.load(Relaxed) != word {
                self.note_mode(memory, word);
                true
            } else {
                return Some(Room {
                    level: mode.level,
                    is_free: true,
                });
            };
            if !has_progressed {
                return Some(Room {
                    level: mode.level,
                    is_free: false,
                });
            }
        }
    }

    pub fn has_ring(&self, mode: Mode) -> bool {
        self.generation.load(Relaxed) == mode.generation && self.cursor.load(Relaxed) != 0
    }

    fn offset(&self) -> usize {
        self.cursor.load(Relaxed) % BLOCK_BYTES
    }

    /// There must be room: see [`Self::make_room`].
    pub fn append(&self, memory: Memory, what: u32, value: u32) {
        self.append_at(now(memory), what, value);
    }

    #[inline(always)]
    pub fn append_at(&self, time: u64, what: u32, value: u32) {
        self.append_all(time, [Contents { what, value }]);
    }

    /// Appends 48 bits of `address`, of which the highest 16 are added to `marker`.
    #[inline(always)]
    pub fn append_address(&self, time: u64, marker: u32, address: u64) {
        self.append_at(
            time,
            marker + u32::from((address >> 32) as u16),
            address as u32,
        );
    }

    #[inline(always)]
    pub fn append_wide(&self, time: u64, what: u32, value: u64) {
        let low = Contents {
            what,
            value: value as u32,
        };
        let high = Contents {
            what: marker::HIGH,
            value: (value >> 32) as u32,
        };
        match high.value {
            0 => self.append_all(time, [low]),
            _ => self.append_all(time, [high, low]),
        }
    }

    #[inline(always)]
    fn append_all<const N: usize>(&self, time: u64, contents: [Contents; N]) {
        // Deeply nested signal handlers could otherwise use up the slack.
        if self.offset() + N * RECORD > BLOCK_BYTES - SLACK / 4 {
            return;
        }
        // SAFETY: the slots lie in the block. A signal handler that comes between the check and here
        // leaves the cursor little past a limit.
        let records = unsafe { &*(arch::reserve(&self.cursor, N) as *const [Record; N]) };
        for (record, contents) in records.iter().zip(contents) {
            contents.write(record, time);
        }
    }

    /// Records the time that the runtime has taken from the thread since `began`.
    pub fn note_delay(&self, memory: Memory, marker: u32, began: u64) {
        let ticks = now(memory).wrapping_sub(began);
        // A longer delay than fits in a value is counted in units of 65,536 ticks.
        match u32::try_from(ticks) {
            Ok(ticks) if ticks < marker::LONG => self.append(memory, marker, ticks),
            _ => self.append(memory, marker, marker::LONG | (ticks >> 16) as u32),
        }
    }

    pub fn count_drop(&self, memory: Memory<'static>) {
        let control = memory.control();
        let mode = Mode::unpack(control.mode.word.load(Relaxed));
        // The recording has ended since the hook began.
        if mode.level == level::DORMANT {
            return;
        }
        let has_ring = self.has_ring(mode);
        match MappedBlock::holding(memory, self.cursor.load(Relaxed)) {
            Some(block) if has_ring => block.info.dropped.fetch_add(1, Relaxed),
            _ => control.ringless_drops.fetch_add(1, Relaxed),
        };
    }

    fn note_mode(&self, memory: Memory, word: u64) {
        self.append(memory, marker::MODE, word as u32);
        self.noted_mode.store(word, Relaxed);
        // The fast path reads the cycle counter.
        let is_fast = !process::uses_kernel_clock(memory);
        self.fast_mode
            .store(if is_fast { word } else { 0 }, Relaxed);
    }

    /// Gives the thread a new ring. Returns `false` if there is none to be had.
    #[cold]
    #[inline(never)]
    fn start_ring(&self, memory: Memory<'static>, mode: Mode) -> bool {
        let old_cursor = self.cursor.load(SeqCst);
        if self.has_ring(mode) {
            return true;
        }
        let began = now(memory);
        let timeout = match self.drops_until.load(Relaxed) {
            0 => FIRST_BLOCK_TIMEOUT_MS * ticks_per_ms(memory),
            _ => 0,
        };
        let Some(taken) = self.take_block(memory, mode, pool::take_first, timeout) else {
            return false;
        };
        let block = taken.block;
        let tid = thread::id();
        block.info.tid.store(tid, Relaxed);
        self.counts
            .store(memory.count_stripe(tid).as_ptr() as usize, Relaxed);
        block.info.began.store(began, Relaxed);
        if !self.move_cursor(old_cursor, block.address) {
            pool::give_back(memory, block);
            return true;
        }
        self.limit.store(FIRST_LIMIT as u32, Relaxed);
        self.generation.store(mode.generation, SeqCst);
        let pool = &memory.control().pool;
        let is_only_ring = pool.rings.fetch_add(1, Relaxed) == 0;
        while !pool.started.try_push(block.index, block.info) {}

        thread::begin(memory);
        self.note_delay(memory, taken.delay, began);
        let rounds = if is_only_ring {
            FIRST_THREADS_ROUNDS
        } else {
            LATER_THREADS_ROUNDS
        };
        stubs::calibrate(rounds * CALIBRATION_CALLS);
        true
    }

    /// Makes room past the limit. Returns `false` if events have to be dropped.
    #[cold]
    #[inline(never)]
    fn extend(&self, memory: Memory<'static>, mode: Mode) -> bool {
        let began = now(memory);
        let cursor = self.cursor.load(SeqCst);
        let Some(block) = MappedBlock::holding(memory, cursor) else {
            return false;
        };
        let mut delay = marker::SETUP;
        let is_full = cursor - block.address >= FULL_LIMIT;
        let mut limit = FULL_LIMIT;
        if is_full {
            close_window_if_due(memory, mode, began);
            if block.info.next.load(Acquire) == 0 {
                let Some(taken) = self.take_block(memory, mode, pool::take_next, u64::MAX) else {
                    return false;
                };
                delay = taken.delay;
                taken.block.touch();
                let link = taken.block.index + 1;
                if self.cursor.load(SeqCst) != cursor
                    || (block.info.next.compare_exchange(0, link, SeqCst, Relaxed)).is_err()
                {
                    pool::give_back(memory, taken.block);
                    return true;
                }
            }
            let next_index = block.info.next.load(Acquire).wrapping_sub(1);
            let Some(next) = MappedBlock::at_index(memory, next_index) else {
                return self.cursor.load(SeqCst) != cursor;
            };
            if !self.leave_block(cursor, next, now(memory)) {
                return true;
            }
        } else {
            let next_page = (cursor - block.address + SLACK) / arch::PAGE * arch::PAGE;
            block.touch_page(next_page);
            limit = next_page + FIRST_LIMIT;
        }
        self.limit.store(limit as u32, Relaxed);
        if now(memory).wrapping_sub(began) > ticks_per_ms(memory) / UNNOTED_DELAYS_PER_MS {
            self.note_delay(memory, delay, began);
        }
        let filled = self.blocks_filled.fetch_add(is_full.into(), Relaxed);
        if is_full && filled.is_multiple_of(BLOCKS_PER_CALIBRATION) {
            stubs::calibrate(CALIBRATION_CALLS);
        }
        true
    }

    /// Ends a block at `cursor`, and moves to `next`. Returns `false` if a signal handler did so first.
    fn leave_block(&self, cursor: usize, next: MappedBlock, time: u64) -> bool {
        // The marker's slot is reserved if there is another after it, so that the recorder waits for it.
        let after_marker = (cursor + RECORD).min((cursor | (BLOCK_BYTES - 1)) + 1 - RECORD);
        if !self.move_cursor(cursor, after_marker) {
            return false;
        }
        let marker = Contents {
            what: marker::NEXT_BLOCK,
            value: 0,
        };
        // SAFETY: the slot lies in a mapped block.
        marker.write(unsafe { &*(cursor as *const Record) }, time);
        self.move_cursor(after_marker, next.address)
    }

    fn move_cursor(&self, from: usize, to: usize) -> bool {
        self.cursor
            .compare_exchange(from, to, SeqCst, Relaxed)
            .is_ok()
    }

    /// Takes a block by `take`. Under `--lossless` it waits for one, for up to `timeout` ticks.
    #[inline(always)]
    fn take_block(
        &self,
        memory: Memory<'static>,
        mode: Mode,
        take: impl Fn(Memory<'static>) -> Option<MappedBlock>,
        timeout: u64,
    ) -> Option<TakenBlock> {
        let control = memory.control();
        let began = now(memory);
        if began < self.drops_until.load(Relaxed) {
            return None;
        }
        let mut delay = marker::SETUP;
        loop {
            let current = Mode::unpack(control.mode.word.load(Acquire));
            if current.level == level::DORMANT || current.generation != mode.generation {
                return None;
            }
            if !session::recorder_lives(control) {
                PROCESS.go_dormant(current);
                return None;
            }
            if let Some(block) = take(memory) {
                self.drops_until.store(0, Relaxed);
                return Some(TakenBlock { block, delay });
            }
            let time = now(memory);
            if control.settings.lossless.load(Relaxed) == 0 || time - began >= timeout {
                let until = time + DROPPING_MS * ticks_per_ms(memory);
                self.drops_until.store(until, Relaxed);
                return None;
            }
            delay = marker::WAIT;
            sys::sleep(LOSSLESS_RECHECK_NS);
        }
    }
}

struct TakenBlock {
    block: MappedBlock,
    /// The marker for the time that this took.
    delay: u32,
}

/// A record without its time.
#[derive(Clone, Copy)]
struct Contents {
    what: u32,
    value: u32,
}

impl Contents {
    #[inline(always)]
    fn write(self, record: &Record, time: u64) {
        record.what.store(self.what, Relaxed);
        record.value.store(self.value, Relaxed);
        record.time.store(time, Release);
    }
}

fn ticks_per_ms(memory: Memory) -> u64 {
    memory.control().settings.ticks_per_ms.load(Relaxed).into()
}

/// A recorder that has to wait for a CPU would leave a window open for milliseconds.
fn close_window_if_due(memory: Memory, mode: Mode, time: u64) {
    let control = memory.control();
    if mode.level == level::WINDOW && time > control.window_ends.load(Relaxed) {
        control.window_closed.store(time, Relaxed);
        let closed = mode.after_window().pack();
        let _ = (control.mode.word).compare_exchange(mode.pack(), closed, SeqCst, Relaxed);
    }
}
