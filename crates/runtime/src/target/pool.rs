//! The process's end of its pool of blocks.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::{arch, segment};
use crate::abi::{BLOCK_BYTES, BlockInfo, Memory};

/// The first use of a block costs page faults. Under `--lossless`, threads take only this many unused
/// blocks, plus one for each ring. After that they wait for blocks that the recorder has touched.
const LOSSLESS_UNPREPARED: u32 = 256;

/// The blocks that are mapped. The shared count is not trusted to keep a hook from crashing.
static MAPPED_BLOCKS: AtomicU32 = AtomicU32::new(0);

/// A block that is mapped.
#[derive(Clone, Copy)]
pub struct MappedBlock {
    pub index: u32,
    pub address: usize,
    pub info: &'static BlockInfo,
}

impl MappedBlock {
    pub fn at_index(memory: Memory<'static>, index: u32) -> Option<Self> {
        let info = memory.block_infos().get(index as usize)?;
        (index < MAPPED_BLOCKS.load(Relaxed)).then(|| Self {
            index,
            address: memory.blocks_address() + index as usize * BLOCK_BYTES,
            info,
        })
    }

    pub fn holding(memory: Memory<'static>, address: usize) -> Option<Self> {
        let index = address.checked_sub(memory.blocks_address())? / BLOCK_BYTES;
        Self::at_index(memory, index.try_into().ok()?)
    }

    /// Takes any page faults now, where they can be timed. A read of shared memory maps it writable.
    pub fn touch(self) {
        for offset in (0..BLOCK_BYTES).step_by(arch::PAGE) {
            self.touch_page(offset);
        }
    }

    /// As [`Self::touch`], for the one page that begins `offset` bytes into the block.
    pub fn touch_page(self, offset: usize) {
        let page = self.address + offset % BLOCK_BYTES;
        // SAFETY: the block is mapped, and holds only atomics.
        core::hint::black_box(unsafe { AtomicU32::from_ptr(page as *mut u32) }.load(Relaxed));
    }
}

/// Makes every block of a new segment available.
pub fn start(memory: Memory) {
    let blocks = memory.layout().blocks() as u32;
    memory.control().pool.reset(blocks);
    MAPPED_BLOCKS.store(blocks, Relaxed);
}

/// The first block of a new ring. An eighth of the pool is kept for rings to move through.
pub fn take_first(memory: Memory<'static>) -> Option<MappedBlock> {
    let pool = &memory.control().pool;
    if pool.rings.load(Relaxed) >= pool.capacity() / 8 * 7 {
        return None;
    }
    take(memory, pool.capacity())
}

/// A further block for a ring.
pub fn take_next(memory: Memory<'static>) -> Option<MappedBlock> {
    let control = memory.control();
    let mut limit = control.backlog_limit();
    if control.settings.lossless.load(Relaxed) != 0 {
        limit = limit.min(LOSSLESS_UNPREPARED.saturating_add(control.pool.rings.load(Relaxed)));
    }
    take(memory, limit)
}

/// A free block, or else an unused one whose index is below `limit`.
fn take(memory: Memory<'static>, limit: u32) -> Option<MappedBlock> {
    let pool = &memory.control().pool;
    let mut index = pool.free.pop(memory.block_infos());
    while index.is_none() && pool.used() < limit.min(pool.capacity()) {
        index = pool.try_take_unused(limit);
    }
    let block = MappedBlock::at_index(memory, index?)?;
    block.info.next.store(0, Relaxed);
    block.info.dropped.store(0, Relaxed);
    Some(block)
}

/// Returns a block that was taken and never written.
pub fn give_back(memory: Memory, block: MappedBlock) {
    while !memory.control().pool.free.try_push(block.index, block.info) {}
}

/// Unmaps the unused blocks past the first `wanted`.
pub fn shrink(memory: Memory, wanted: u32) {
    let kept = memory.control().pool.shrink(wanted);
    if MAPPED_BLOCKS.fetch_min(kept, Relaxed) > kept {
        // SAFETY: these blocks were never used, and the pool no longer has them.
        unsafe { segment::truncate(memory.blocks_address() + kept as usize * BLOCK_BYTES) };
    }
}
