//! Rings, which carry records from one thread to the recorder.
//!
//! A ring is a chain of blocks. Its thread takes each block from the process's [`Pool`], and the
//! recorder gives it back once it is read. So a quiet thread holds one block, and a busy one as many
//! as the recorder is behind. Nothing here takes a lock or makes a system call.
//!
//! A link to a block is the block's index plus one, and zero is no link.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

pub const BLOCK_BYTES: usize = 32 << 10;
pub const BLOCK_SLOTS: usize = BLOCK_BYTES / size_of::<Record>();

/// A writer takes a slot with one instruction, so a signal handler never shares it. It stores the
/// time last, and the recorder zeroes the time when it has read the record.
pub type Block = [Record; BLOCK_SLOTS];

/// One slot of a block.
#[repr(C)]
pub struct Record {
    pub time: AtomicU64,
    /// A site's index times [`Record::SITE_STEP`], or a [`marker`].
    pub what: AtomicU32,
    /// The low half of the stack pointer or of a probe's value, or the marker's value.
    pub value: AtomicU32,
}

impl Record {
    /// The hook finds a site by masking its return address, and stores that without a shift.
    pub const SITE_STEP: u32 = 8;
}

/// The `what` of each record that is not a call. "Plus X" means that X is added to the marker.
pub mod marker {
    pub const FIRST: u32 = 1 << 31;
    /// The ring goes on in the block that [`super::BlockInfo::next`] names.
    pub const NEXT_BLOCK: u32 = FIRST;
    /// The thread is ending.
    pub const LEAVE: u32 = FIRST + 2;
    /// The value is the low half of the packed [`crate::abi::Mode`] from here on.
    pub const MODE: u32 = FIRST + 3;
    /// The runtime spent the value, in ticks, on set-up.
    pub const SETUP: u32 = FIRST + 5;
    /// The runtime spent the value, in ticks, waiting for room.
    pub const WAIT: u32 = FIRST + 6;
    /// The value is the high half of the value in the next slot.
    pub const HIGH: u32 = FIRST + 7;
    /// Set in the value of a delay whose other bits count units of 65,536 ticks.
    pub const LONG: u32 = 1 << 31;
    /// This and the next three markers carry the thread's name, four bytes each.
    pub const NAME: u32 = FIRST + 8;
    /// The value is four bytes of the text that the next [`VALUE`] gives the length of.
    pub const TEXT: u32 = FIRST + 16;
    /// The value is the result of the open system call, cut to fit.
    pub const SYSTEM_RETURN: u32 = FIRST + 17;
    /// System calls are skipped from here to the next [`SYSTEM_CALL`].
    pub const SYSTEM_CALL_GAP: u32 = FIRST + 18;
    /// The value that the next [`SYSTEM_CALL`], of a futex, expects.
    pub const THIRD_ARGUMENT: u32 = FIRST + 19;
    /// Plus a value's id. It may follow a [`HIGH`].
    pub const VALUE: u32 = FIRST + 256;
    /// Plus the id of a value that a bad pointer hid.
    pub const UNREADABLE: u32 = FIRST + 512;
    /// Plus bits 32 to 47 of an argument of the next [`SYSTEM_CALL`]. The value is the lower bits.
    pub const FIRST_ARGUMENT: u32 = FIRST + (1 << 16);
    /// This and the next two are packed as [`FIRST_ARGUMENT`] is. They follow the words of a stack, and
    /// [`STACK_POINTER`] ends the stack.
    pub const INSTRUCTION_POINTER: u32 = FIRST + (2 << 16);
    pub const FRAME_POINTER: u32 = FIRST + (3 << 16);
    pub const STACK_POINTER: u32 = FIRST + (4 << 16);
    /// Begins a stack, and is packed as [`FIRST_ARGUMENT`] is. The rest of the stack is left out if the
    /// previous stack had the same hash.
    pub const STACK_HASH: u32 = FIRST + (5 << 16);
    /// Plus a sampler's id times 65,536, plus bits 32 to 47 of its count. The value is the lower bits.
    pub const COUNT: u32 = FIRST + (1 << 24);
    /// As [`COUNT`], with the index of a word of the stack in place of the id.
    pub const STACK_WORD: u32 = FIRST + (1 << 29);
    /// See [`crate::abi::CallHead`].
    pub const SYSTEM_CALL: u32 = FIRST + (1 << 30);
}

/// What is known of a block, besides its records.
#[repr(C, align(32))]
pub struct BlockInfo {
    /// Links to the block below this one in a [`BlockStack`].
    pub below: AtomicU32,
    /// Links to the next block of the ring.
    pub next: AtomicU32,
    /// Events that were dropped after the block had filled.
    pub dropped: AtomicU64,
    /// In a ring's first block: when the thread took it, in ticks.
    pub began: AtomicU64,
    /// In a ring's first block: the thread's id in its own pid namespace.
    pub tid: AtomicU32,
}

/// A lock-free stack of blocks, which [`BlockInfo::below`] chains.
#[repr(C, align(64))]
pub struct BlockStack {
    /// The low half links to the top block. The high half counts pops, which prevents the ABA problem.
    top: AtomicU64,
}

impl BlockStack {
    const LINK: u64 = u32::MAX as u64;

    /// Returns `false`, and does nothing, if another thread changed the stack meanwhile.
    pub fn try_push(&self, index: u32, info: &BlockInfo) -> bool {
        let top = self.top.load(Relaxed);
        info.below.store(top as u32, Relaxed);
        let new_top = top & !Self::LINK | u64::from(index + 1);
        self.top
            .compare_exchange(top, new_top, Release, Relaxed)
            .is_ok()
    }

    pub fn pop(&self, infos: &[BlockInfo]) -> Option<u32> {
        let without_top = |top: u64| {
            let info = infos.get((top as u32).checked_sub(1)? as usize)?;
            let counted = (top | Self::LINK).wrapping_add(1);
            Some(counted | u64::from(info.below.load(Relaxed)))
        };
        let top = self.top.fetch_update(AcqRel, Acquire, without_top).ok()?;
        Some(top as u32 - 1)
    }

    /// How many blocks have been popped, modulo 2^32.
    pub fn pops(&self) -> u32 {
        (self.top.load(Relaxed) >> 32) as u32
    }

    /// Empties the stack, and returns the link to what was its top block.
    pub fn take_all(&self) -> u32 {
        if self.top.load(Relaxed) as u32 == 0 {
            return 0;
        }
        self.top.fetch_and(!Self::LINK, Acquire) as u32
    }
}

/// The blocks of one process.
#[repr(C)]
pub struct Pool {
    /// Empty blocks that the recorder has read, or has prepared.
    pub free: BlockStack,
    /// The first blocks of the rings that the recorder has yet to see.
    pub started: BlockStack,
    /// The low half counts the blocks that were ever used, which are the first ones. The high half
    /// counts the blocks that are mapped in the process.
    extent: AtomicU64,
    /// Rings that the recorder has not closed.
    pub rings: AtomicU32,
}

impl Pool {
    /// Starts again with `capacity` unused blocks.
    pub fn reset(&self, capacity: u32) {
        self.free.take_all();
        self.started.take_all();
        self.rings.store(0, Relaxed);
        self.extent.store(u64::from(capacity) << 32, Relaxed);
    }

    pub fn capacity(&self) -> u32 {
        (self.extent.load(Relaxed) >> 32) as u32
    }

    /// How many blocks were ever used.
    pub fn used(&self) -> u32 {
        self.extent.load(Relaxed) as u32
    }

    /// How many blocks may be used before threads with a backlog drop events. That is `eighths` of the
    /// pool, and more with more threads. Some are always left for threads yet to come.
    pub fn backlog_limit(&self, eighths: u32) -> u32 {
        const BLOCKS_PER_RING: u32 = 16;
        let capacity = self.capacity();
        let rings = self.rings.load(Relaxed).min(capacity);
        let wanted =
            (capacity / 8 * eighths.min(8)).saturating_add(rings.saturating_mul(BLOCKS_PER_RING));
        wanted.min(capacity / 4 * 3 + rings / 4)
    }

    /// Claims the next block that was never used, if its index is below `limit`.
    /// Returns `None` too if another thread claims one meanwhile.
    pub fn try_take_unused(&self, limit: u32) -> Option<u32> {
        let extent = self.extent.load(Relaxed);
        if extent as u32 >= limit.min((extent >> 32) as u32) {
            return None;
        }
        let claimed = self
            .extent
            .compare_exchange(extent, extent + 1, Relaxed, Relaxed);
        claimed.ok().map(|extent| extent as u32)
    }

    /// Gives up the unused blocks past the first `wanted`. Returns the new capacity.
    pub fn shrink(&self, wanted: u32) -> u32 {
        let _ = self.extent.fetch_update(Relaxed, Relaxed, |extent| {
            let used = extent as u32;
            let capacity = wanted.max(used).min((extent >> 32) as u32);
            Some(u64::from(capacity) << 32 | u64::from(used))
        });
        self.capacity()
    }
}

const _: () = assert!(size_of::<Record>() == 16);
