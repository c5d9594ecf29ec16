//! The recorder's mapping of a traced process's shared memory.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use taillight_runtime::abi::{BLOCK_BYTES, CONTROL_MAGIC, Control, Layout, Memory};

use crate::sys::Segment;

/// A segment that is large enough for the layout that it claimed to have when it was mapped.
pub struct ProcessSegment {
    pub segment: Segment,
    layout: Layout,
    padding: u32,
}

impl ProcessSegment {
    /// Returns `None` if the segment is not a traced process's.
    pub fn new(segment: Segment) -> Option<Self> {
        let control: &Control = segment.view()?;
        if control.header.magic.load(Acquire) != CONTROL_MAGIC {
            return None;
        }
        let layout = Layout::new(control.halvings.load(Relaxed));
        let padding = control.padding.load(Relaxed);
        (segment.bytes() >= layout.bytes()).then_some(Self {
            segment,
            layout,
            padding,
        })
    }

    /// The smallest segment that a process could make, for tests and the fuzzer to fill.
    pub fn simulated() -> io::Result<Self> {
        let layout = Layout::new(Layout::MAX_HALVINGS);
        let segment = Segment::create(layout.bytes(), 0o600)?;
        let control: &Control = segment.view().expect("it has that size");
        control.halvings.store(layout.halvings(), Relaxed);
        control.pool.reset(layout.blocks() as u32);
        control.settings.backlog_eighths.store(4, Relaxed);
        control.header.magic.store(CONTROL_MAGIC, Relaxed);
        Ok(Self::new(segment).expect("it was just set up"))
    }

    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: `new` checked the size, and the segment is mapped while `self` lives.
        unsafe { Memory::new(self.segment.address(), self.layout, self.padding) }
    }

    /// Where a block starts in the segment.
    pub fn block_offset(&self, index: u32) -> usize {
        let memory = self.memory();
        memory.blocks_address() - memory.address() + index as usize * BLOCK_BYTES
    }

    /// Has every stub traced again, with nothing counted.
    pub fn discard_stub_states(&self) {
        let memory = self.memory();
        let start = memory.stub_states().as_ptr().addr() - memory.address();
        let end = memory.count_stripes().as_ptr_range().end.addr() - memory.address();
        self.segment.discard(start..end);
    }

    /// Gives the memory of every block back to the kernel. The blocks then read as zeroes.
    pub fn discard_blocks(&self) {
        let start = self.block_offset(0);
        self.segment.discard(start..self.segment.bytes());
    }
}
