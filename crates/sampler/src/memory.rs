//! Safe reads of the interrupted thread's stack, for the signal handler's unwinder.
//!
//! An unwind rule may be wrong, so the kernel is asked whether a page is readable before it is
//! read. That system call costs as much as a whole unwind. But the pages from the top of a thread's
//! own stack downwards stay mapped for as long as the thread lives, so each is checked only once.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use taillight_symbols::unwind::Memory;

const SMALLEST_PAGE: u64 = 4096;
/// The cache of stack extents has `1 << SLOT_BITS` slots.
const SLOT_BITS: u32 = 10;
/// A slot's low bits count the readable pages below a stack's top page. Its high bits hold the top
/// page's number.
const COUNT_BITS: u32 = 20;
/// A stack pointer more than this many pages below the known ones may be on a coroutine's stack, so
/// it is not cached.
const LONGEST_STEP: u64 = 32;
const FIBONACCI_HASH: u64 = 0x9e37_79b9_7f4a_7c15;

/// How far down each thread's stack is known to reach.
pub struct Extents {
    slots: Box<[AtomicU64]>,
    /// An address above the main thread's frames.
    main_stack_top: u64,
}

/// The interrupted thread's stack, for one unwind.
pub struct Stack {
    pointer: u64,
    /// Addresses that need no check.
    readable: Range<u64>,
    /// The last page outside `readable` that was found to be readable.
    page: Cell<u64>,
}

/// Whether the page with this number can be read. Changes `errno`.
///
/// `rt_sigprocmask` reads the mask before it rejects an invalid `how`, so the error is `EINVAL` for
/// a readable page and `EFAULT` for any other.
fn is_readable(page: u64) -> bool {
    // SAFETY: `how` is invalid, so the call fails and changes nothing.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            -1,
            page * SMALLEST_PAGE,
            0_usize,
            8_usize,
        );
        *libc::__errno_location() == libc::EINVAL && page > 0
    }
}

impl Extents {
    pub fn new() -> Self {
        // SAFETY: it has no preconditions.
        let main_stack_top = unsafe { libc::getauxval(libc::AT_RANDOM) };
        Self {
            slots: (0..1 << SLOT_BITS).map(|_| AtomicU64::new(0)).collect(),
            main_stack_top,
        }
    }

    /// The calling thread's stack, given the interrupted stack pointer.
    pub fn stack_at(&self, pointer: u64) -> Stack {
        // SAFETY: `pthread_self` only reads a register.
        let descriptor = unsafe { libc::pthread_self() };
        // The C library puts a thread's descriptor at the top of its stack, except for the main thread.
        let top_address = if pointer < descriptor {
            descriptor
        } else {
            self.main_stack_top
        };
        // `bottom`, `known` and `top` are page numbers.
        let bottom = pointer / SMALLEST_PAGE;
        let top = top_address / SMALLEST_PAGE;
        let slot = &self.slots[(top.wrapping_mul(FIBONACCI_HASH) >> (64 - SLOT_BITS)) as usize];
        // If the slot is another stack's, high bits remain and the count is out of range.
        let count = slot.load(Relaxed) ^ top << COUNT_BITS;
        let known = if count < top.min(1 << COUNT_BITS) {
            top - count
        } else {
            top
        };
        let is_new = (1..=LONGEST_STEP).contains(&known.wrapping_sub(bottom))
            && (bottom..known).all(is_readable);
        if is_new {
            slot.store(
                top << COUNT_BITS | (top - bottom).min((1 << COUNT_BITS) - 1),
                Relaxed,
            );
        }
        let end = if is_new || (known..=top).contains(&bottom) {
            (top + 1) * SMALLEST_PAGE
        } else {
            0
        };
        Stack {
            pointer,
            readable: pointer..end,
            page: Cell::new(u64::MAX),
        }
    }
}

impl Stack {
    /// Whether an address outside `readable` may be read.
    #[cold]
    fn check(&self, address: u64) -> bool {
        // Memory just below the stack pointer is dead, and the signal may have overwritten it.
        if self.pointer.wrapping_sub(address).wrapping_sub(1) < SMALLEST_PAGE {
            return false;
        }
        let page = address / SMALLEST_PAGE;
        if page != self.page.get() {
            if !is_readable(page) {
                return false;
            }
            self.page.set(page);
        }
        true
    }
}

impl Memory for Stack {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        let is_safe =
            address.is_multiple_of(8) && (self.readable.contains(&address) || self.check(address));
        // SAFETY: the page is readable, and an aligned word does not cross into the next.
        is_safe.then(|| unsafe { (address as *const u64).read_volatile() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_own_stack_is_known_and_a_wild_address_is_refused() {
        let extents = Extents::new();
        let local = 7_u64;
        let address = std::hint::black_box(&raw const local) as u64;
        for stack in [extents.stack_at(address), extents.stack_at(address)] {
            assert!(stack.readable.contains(&address));
            assert_eq!(
                [address, 8, 1 << 60, address - 8].map(|address| stack.word(address)),
                [Some(7), None, None, None]
            );
        }
        assert!(
            extents
                .stack_at(Box::into_raw(Box::new(0_u64)) as u64)
                .readable
                .is_empty()
        );
    }
}
