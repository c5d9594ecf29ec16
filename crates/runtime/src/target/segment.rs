//! Where the process's segment is mapped, and what becomes of a parent's segment in a forked child.
//!
//! A signal handler may fork, and the child may then return into the hook that the signal interrupted.
//! So the addresses of the parent's segment stay valid: the child's own segment takes its place, or else
//! anonymous memory does.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::sys::{self, Errno, NewSegment};
use super::{limits, modules};
use crate::abi::{Layout, Memory, Patch};

/// Where the segment is mapped, or 0. These survive `fork`, so a child finds its parent's segment.
static ADDRESS: AtomicUsize = AtomicUsize::new(0);
static HALVINGS: AtomicU32 = AtomicU32::new(0);
/// Where the mapping ends, which is early if the pool has given up blocks.
static END: AtomicUsize = AtomicUsize::new(0);
/// The start and the end of the anonymous memory that stands for an ancestor's segment.
static RETIRED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub struct OwnSegment {
    pub id: u32,
    pub memory: Memory<'static>,
}

/// The segment that is mapped. In a forked child that has not connected, it is the parent's.
#[inline(always)]
pub fn mapped() -> Option<Memory<'static>> {
    let address = ADDRESS.load(Acquire);
    // SAFETY: the addresses stay mapped, and `pool` keeps to the blocks that still are.
    (address != 0).then(|| unsafe { memory_at(address, Layout::new(HALVINGS.load(Relaxed))) })
}

/// # Safety
/// As for [`Memory::new`].
unsafe fn memory_at(address: usize, layout: Layout) -> Memory<'static> {
    // SAFETY: the caller's promise.
    unsafe { Memory::new(address, layout, Memory::padding_at(address)) }
}

pub fn addresses() -> Range<usize> {
    ADDRESS.load(Relaxed)..END.load(Relaxed)
}

pub fn retired_addresses() -> Range<usize> {
    RETIRED[0].load(Relaxed)..RETIRED[1].load(Relaxed)
}

/// Unmaps the segment from `address` on.
///
/// # Safety
/// Nothing may use that part afterwards.
pub unsafe fn truncate(address: usize) {
    const LARGEST_PAGE: usize = 64 << 10;
    let start = address.next_multiple_of(LARGEST_PAGE);
    let end = END.fetch_min(start, Relaxed);
    if start < end {
        // SAFETY: the caller's promise.
        unsafe { sys::unmap(start, end - start) };
    }
}

/// Makes the process's own segment, which is zeroed but for the patches that it inherits.
#[inline(never)]
pub fn create() -> sys::Result<OwnSegment> {
    let mut layout = Layout::for_address_space(sys::limit(sys::RLIMIT_AS));
    // `kernel.shmmax`, strict overcommit or `MCL_FUTURE` may allow only a smaller segment.
    let NewSegment { id, mut address } = loop {
        match limits::create_unlocked_segment(layout.bytes()) {
            Err(Errno::NO_MEMORY | Errno::INVALID | Errno::TRY_AGAIN)
                if layout.halvings() < Layout::MAX_HALVINGS =>
            {
                layout = Layout::new(layout.halvings() + 1);
            }
            result => break result?,
        }
    };
    if let Some(parent) = mapped() {
        // SAFETY: the new segment has that size.
        inherit_patches(unsafe { memory_at(address, layout) }, parent);
        let fits = addresses().len() == layout.bytes();
        // SAFETY: the new segment has the layout of the one that it replaces.
        if fits && unsafe { sys::replace_segment(id, addresses()) }.is_ok() {
            // SAFETY: nothing else has seen the address.
            unsafe { sys::detach_segment(address) };
            address = parent.address();
        } else {
            retire();
        }
    }
    HALVINGS.store(layout.halvings(), Relaxed);
    END.store(address + layout.bytes(), Relaxed);
    ADDRESS.store(address, Release);
    // SAFETY: as above.
    let memory = unsafe { memory_at(address, layout) };
    Ok(OwnSegment { id, memory })
}

/// Lets go of a parent's segment, so that the recorder sees when the parent ends.
pub fn retire() {
    let parents = addresses();
    ADDRESS.store(0, Release);
    END.store(0, Relaxed);
    // SAFETY: zeroes are valid there, and this child has one thread.
    if !parents.is_empty() && unsafe { sys::replace_with_zeroes(&parents) }.is_ok() {
        let earlier = retired_addresses();
        // SAFETY: only a hook that was interrupted by an ancestor's fork could still use it.
        unsafe { sys::unmap(earlier.start, earlier.len()) };
        RETIRED[0].store(parents.start, Relaxed);
        RETIRED[1].store(parents.end, Relaxed);
    }
}

/// A child has its parent's code, with the parent's patches.
fn inherit_patches(child: Memory, parent: Memory) {
    let listed = parent.control().patch_count.load(Acquire) as usize;
    let mut count = 0;
    for (to, from) in child.patches().iter().zip(parent.patches()).take(listed) {
        let word = from.load(Relaxed);
        to.store(word, Relaxed);
        modules::publish(child, Patch::unpack(word).module);
        count += 1;
    }
    child.control().patch_count.store(count, Relaxed);
}
