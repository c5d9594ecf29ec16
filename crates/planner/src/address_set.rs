//! A set of code addresses.

use std::ops::Range;

use fixedbitset::FixedBitSet;

/// One bit for each byte of a span of code. Addresses outside the span are never members.
pub struct AddressSet {
    span: Range<u64>,
    bits: FixedBitSet,
}

impl AddressSet {
    pub fn new(span: Range<u64>) -> Self {
        let bits = FixedBitSet::with_capacity((span.end - span.start) as usize);
        Self { span, bits }
    }

    pub fn insert(&mut self, address: u64) {
        self.set(address, true);
    }

    pub fn remove(&mut self, address: u64) {
        self.set(address, false);
    }

    pub fn contains(&self, address: u64) -> bool {
        self.span.contains(&address) && self.bits[(address - self.span.start) as usize]
    }

    pub fn contains_all(&self, mut addresses: Range<u64>) -> bool {
        addresses.all(|address| self.contains(address))
    }

    pub fn contains_any(&self, addresses: Range<u64>) -> bool {
        let start = addresses.start.max(self.span.start) - self.span.start;
        let end = addresses
            .end
            .min(self.span.end)
            .saturating_sub(self.span.start);
        start < end
            && self
                .bits
                .contains_any_in_range(start as usize..end as usize)
    }

    fn set(&mut self, address: u64, is_member: bool) {
        if self.span.contains(&address) {
            self.bits
                .set((address - self.span.start) as usize, is_member);
        }
    }
}
