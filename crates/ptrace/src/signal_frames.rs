//! Finds the signal frames on a thread's stacks, by their layout.
//!
//! Unwinding was rejected: it is slow, and fails in code without unwind information. A scan may
//! also find a dead frame in memory that nothing has overwritten, but changing that does no harm.

use std::ops::Range;

use crate::arch;
use crate::memory::{AddressSpace, word_at};
use crate::thread::HeldThread;

/// How much stack a handler may use, and still have its frame found.
const DEEPEST_HANDLER: u64 = 1 << 20;
const MOST_STACKS: usize = 16;
const CHUNK: usize = 16 << 10;
/// Of a `ucontext_t` in a frame.
const ALIGNMENT: usize = 16;

/// The program counter in a signal frame.
pub struct SavedAddress {
    pub location: u64,
    pub value: u64,
}

/// Adds the frames of `thread` to `found`.
pub fn scan(thread: &HeldThread, space: &AddressSpace, found: &mut Vec<SavedAddress>) {
    let mut starts = vec![thread.registers.stack_pointer()];
    let mut scanned: Vec<Range<u64>> = Vec::new();
    while let Some(start) = starts.pop() {
        let start = start & !(ALIGNMENT as u64 - 1);
        if scanned.len() == MOST_STACKS || scanned.iter().any(|range| range.contains(&start)) {
            continue;
        }
        let mut stack = start..stack_end(start, thread.thread_pointer, space);
        for frame in scan_stack(&mut stack, space) {
            found.push(frame.program_counter);
            starts.push(frame.stack_pointer);
        }
        scanned.push(stack);
    }
}

fn stack_end(start: u64, thread_pointer: u64, space: &AddressSpace) -> u64 {
    let mut end = start.saturating_add(DEEPEST_HANDLER);
    if let Some(mapping) = space.maps.containing(start) {
        end = end.min(mapping.addresses.end);
    }
    // C libraries put a thread's own data just above its stack.
    if thread_pointer > start {
        end = end.min(thread_pointer);
    }
    end
}

struct Frame {
    program_counter: SavedAddress,
    stack_pointer: u64,
}

/// Shortens `stack` if it turns out to end sooner.
fn scan_stack(stack: &mut Range<u64>, space: &AddressSpace) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut buffer = [0; CHUNK + arch::CONTEXT_PREFIX];
    let mut chunk_start = stack.start;
    while chunk_start < stack.end {
        let wanted = buffer.len().min((stack.end - chunk_start) as usize);
        let length = space
            .memory
            .read_available(chunk_start, &mut buffer[..wanted]);
        if length < wanted {
            stack.end = chunk_start + length as u64;
        }
        for offset in (0..CHUNK).step_by(ALIGNMENT) {
            let Some(context) = buffer[..length].get(offset..offset + arch::CONTEXT_PREFIX) else {
                break;
            };
            let address = chunk_start + offset as u64;
            if !arch::is_signal_context(context, address) {
                continue;
            }
            frames.push(Frame {
                program_counter: SavedAddress {
                    location: address + arch::CONTEXT_PROGRAM_COUNTER as u64,
                    value: word_at(context, arch::CONTEXT_PROGRAM_COUNTER),
                },
                stack_pointer: word_at(context, arch::CONTEXT_STACK_POINTER),
            });
            let alternate = alternate_stack(context);
            if alternate.contains(&stack.start) && alternate.contains(&address) {
                stack.end = stack.end.min(alternate.end);
            }
        }
        chunk_start += CHUNK as u64;
    }
    frames
}

fn alternate_stack(context: &[u8]) -> Range<u64> {
    use std::mem::offset_of;
    let start = word_at(context, offset_of!(libc::ucontext_t, uc_stack.ss_sp));
    let size = word_at(context, offset_of!(libc::ucontext_t, uc_stack.ss_size));
    start..start.saturating_add(size)
}
