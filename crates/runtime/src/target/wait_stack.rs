//! Gives the recorder the stack of a system call that sleeps.
//!
//! It reads only memory that is known to be the thread's stack, since a seccomp filter might kill the
//! process for asking the kernel. Only the words that could be addresses go in the ring. The recorder
//! unwinds them, and keeps none. A thread that waits in a loop often has the same stack each time, and
//! then only its hash goes in the ring.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::arch::{self, StubFrame};
use super::stubs::HOST;
use super::system_calls::has_room;
use super::writer::Writer;
use crate::abi::{Memory, STACK_WORDS, marker};

const WORD: usize = size_of::<usize>();
/// No program maps anything below this address, so a smaller word is not a pointer.
const LOWEST_ADDRESS: u64 = 0x1_0000;
/// [`has_room`] promises room for this many records, and a few more.
const WORDS_PER_CHECK: usize = 16;
/// An address this close under the top of the main thread's stack is on that stack, since the kernel
/// maps nothing else within twice this distance.
const MAIN_STACK_BYTES: usize = 64 << 20;
/// The most thread-local storage that is thought to lie above a thread pointer.
const STORAGE_BYTES: usize = 1 << 20;

/// Appends the stack of the stub that saved `registers`, and the delay since `time`. `last_hash` is that of
/// the ring's previous stack. Returns whether the ring has room left.
#[inline(never)]
pub fn note(
    memory: Memory<'static>,
    writer: &Writer,
    registers: &arch::Registers,
    last_hash: &AtomicU64,
    time: u64,
) -> bool {
    let frame = arch::stub_frame(registers);
    let start = frame.stack as usize;
    let words = ((readable_end(start) - start) / WORD).min(STACK_WORDS);
    let hash = hash_stack(&frame, words);
    writer.append_address(time, marker::STACK_HASH, hash);
    if last_hash.load(Relaxed) != hash {
        last_hash.store(0, Relaxed);
        if !append_stack(memory, writer, &frame, words, time) {
            return false;
        }
        last_hash.store(hash, Relaxed);
    }
    writer.note_delay(memory, marker::SETUP, time);
    true
}

/// The word of the stack at `index`, if it could be an address.
///
/// # Safety
/// The word must lie before [`readable_end`].
#[inline(always)]
unsafe fn address_at(frame: &StubFrame, index: usize) -> Option<u64> {
    // SAFETY: the word is on this thread's stack, or in the same page as one that is.
    let word = unsafe { read(frame.stack as usize + index * WORD) } as u64 & !arch::SIGNATURE_BITS;
    (LOWEST_ADDRESS..1 << 48).contains(&word).then_some(word)
}

/// A hash of all that [`append_stack`] would write. It has 48 bits, and is never 0.
fn hash_stack(frame: &StubFrame, words: usize) -> u64 {
    const FIBONACCI_HASH: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(FIBONACCI_HASH);
    let mut hash = mix(mix(mix(0, frame.instruction), frame.frame), frame.stack);
    for index in 0..words {
        // SAFETY: `note` counted the readable words.
        if let Some(word) = unsafe { address_at(frame, index) } {
            hash = mix(hash, (index as u64) << 48 | word);
        }
    }
    hash >> 16 | 1
}

/// Returns `false` if the ring filled first.
fn append_stack(
    memory: Memory<'static>,
    writer: &Writer,
    frame: &StubFrame,
    words: usize,
    time: u64,
) -> bool {
    let mut appended = 0_usize;
    for index in 0..words {
        // SAFETY: `note` counted the readable words.
        if let Some(word) = unsafe { address_at(frame, index) } {
            if appended.is_multiple_of(WORDS_PER_CHECK) && !has_room(memory, writer) {
                return false;
            }
            writer.append_address(time, marker::STACK_WORD + ((index as u32) << 16), word);
            appended += 1;
        }
    }
    if !has_room(memory, writer) {
        return false;
    }
    writer.append_address(time, marker::INSTRUCTION_POINTER, frame.instruction);
    writer.append_address(time, marker::FRAME_POINTER, frame.frame);
    writer.append_address(time, marker::STACK_POINTER, frame.stack);
    true
}

/// Where the stack that holds `address` ends. The bounds of a coroutine's stack or an alternate signal
/// stack are unknown, so there the result is the end of the page.
fn readable_end(address: usize) -> usize {
    let main_end = HOST.main_stack_end.load(Relaxed) as usize;
    let thread = arch::thread_pointer();
    if main_end.wrapping_sub(address) < MAIN_STACK_BYTES {
        main_end
    } else if address < thread && is_on_threads_stack(address, thread) {
        thread
    } else {
        (address | (arch::PAGE - 1)) + 1
    }
}

/// Whether `address` is on the stack that the C library allocated for the thread with pointer `thread`.
///
/// The thread's descriptor lies at the top of that allocation, and holds its start and size at offsets
/// that are not public. So this looks for two adjacent words that describe such an allocation.
fn is_on_threads_stack(address: usize, thread: usize) -> bool {
    let page = thread & !(arch::PAGE - 1);
    // On the other side of the thread pointer lie the program's own thread-local variables.
    let descriptor = if cfg!(target_arch = "x86_64") {
        thread..page + arch::PAGE - WORD
    } else {
        page..thread - WORD
    };
    descriptor.step_by(WORD).any(|field| {
        // SAFETY: the thread pointer's page is mapped.
        let (start, bytes) = unsafe { (read(field), read(field + WORD)) };
        let end = start.wrapping_add(bytes);
        start as u64 >= LOWEST_ADDRESS
            && start <= address
            && end.wrapping_sub(thread) < STORAGE_BYTES
    })
}

/// # Safety
/// `address` must be mapped. Another thread may be writing to it.
#[inline(always)]
unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller says so, and any value will do.
    unsafe { (address as *const usize).read_volatile() }
}
