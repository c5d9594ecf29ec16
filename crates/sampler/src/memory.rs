//! Reads the interrupted thread's stack. A rule may be wrong, so the kernel is asked whether a page can be read.
//!
//! Asking costs as much as a whole unwind. The pages from the top of a thread's own stack downwards
//! stay for as long as the thread does, so they are asked about once.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use taillight_symbols::unwind::Memory;

const SMALLEST_PAGE: u64 = 4096;
const SLOT_BITS: u32 = 10;
/// A slot holds the number of a stack's top page, and in these bits how many pages below it are readable.
const COUNT_BITS: u32 = 20;
/// A stack pointer further than this below those pages may be on a coroutine's stack.
const LONGEST_STEP: u64 = 32;

/// How far down each thread's stack is known to reach.
pub struct Extents {
    slots: Box<[AtomicU64]>,
    /// Somewhere above the first thread's frames.
    first_top: u64,
}

pub struct Stack {
    pointer: u64,
    readable: Range<u64>,
    /// The last page that was found readable outside that.
    page: Cell<u64>,
}

/// It changes `errno`.
fn is_readable(page: u64) -> bool {
    // SAFETY: the kernel copies a mask in, and then refuses the way to apply it.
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
        let first_top = unsafe { libc::getauxval(libc::AT_RANDOM) };
        Self {
            slots: (0..1 << SLOT_BITS).map(|_| AtomicU64::new(0)).collect(),
            first_top,
        }
    }

    /// The calling thread's.
    pub fn stack_at(&self, pointer: u64) -> Stack {
        // SAFETY: it reads a register. The C library puts every later thread's descriptor at the top of its stack.
        let descriptor = unsafe { libc::pthread_self() };
        let [bottom, top] = [
            pointer,
            if pointer < descriptor {
                descriptor
            } else {
                self.first_top
            },
        ]
        .map(|it| it / SMALLEST_PAGE);
        let slot =
            &self.slots[(top.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize];
        let known = top
            - Some(slot.load(Relaxed) ^ top << COUNT_BITS)
                .filter(|&it| it < top.min(1 << COUNT_BITS))
                .unwrap_or(0);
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
    #[cold]
    fn ask(&self, address: u64) -> bool {
        let (page, is_dead) = (
            address / SMALLEST_PAGE,
            self.pointer.wrapping_sub(address).wrapping_sub(1) < SMALLEST_PAGE,
        );
        !is_dead
            && (page == self.page.get() || is_readable(page).then(|| self.page.set(page)).is_some())
    }
}

impl Memory for Stack {
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        let is_safe =
            address.is_multiple_of(8) && (self.readable.contains(&address) || self.ask(address));
        // SAFETY: its page is readable, and it does not cross into the next.
        is_safe.then(|| unsafe { (address as *const u64).read_volatile() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_own_stack_is_known_and_a_wild_address_is_refused() {
        let (extents, local) = (Extents::new(), 7_u64);
        let address = std::hint::black_box(&raw const local) as u64;
        for stack in [extents.stack_at(address), extents.stack_at(address)] {
            assert!(stack.readable.contains(&address));
            assert_eq!(
                [address, 8, 1 << 60, address - 8].map(|it| stack.word(it)),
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
