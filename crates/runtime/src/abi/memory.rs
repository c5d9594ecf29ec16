//! The parts of a traced process's segment.
//!
//! The segment is mostly address space: a page takes memory only once it is used. A process with a
//! limit on its address space makes a smaller one.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use super::control::{Control, MODULES, Module};
use super::ring::{BLOCK_BYTES, Block, BlockInfo};
use super::site::{Probe, SITES, Site};
use super::stubs::{COUNT_STRIPES, CountStripe, STUB_SITES};

const BLOCKS: usize = 8192;
const PROBES: usize = 8192;
const MIN_PROBES: usize = 512;
const MIN_MODULES: usize = 256;
const MIN_STUB_SITES: usize = 1 << 16;

/// How many elements each array of a segment has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    halvings: u32,
}

impl Layout {
    pub const MAX_HALVINGS: u32 = 7;
    /// The table of sites has a fixed place, since the hooks' assembly finds the control block from it.
    pub const SITES_AT: usize = size_of::<Control>().next_multiple_of(4096);

    /// A segment of full size, halved that many times.
    pub const fn new(halvings: u32) -> Self {
        Self {
            halvings: halvings & Self::MAX_HALVINGS,
        }
    }

    /// The largest layout that takes no more than a small part of a limit on address space.
    pub fn for_address_space(limit: u64) -> Self {
        const PART: u64 = 32;
        (0..Self::MAX_HALVINGS)
            .map(Self::new)
            .find(|layout| layout.bytes() as u64 <= limit / PART)
            .unwrap_or(Self::new(Self::MAX_HALVINGS))
    }

    pub const fn halvings(self) -> u32 {
        self.halvings
    }

    pub const fn sites(self) -> usize {
        SITES >> self.halvings
    }

    pub const fn blocks(self) -> usize {
        BLOCKS >> self.halvings
    }

    fn probes(self) -> usize {
        (PROBES >> self.halvings).max(MIN_PROBES)
    }

    fn modules(self) -> usize {
        (MODULES >> self.halvings).max(MIN_MODULES)
    }

    fn stub_sites(self) -> usize {
        (STUB_SITES >> self.halvings).max(MIN_STUB_SITES)
    }

    /// This comes early, since the hooks' assembly reads any site's state without checking the bounds.
    fn stub_states_at(self) -> usize {
        Self::SITES_AT + self.sites() * size_of::<Site>()
    }

    fn counts_at(self) -> usize {
        self.stub_states_at() + self.stub_sites() * size_of::<u16>()
    }

    fn site_order_at(self) -> usize {
        self.counts_at() + COUNT_STRIPES * size_of::<CountStripe>()
    }

    fn patches_at(self) -> usize {
        self.site_order_at() + self.sites() * size_of::<u32>()
    }

    fn probes_at(self) -> usize {
        self.patches_at() + self.sites() * size_of::<u64>()
    }

    fn modules_at(self) -> usize {
        self.probes_at() + self.probes() * size_of::<Probe>()
    }

    fn block_infos_at(self) -> usize {
        self.modules_at() + self.modules() * size_of::<Module>()
    }

    /// Where the blocks start, but for the padding.
    fn blocks_at(self) -> usize {
        (self.block_infos_at() + self.blocks() * size_of::<BlockInfo>())
            .next_multiple_of(BLOCK_BYTES)
    }

    /// The size of the segment, which has room for the padding.
    pub fn bytes(self) -> usize {
        self.blocks_at() + (self.blocks() + 1) * BLOCK_BYTES
    }
}

/// A mapped segment. It holds its own copy of the layout, since the other side could change the shared one.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    address: usize,
    layout: Layout,
    padding: u32,
    segment: PhantomData<&'a Control>,
}

impl<'a> Memory<'a> {
    /// The padding that aligns the blocks of a segment that is mapped at `address`.
    pub fn padding_at(address: usize) -> u32 {
        (address.next_multiple_of(BLOCK_BYTES) - address) as u32
    }

    /// # Safety
    /// `layout.bytes()` must be mapped at `address`, which is aligned to a page, for `'a`.
    pub unsafe fn new(address: usize, layout: Layout, padding: u32) -> Self {
        Self {
            address,
            layout,
            padding: padding & (BLOCK_BYTES as u32 - 4096),
            segment: PhantomData,
        }
    }

    pub fn address(self) -> usize {
        self.address
    }

    pub fn layout(self) -> Layout {
        self.layout
    }

    fn array<T>(self, offset: usize, count: usize) -> &'a [T] {
        // SAFETY: each caller names an aligned part of the layout, whose type holds only atomics.
        unsafe { core::slice::from_raw_parts((self.address + offset) as *const T, count) }
    }

    pub fn control(self) -> &'a Control {
        &self.array(0, 1)[0]
    }

    pub fn sites(self) -> &'a [Site] {
        self.array(Layout::SITES_AT, self.layout.sites())
    }

    /// Each is a packed [`super::StubState`]. A small segment lacks those of the last sites.
    pub fn stub_states(self) -> &'a [AtomicU16] {
        self.array(self.layout.stub_states_at(), self.layout.stub_sites())
    }

    /// Hits of muted stubs. The counts wrap around.
    pub fn count_stripes(self) -> &'a [CountStripe] {
        self.array(self.layout.counts_at(), COUNT_STRIPES)
    }

    /// Where thread `tid` counts.
    pub fn count_stripe(self, tid: u32) -> &'a CountStripe {
        &self.count_stripes()[tid as usize % COUNT_STRIPES]
    }

    /// The used indices of [`Self::sites`], plus one, in order of first use.
    pub fn site_order(self) -> &'a [AtomicU32] {
        self.array(self.layout.site_order_at(), self.layout.sites())
    }

    /// The sites that are in use.
    pub fn listed_sites(self) -> impl Iterator<Item = &'a Site> {
        let count = self.control().site_count.load(Relaxed) as usize;
        let used = self.site_order().iter().take(count);
        used.filter_map(move |entry| {
            self.sites()
                .get((entry.load(Acquire) as usize).wrapping_sub(1))
        })
    }

    /// Each is a packed [`super::Patch`].
    pub fn patches(self) -> &'a [AtomicU64] {
        self.array(self.layout.patches_at(), self.layout.sites())
    }

    pub fn probes(self) -> &'a [Probe] {
        self.array(self.layout.probes_at(), self.layout.probes())
    }

    pub fn modules(self) -> &'a [Module] {
        self.array(self.layout.modules_at(), self.layout.modules())
    }

    pub fn block_infos(self) -> &'a [BlockInfo] {
        self.array(self.layout.block_infos_at(), self.layout.blocks())
    }

    /// The address of block 0.
    pub fn blocks_address(self) -> usize {
        self.address + self.layout.blocks_at() + self.padding as usize
    }

    pub fn block(self, index: u32) -> Option<&'a Block> {
        let offset = self.blocks_address() - self.address + index as usize * BLOCK_BYTES;
        ((index as usize) < self.layout.blocks()).then(|| &self.array(offset, 1)[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_segment_reaches_past_the_state_of_the_last_site() {
        let layout = Layout::new(Layout::MAX_HALVINGS);
        assert!(layout.stub_states_at() + STUB_SITES * size_of::<u16>() <= layout.bytes());
    }

    #[test]
    fn a_limit_on_address_space_loses_a_thirty_second_at_most() {
        assert_eq!(Layout::for_address_space(u64::MAX).halvings(), 0);
        for limit in [100 << 20, 1 << 30, 8 << 30] {
            let bytes = Layout::for_address_space(limit).bytes() as u64;
            assert!((limit / 64..=limit / 32).contains(&bytes), "{bytes}");
        }
    }
}
