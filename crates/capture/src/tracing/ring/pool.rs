//! The recorder's end of a process's pool of blocks.
//!
//! The recorder frees each block that it has read, and keeps a reserve of free blocks whose pages are
//! already mapped, so that hooks take no page faults. The reserve follows the rate at which threads
//! take blocks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use taillight_runtime::abi::{BLOCK_BYTES, Memory};

use super::erase;

/// Free blocks that a process always has, once it has filled one or has a second thread.
const MIN_RESERVE: u32 = 8;
const MAX_RESERVE: u32 = 512;
/// The reserve covers this many times what was taken between the last two polls.
const RESERVE_POLLS: u32 = 3;
/// More would keep the recorder from reading for too long.
const MAX_PREPARED_BYTES_PER_POLL: usize = 1 << 20;
/// What a new thread uses of its block at first.
const FIRST_PAGE_BYTES: usize = 4096;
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
    /// Rings that have started since the reserve was last filled.
    recent_starts: u32,
    rings_started: u64,
}

impl BlockPool {
    pub fn new(memory: Memory) -> Self {
        Self {
            is_claimed: vec![false; memory.layout().blocks()],
            quarantine: VecDeque::new(),
            pushes: memory.control().pool.free.pops(),
            recent_demand: 0,
            has_had_demand: false,
            recent_starts: 0,
            rings_started: 0,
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
        self.recent_demand = demand;
        self.recent_starts += blocks.len() as u32;
        self.rings_started += blocks.len() as u64;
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

    /// Adds unused blocks to the reserve, if it is low. `prepare` maps a number of bytes at a block's start.
    pub fn fill_reserve(&mut self, memory: Memory, mut prepare: impl FnMut(u32, usize)) {
        let demand = std::mem::take(&mut self.recent_demand);
        let starts = std::mem::take(&mut self.recent_starts);
        self.has_had_demand |= demand > 0;
        if self.has_had_demand {
            self.fill_to(memory, demand, BLOCK_BYTES, &mut prepare);
        }
        // Most short processes have one quiet thread, and need no reserve at all.
        if self.rings_started > 1 {
            self.fill_to(memory, starts, FIRST_PAGE_BYTES, &mut prepare);
        }
    }

    /// Makes the reserve cover a rate of `taken` blocks a poll, with blocks that have `bytes` mapped.
    fn fill_to(
        &mut self,
        memory: Memory,
        taken: u32,
        bytes: usize,
        prepare: &mut impl FnMut(u32, usize),
    ) {
        let wanted = (RESERVE_POLLS.saturating_mul(taken)).clamp(MIN_RESERVE, MAX_RESERVE);
        // A thread gives back a block that a signal handler made needless, and pops it twice.
        let pops = memory.control().pool.free.pops();
        let free = self.pushes.wrapping_sub(pops).cast_signed();
        let missing = wanted.saturating_sub(free.max(0).cast_unsigned());
        let most = (MAX_PREPARED_BYTES_PER_POLL / bytes) as u32;
        self.add_unused(memory, missing.min(most), |index| prepare(index, bytes));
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
