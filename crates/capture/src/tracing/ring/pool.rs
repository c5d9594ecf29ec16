//! The recorder's end of a process's pool of blocks.
//!
//! The recorder frees each block that it has read, and keeps a reserve of free blocks whose pages are
//! already mapped, so that hooks take no page faults. The reserve follows the rate at which threads
//! take blocks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use taillight_runtime::abi::Memory;

use super::erase;

/// Free blocks that a process always has, once it has filled one.
const MIN_RESERVE: u32 = 8;
const MAX_RESERVE: u32 = 512;
/// The reserve covers this many times what was taken between the last two polls.
const RESERVE_POLLS: u32 = 3;
/// More would keep the recorder from reading for too long.
const MAX_PREPARED_PER_POLL: u32 = 32;
/// At most one block in this many waits in quarantine.
const QUARANTINE_PART: usize = 32;
/// A push fails only while threads pop. A target that keeps it failing loses the block.
const PUSH_ATTEMPTS: usize = 1000;

/// Which blocks the recorder is reading, and how many are free.
pub struct BlockPool {
    /// By index. A block is never claimed twice, so links that the target has overwritten make no cycle.
    is_claimed: Vec<bool>,
    /// Blocks with a skipped hole, which the hook may yet fill. They are reused as late as possible.
    quarantine: VecDeque<u32>,
    /// Counted from the free stack's count of pops, so that the difference is the stack's height.
    pushes: u32,
    /// Blocks that rings have moved on to, since the reserve was last filled.
    recent_demand: u32,
    has_had_demand: bool,
}

impl BlockPool {
    pub fn new(memory: Memory) -> Self {
        Self {
            is_claimed: vec![false; memory.layout().blocks()],
            quarantine: VecDeque::new(),
            pushes: memory.control().pool.free.pops(),
            recent_demand: 0,
            has_had_demand: false,
        }
    }

    /// The index of the block that `link` names, unless there is no such block or it is already claimed.
    pub(super) fn claim(&mut self, link: u32) -> Option<u32> {
        let index = link.checked_sub(1)?;
        let is_claimed = self.is_claimed.get_mut(index as usize)?;
        self.recent_demand += 1;
        (!std::mem::replace(is_claimed, true)).then_some(index)
    }

    /// Claims the first block of each ring that has started since the last call, oldest first.
    pub fn claim_started(&mut self, memory: Memory) -> Vec<u32> {
        let demand = self.recent_demand;
        let mut blocks = Vec::new();
        let mut link = memory.control().pool.started.take_all();
        while let Some(index) = self.claim(link) {
            blocks.push(index);
            link = memory.block_infos()[index as usize].below.load(Relaxed);
        }
        // A new thread uses one page of its block, so a burst of threads is no reason to fill many.
        self.recent_demand = demand;
        blocks.reverse();
        blocks
    }

    /// Gives back a claimed block, all of whose slots are empty.
    pub(super) fn free(&mut self, memory: Memory, index: u32) {
        self.is_claimed[index as usize] = false;
        let info = &memory.block_infos()[index as usize];
        let free = &memory.control().pool.free;
        if (0..PUSH_ATTEMPTS).any(|_| free.try_push(index, info)) {
            self.pushes = self.pushes.wrapping_add(1);
        }
    }

    /// Gives back a claimed block in which a hole was skipped.
    pub(super) fn free_later(&mut self, memory: Memory, index: u32) {
        self.quarantine.push_back(index);
        if self.quarantine.len() > memory.control().pool.capacity() as usize / QUARANTINE_PART
            && let Some(oldest) = self.quarantine.pop_front()
        {
            memory.block(oldest).into_iter().flatten().for_each(erase);
            self.free(memory, oldest);
        }
    }

    /// Adds unused blocks to the reserve, if it is low. `prepare` maps a block's pages.
    pub fn fill_reserve(&mut self, memory: Memory, prepare: impl FnMut(u32)) {
        let pool = &memory.control().pool;
        let demand = std::mem::take(&mut self.recent_demand);
        self.has_had_demand |= demand > 0;
        if !self.has_had_demand {
            return;
        }
        let wanted = (RESERVE_POLLS.saturating_mul(demand)).clamp(MIN_RESERVE, MAX_RESERVE);
        // A thread gives back a block that a signal handler made needless, and pops it twice.
        let free = self.pushes.wrapping_sub(pool.free.pops()).cast_signed();
        let missing = wanted.saturating_sub(free.max(0).cast_unsigned());
        self.add_unused(memory, missing.min(MAX_PREPARED_PER_POLL), prepare);
    }

    /// Adds `count` unused blocks to the reserve, if there are that many.
    pub fn add_unused(&mut self, memory: Memory, count: u32, mut prepare: impl FnMut(u32)) {
        let pool = &memory.control().pool;
        let limit = memory
            .control()
            .backlog_limit()
            .min(self.is_claimed.len() as u32);
        for _ in 0..count {
            let Some(index) = pool.try_take_unused(limit) else {
                return;
            };
            prepare(index);
            self.free(memory, index);
        }
    }
}
