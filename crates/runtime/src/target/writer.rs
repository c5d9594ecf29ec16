//! The writing end of a ring.
//!
//! The hooks write while `cursor` is below `limit`, and come here for all else. `limit` moves in
//! steps, and stays [`SLACK`] slots short of the ring's end and of unread records. Markers, and
//! hooks that a signal interrupted after their check, use that slack.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::process::PROCESS;
use super::{agent, arch, session, sys};
use crate::abi::{CALIBRATION_CALLS, Control, RING_MAGIC, Record, Ring, level, marker};

const RECORD: usize = size_of::<Record>();
const SLACK: usize = 64;
const STEP: usize = 4096;
/// Unread records at which a sleeping recorder is woken.
const BACKLOG: usize = 32 << 10;

/// Rings past this many bytes in one process are [`SMALL_RING`]s.
const FULL_SIZE_UP_TO: usize = 128 << 20;
const SMALL_RING: usize = 512 << 10;

/// What hooks cost drifts with the processor's clock and load, so it is measured again and again.
const STEPS_PER_CALIBRATION: u32 = 4;
const FIRST_CALIBRATION_CALLS: usize = 10 * CALIBRATION_CALLS;

const NO_MODE: u32 = u32::MAX;

/// One thread's position in its ring. The hooks' assembly reads the public fields.
#[repr(C)]
pub struct Writer {
    /// The address of the next slot.
    pub cursor: AtomicUsize,
    ring: AtomicUsize,
    pub limit: AtomicUsize,
    pub level: AtomicU32,
    /// The mode that the ring last recorded.
    mode: AtomicU32,
    slots: AtomicUsize,
    laps: AtomicUsize,
    steps: AtomicU32,
    dropping: AtomicBool,
    /// The count of drops that the ring last recorded.
    drops_noted: AtomicU64,
}

impl Writer {
    /// For a later recorder, a new ring takes the place of the old. A late store then does no harm.
    pub fn open(&self, control: &Control) -> sys::Result<()> {
        let old = self.ring.load(Relaxed);
        let mut bytes = control.settings.ring_bytes.load(Relaxed) as usize;
        if old != 0 {
            bytes = self.slots.load(Relaxed) * RECORD;
        } else if PROCESS.ring_bytes.load(Relaxed) + bytes > FULL_SIZE_UP_TO.max(bytes) {
            bytes = bytes.min(SMALL_RING);
        }
        // SAFETY: `old` is 0, or a ring of this size.
        let (segment, address) = unsafe { sys::create_segment(Ring::RECORDS_AT + bytes, old) }?;
        PROCESS
            .ring_bytes
            .fetch_add(if old == 0 { bytes } else { 0 }, Relaxed);
        self.ring.store(address, Relaxed);
        self.slots.store(bytes / RECORD, Relaxed);
        self.laps.store(0, Relaxed);
        self.steps.store(0, Relaxed);
        self.dropping.store(false, Relaxed);
        self.drops_noted.store(0, Relaxed);
        self.cursor.store(self.records(), Relaxed);

        // SAFETY: the new segment has this size.
        unsafe { sys::populate(address, Ring::RECORDS_AT + bytes) };
        self.ring()
            .control
            .store(PROCESS.control_segment.load(Relaxed), Relaxed);
        session::sign(&self.ring().header, RING_MAGIC);
        session::announce(segment).inspect_err(|_| self.close())
    }

    /// Lets go of the ring, whose thread must be gone.
    pub fn close(&self) {
        self.ring().retired.store(1, Release);
        PROCESS
            .ring_bytes
            .fetch_sub(self.slots.load(Relaxed) * RECORD, Relaxed);
        // SAFETY: only the thread that is gone used the ring.
        unsafe { sys::detach_segment(self.ring.swap(0, Relaxed)) };
    }

    fn ring(&self) -> &Ring {
        // SAFETY: a writer is used only between `open` and `close`.
        unsafe { &*(self.ring.load(Relaxed) as *const Ring) }
    }

    fn records(&self) -> usize {
        self.ring.load(Relaxed) + Ring::RECORDS_AT
    }

    fn index(&self) -> usize {
        (self.cursor.load(Relaxed) - self.records()) / RECORD
    }

    fn unread(&self) -> usize {
        let position = self.laps.load(Relaxed) * self.slots.load(Relaxed) + self.index();
        position.saturating_sub(self.ring().tail.position.load(Acquire) as usize)
    }

    fn free(&self) -> usize {
        self.slots.load(Relaxed).saturating_sub(self.unread())
    }

    fn before_end(&self) -> usize {
        self.slots.load(Relaxed).saturating_sub(self.index())
    }

    pub fn is_worth_reusing(&self) -> bool {
        !self.dropping.load(Relaxed) && self.unread() < self.free()
    }

    /// Starts a thread's part of the ring. Signals must be blocked.
    pub fn begin_thread(&self, id: u32) {
        self.wrap_if_near_end();
        self.append(marker::THREAD, id);
        self.note_name();
        self.mode.store(NO_MODE, Relaxed);
        self.interrupt();
    }

    /// Sends the thread's next hook call to the slow path. Any thread may call this.
    pub fn interrupt(&self) {
        self.limit.store(0, SeqCst);
    }

    /// There must be room: see [`Self::make_room`].
    pub fn append(&self, what: u32, value: u32) {
        self.append_all([(what, value)]);
    }

    pub fn append_wide(&self, what: u32, value: u64) {
        match (value >> 32) as u32 {
            0 => self.append(what, value as u32),
            high => self.append_all([(marker::HIGH, high), (what, value as u32)]),
        }
    }

    fn append_all<const N: usize>(&self, contents: [(u32, u32); N]) {
        let time = PROCESS.now();
        // A caller that made no room would otherwise write past the ring.
        if self.ring.load(Relaxed) == 0 || self.before_end() < N {
            return;
        }
        // SAFETY: the slots lie in the ring. A signal handler that comes between the check and here
        // stops `SLACK` slots short of the ring's end.
        let records = unsafe { &*(arch::reserve(&self.cursor, N) as *const [Record; N]) };
        for (record, (what, value)) in records.iter().zip(contents) {
            record.what.store(what, Relaxed);
            record.value.store(value, Relaxed);
            record.time.store(time, Release);
        }
    }

    pub fn note_name(&self) {
        for (part, bytes) in (marker::NAME..).zip(sys::thread_name()) {
            self.append(part, bytes);
        }
    }

    /// Records time that the runtime took from the thread.
    pub fn note_delay(&self, marker: u32, ticks: u64) {
        // A longer delay than fits in a value is counted in units of 65,536 ticks.
        match u32::try_from(ticks) {
            Ok(ticks) if ticks < marker::LONG => self.append(marker, ticks),
            _ => self.append(marker, marker::LONG | (ticks >> 16) as u32),
        }
    }

    pub fn count_drop(&self) {
        self.ring().dropped.fetch_add(1, Relaxed);
    }

    /// Whether a few records can be appended now.
    pub fn make_room(&self, control: &Control) -> bool {
        loop {
            let limit = self.limit.load(SeqCst);
            if self.cursor.load(Relaxed) < limit {
                return true;
            }
            if self.needs_upkeep(control) {
                if self.keeps_dropping() || !self.do_upkeep(control) {
                    return false;
                }
            } else {
                self.step(limit);
            }
        }
    }

    fn needs_upkeep(&self, control: &Control) -> bool {
        self.mode.load(Relaxed) != PROCESS.mode().0
            || self.dropping.load(Relaxed)
            || self.free().min(self.before_end()) < 4 * SLACK
            || agent::is_needed(control)
    }

    fn step(&self, old_limit: usize) {
        let cursor = self.cursor.load(Relaxed);
        let room = self
            .free()
            .min(self.before_end())
            .saturating_sub(SLACK)
            .min(STEP);
        let last = self.records() + (self.slots.load(Relaxed) - SLACK) * RECORD;
        // This fails if a signal handler moved the limit, or another thread interrupted this one.
        let _ = self.limit.compare_exchange(
            old_limit,
            last.min(cursor + room * RECORD),
            SeqCst,
            SeqCst,
        );
        if self.mode.load(Relaxed) != PROCESS.mode().0 {
            return self.interrupt();
        }
        if self.unread() > BACKLOG.min(self.slots.load(Relaxed) / 4) {
            let began = PROCESS.now();
            if session::wake_recorder() {
                self.note_delay(marker::SETUP, PROCESS.now().wrapping_sub(began));
            }
        }
        let steps = self.steps.fetch_add(1, Relaxed);
        if steps.is_multiple_of(STEPS_PER_CALIBRATION) && room == STEP {
            arch::calibrate(if steps == 0 {
                FIRST_CALIBRATION_CALLS
            } else {
                CALIBRATION_CALLS
            });
        }
    }

    /// Dropping lasts until a quarter of the ring is free, which makes gaps few and long.
    fn keeps_dropping(&self) -> bool {
        self.dropping.load(Relaxed)
            && self.free() < self.slots.load(Relaxed) / 4
            && session::recorder_lives()
    }

    #[cold]
    fn do_upkeep(&self, control: &Control) -> bool {
        let began = PROCESS.now();
        let _blocked = sys::SignalsBlocked::new();
        let mut reason = marker::SETUP;
        self.interrupt();
        if agent::is_needed(control) {
            let _ = agent::start(&control.settings.cpus)
                .inspect_err(|why| why.count_in(&control.reply.no_agent));
        }
        // Wrapping gives up at most 5 * SLACK slots, and a step needs 4 * SLACK.
        while self.free() < 10 * SLACK {
            if !session::recorder_lives() {
                PROCESS.stop();
                return false;
            }
            session::wake_recorder();
            if control.settings.lossless.load(Relaxed) == 0 {
                self.dropping.store(true, Relaxed);
                return false;
            }
            reason = marker::WAIT;
            sys::sleep(200_000);
        }
        self.wrap_if_near_end();
        self.dropping.store(false, Relaxed);
        let dropped = self.ring().dropped.load(Relaxed);
        if self.drops_noted.swap(dropped, Relaxed) != dropped {
            self.append(marker::LOST, dropped as u32);
        }
        let mode = PROCESS.mode();
        if self.mode.swap(mode.0, Relaxed) != mode.0 {
            self.level.store(mode.level(), Relaxed);
            self.append(marker::MODE, mode.0);
        }
        if mode.level() != level::OFF {
            self.note_delay(reason, PROCESS.now().wrapping_sub(began));
        }
        true
    }

    fn wrap_if_near_end(&self) {
        if self.before_end() < 5 * SLACK {
            self.append(marker::WRAP, 0);
            self.laps.fetch_add(1, Relaxed);
            self.cursor.store(self.records(), Relaxed);
        }
    }
}
