//! A call stack of fixed size with a running hash, which the signal handler builds and uses as a
//! map key.

use std::hash::{Hash, Hasher};

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

/// Up to `DEPTH` addresses, the innermost first. It never allocates.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct CallStack<const DEPTH: usize = 128> {
    hash: u64,
    depth: usize,
    frames: [u64; DEPTH],
}

/// Adds the eight bytes of `address` to an FNV-1a hash.
#[inline]
fn fnv(hash: u64, address: u64) -> u64 {
    let step =
        |hash: u64, byte: u32| (hash ^ (address >> (8 * byte) & 0xff)).wrapping_mul(FNV_PRIME);
    if address >> 48 == 0 {
        // A byte of zero only multiplies, so the last three steps are one.
        ((0..5).fold(hash, step) ^ address >> 40).wrapping_mul(const { FNV_PRIME.wrapping_pow(3) })
    } else {
        (0..8).fold(hash, step)
    }
}

impl<const DEPTH: usize> CallStack<DEPTH> {
    /// An empty stack.
    pub const fn new() -> Self {
        Self {
            hash: FNV_BASIS,
            depth: 0,
            frames: [0; DEPTH],
        }
    }

    /// Adds a caller. Returns `false`, and changes nothing, if the stack is full.
    #[inline]
    pub fn push(&mut self, address: u64) -> bool {
        let Some(frame) = self.frames.get_mut(self.depth) else {
            return false;
        };
        *frame = address;
        self.depth += 1;
        self.hash = fnv(self.hash, address);
        true
    }

    /// Removes the address that was pushed last.
    pub fn pop(&mut self) -> Option<u64> {
        self.depth = self.depth.checked_sub(1)?;
        self.hash = self.frames().iter().copied().fold(FNV_BASIS, fnv);
        Some(self.frames[self.depth])
    }

    /// The address at `index`, where 0 is the innermost.
    pub fn frame(&self, index: usize) -> Option<u64> {
        self.frames().get(index).copied()
    }

    /// All its addresses.
    #[inline]
    pub fn frames(&self) -> &[u64] {
        &self.frames[..self.depth]
    }

    /// The number of addresses.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The 64-bit FNV-1a hash of the addresses' little-endian bytes, which is kept up to date.
    pub fn fnv1a(&self) -> u64 {
        self.hash
    }
}

impl<const DEPTH: usize> Default for CallStack<DEPTH> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const DEPTH: usize> PartialEq for CallStack<DEPTH> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // Not `==` on the slices, which would call the program's `memcmp`.
        self.hash == other.hash
            && self.depth == other.depth
            && self
                .frames()
                .iter()
                .zip(other.frames())
                .all(|(a, b)| a == b)
    }
}

impl<const DEPTH: usize> Eq for CallStack<DEPTH> {}

impl<const DEPTH: usize> Hash for CallStack<DEPTH> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl<const DEPTH: usize> std::fmt::Debug for CallStack<DEPTH> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "CallStack{:x?}", self.frames())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_follows_pushes_and_pops_and_a_full_stack_refuses() {
        let mut stack = CallStack::<2>::new();
        assert!(stack.push(u64::from_le_bytes(*b"chongo w")));
        let one = stack;
        assert_eq!(one.fnv1a(), 0xd1ed_d10b_5073_44d0);
        let plainly = 0x7f12_3456_789a_u64
            .to_le_bytes()
            .iter()
            .fold(1, |hash, &byte| {
                (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME)
            });
        assert_eq!(fnv(1, 0x7f12_3456_789a), plainly);
        assert!(stack.push(7) && !stack.push(8) && stack != one);
        assert_eq!(
            (stack.frame(1), stack.frame(2), stack.pop()),
            (Some(7), None, Some(7))
        );
        assert_eq!((stack, align_of::<CallStack>()), (one, 64));
    }
}
