//! Aborts a restartable sequence, as the kernel would have done when the thread resumed.
//!
//! The kernel stops watching a critical section once it sees the thread elsewhere. A thread that
//! was taken out of one must therefore never be put back.

use crate::memory::Memory;
use crate::thread::HeldThread;

/// The abort handler of the critical section that the thread is in, if any.
pub fn abort_address(thread: &HeldThread, memory: &Memory) -> Option<u64> {
    // The layouts are `struct rseq` and `struct rseq_cs` in `linux/rseq.h`.
    let [_cpu, section] = memory.read_words(thread.tracee.rseq_address()?).ok()?;
    let [_flags, start, length, abort] = memory.read_words(section).ok()?;
    let is_inside = thread.registers.resume_address().wrapping_sub(start) < length;
    is_inside.then_some(abort)
}
