//! What the hooks on both sides of a system call do.
//!
//! A token bucket limits how many calls each thread records. While the bucket is empty the thread skips
//! calls, and its ring shows a gap.
//!
//! A stack costs too much to copy for every call, so the choice is made by *place*: a hash of the stack
//! pointer and the call's number. A long call copies its stack as it returns. The next call from that
//! place will probably sleep too, so it copies its stack beforehand, where the copy delays no wake-up.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::process::now;
use super::writer::Writer;
use super::{arch, wait_stack};
use crate::abi::{CLOSE_COUNTS, CallHead, CallKind, LARGE_FUTEX_VALUE, Memory, level, marker};

/// The size of the token bucket: how many calls in a row a thread may record after it has been quiet.
const BURST_CALLS: u64 = 8192;
/// A thread whose bucket is empty records again only once the bucket holds this many calls.
const RESUMING_CALLS: u64 = 256;
/// During a gap, only one hook in this many reads the clock to see whether the gap is over.
const SKIPPED_HOOKS: u32 = 16;
/// A call of at least 1 ms divided by this is long, and gets a stack. The copy takes about 1% as long.
const LONG_CALLS_PER_MS: u64 = 2;
/// A call of at least 1 ms divided by this is slow, and gets a stack if its place has had none yet.
const SLOW_CALLS_PER_MS: u64 = 50;

/// One thread's state. It starts as zeroes.
#[repr(C)]
pub struct SystemCalls {
    /// How many hooks are yet to be skipped. The hooks' assembly counts it down.
    pub skips: AtomicU32,
    is_in_gap: AtomicU32,
    /// When the open call began, or 0 if none is open.
    began: AtomicU64,
    /// The token bucket, as the time at which it was empty. Each recorded call moves this forward.
    spent_until: AtomicU64,
    /// The open call's [`place_bit`].
    open_place: AtomicU64,
    /// The bits of the places whose stack is already in this ring.
    places_with_stack: AtomicU64,
    /// The bits of the places whose last call was long.
    long_places: AtomicU64,
    /// The hash of the last stack in this ring, or 0.
    stack_hash: AtomicU64,
}

impl SystemCalls {
    /// Whether this hook is to be skipped. Counts `skips` down, as the fast path does.
    pub fn skips_hook(&self) -> bool {
        let skips = self.skips.load(Relaxed);
        self.skips.store(skips.saturating_sub(1), Relaxed);
        skips > 0
    }

    /// For a new ring, whose reader knows no stack yet.
    pub fn forget(&self) {
        self.began.store(0, Relaxed);
        self.places_with_stack.store(0, Relaxed);
        self.stack_hash.store(0, Relaxed);
    }

    #[inline(always)]
    pub fn enter(&self, memory: Memory<'static>, writer: &Writer, registers: &arch::Registers) {
        self.began.store(0, Relaxed);
        let call = arch::call_registers(registers);
        let [first, second, third] = call.arguments;
        let stack = call.stack as u32;
        let detail = match CallKind::of(call.number) {
            None => return,
            Some(kind) if kind.closes() => return count_close(memory, registers),
            Some(kind) if kind.takes_descriptor() => memory.control().closes
                [first as u32 as usize % CLOSE_COUNTS]
                .load(Relaxed)
                .into(),
            Some(CallKind::Futex) => CallHead::futex_detail(second, third as u32),
            Some(_) => 0,
        };
        if !has_room(memory, writer) {
            return;
        }
        let mut time = now(memory);
        if !self.spend(memory, writer, time) {
            return;
        }

        let place = place_bit(stack, call.number);
        self.open_place.store(place, Relaxed);
        if self.long_places.load(Relaxed) & place != 0 {
            if !wait_stack::note(memory, writer, registers, &self.stack_hash, time) {
                return;
            }
            time = now(memory);
        }
        // Only a futex's detail has a high byte, which holds the expected value if that is small.
        if u32::from(detail >> 8) == LARGE_FUTEX_VALUE {
            writer.append_at(time, marker::THIRD_ARGUMENT, third as u32);
        }
        writer.append_address(time, marker::FIRST_ARGUMENT, first);
        let number = call.number;
        writer.append_at(time, CallHead { number, detail }.pack(), stack);
        self.began.store(time, Relaxed);
    }

    #[inline(always)]
    pub fn leave(&self, memory: Memory<'static>, writer: &Writer, registers: &arch::Registers) {
        let began = self.began.load(Relaxed);
        self.began.store(0, Relaxed);
        if began == 0 || !has_room(memory, writer) {
            return;
        }
        let time = now(memory);
        let ticks = time.wrapping_sub(began);
        let ticks_per_ms = u64::from(memory.control().settings.ticks_per_ms.load(Relaxed));
        let place = self.open_place.load(Relaxed);
        let long_places = self.long_places.load(Relaxed);
        let with_stack = self.places_with_stack.load(Relaxed);
        let is_long = ticks >= ticks_per_ms / LONG_CALLS_PER_MS;
        let is_first_slow = ticks >= ticks_per_ms / SLOW_CALLS_PER_MS && with_stack & place == 0;
        self.long_places.store(
            if is_long {
                long_places | place
            } else {
                long_places & !place
            },
            Relaxed,
        );
        let has_stack_from_entry = long_places & place != 0;
        if (is_long || is_first_slow) && !has_stack_from_entry {
            self.places_with_stack.store(with_stack | place, Relaxed);
            if !wait_stack::note(memory, writer, registers, &self.stack_hash, time) {
                return;
            }
        }
        let result = (registers[0] as i64).clamp(i32::MIN.into(), i32::MAX.into());
        writer.append_at(time, marker::SYSTEM_RETURN, result as u32);
    }

    /// Charges one call to the thread's budget. Returns `false` if it is to be skipped.
    #[inline(always)]
    fn spend(&self, memory: Memory<'static>, writer: &Writer, time: u64) -> bool {
        let spacing = u64::from(memory.control().settings.system_call_spacing.load(Relaxed));
        let spent_until =
            (self.spent_until.load(Relaxed)).max(time.saturating_sub(BURST_CALLS * spacing));
        let was_in_gap = self.is_in_gap.load(Relaxed) != 0;
        let needed_calls = if was_in_gap { RESUMING_CALLS } else { 1 };
        let can_pay = spacing == 0 || spent_until + needed_calls * spacing <= time;
        self.is_in_gap.store((!can_pay).into(), Relaxed);
        if can_pay {
            self.spent_until.store(spent_until + spacing, Relaxed);
        } else {
            self.skips.store(SKIPPED_HOOKS - 1, Relaxed);
            if !was_in_gap {
                writer.append_at(time, marker::SYSTEM_CALL_GAP, 0);
            }
        }
        can_pay
    }
}

/// One of 64 bits, chosen by a hash of a call's stack pointer and number.
#[inline(always)]
fn place_bit(stack: u32, number: u32) -> u64 {
    1 << ((stack ^ number << 20).wrapping_mul(0x9e37_79b1) >> 26)
}

/// Whether the thread is recording, and its ring has room for a few records. A full ring counts as a
/// dropped event.
#[inline(always)]
pub fn has_room(memory: Memory<'static>, writer: &Writer) -> bool {
    let Some(room) = writer
        .make_room(memory)
        .filter(|room| room.level != level::OFF)
    else {
        return false;
    };
    if !room.is_free {
        writer.count_drop(memory);
    }
    room.is_free
}

/// Counts the descriptors that the system call in `registers` is about to close.
pub fn count_close(memory: Memory, registers: &arch::Registers) {
    let call = arch::call_registers(registers);
    let [first, second, _] = call.arguments.map(|argument| argument as u32 as usize);
    let closed = match CallKind::of(call.number) {
        Some(CallKind::Close) => first..=first,
        Some(CallKind::CloseSecond) => second..=second,
        Some(CallKind::CloseRange) => first..=second,
        _ => return,
    };
    for descriptor in closed.take(CLOSE_COUNTS) {
        memory.control().closes[descriptor % CLOSE_COUNTS].fetch_add(1, Relaxed);
    }
}
