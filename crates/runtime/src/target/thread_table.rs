//! Where an injected runtime keeps threads, since it has no thread-local storage.
//!
//! A thread is known by its id, which the C library stores at a fixed distance from the thread pointer.
//! The pointer itself would not do: a new thread often gets that of one which has ended. The recorder
//! frees the slots of threads that have ended.

use core::mem::offset_of;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::arch;
use super::stubs::HOST;
use super::thread::Thread;
use crate::abi::{THREAD_SLOT_BYTES, THREAD_SLOTS};

/// How many consecutive slots may hold a given thread. The hook's fast path looks only at the first.
const CANDIDATE_SLOTS: usize = 16;

#[repr(C)]
pub struct Slot {
    pub thread: Thread,
    unused: [u8; THREAD_SLOT_BYTES - size_of::<Thread>() - size_of::<u32>()],
    pub tid: AtomicU32,
}

const _: () = assert!(offset_of!(Slot, tid) + size_of::<u32>() == THREAD_SLOT_BYTES);

pub fn own_tid() -> u32 {
    let address = arch::thread_pointer().wrapping_add(HOST.tid_offset.load(Relaxed) as usize);
    // SAFETY: the recorder found the id there, in the thread's descriptor.
    unsafe { (address as *const u32).read_volatile() }
}

/// This thread's state, which is new if it had none. `None` if the table has no room.
#[inline(never)]
pub fn current() -> Option<&'static Thread> {
    // SAFETY: the recorder mapped that many slots, and zeroes are valid in them.
    let slots = unsafe { &*(HOST.threads.load(Relaxed) as *const [Slot; THREAD_SLOTS]) };
    let tid = Some(own_tid()).filter(|&tid| tid != 0)?;
    let candidates =
        || (0..CANDIDATE_SLOTS).map(|step| &slots[(tid as usize + step) % THREAD_SLOTS]);
    // A signal handler may claim the slot first.
    let claim = |slot: &&Slot| match slot.tid.compare_exchange(0, tid, SeqCst, SeqCst) {
        Ok(_) => true,
        Err(owner) => owner == tid,
    };
    let slot = candidates()
        .find(|slot| slot.tid.load(Relaxed) == tid)
        .or_else(|| candidates().find(claim))?;
    Some(&slot.thread)
}
