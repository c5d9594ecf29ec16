//! The two kinds of address that a stack holds, and the address under which each is looked up.

/// Where a frame is in its code, as a run-time address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameAddress {
    /// The instruction that a sample or a signal interrupted.
    InstructionPointer(u64),
    /// The instruction after a call.
    ReturnAddress(u64),
}

impl FrameAddress {
    /// The address under which to look up the frame's function, source line and unwind rule.
    ///
    /// If a call is the last instruction of its function, the return address lies in the next
    /// function. So a caller is looked up by the last byte of its call instruction.
    #[inline]
    pub fn for_lookup(self) -> u64 {
        match self {
            Self::InstructionPointer(address) => address,
            Self::ReturnAddress(address) => address.wrapping_sub(1),
        }
    }
}

/// The lookup addresses of a call chain: an instruction pointer, and then return addresses.
#[inline]
pub(super) fn lookup_addresses(chain: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    chain.enumerate().map(|(depth, address)| {
        let address = match depth {
            0 => FrameAddress::InstructionPointer(address),
            _ => FrameAddress::ReturnAddress(address),
        };
        address.for_lookup()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_are_looked_up_one_byte_earlier() {
        let addresses: Vec<_> = lookup_addresses([0x10, 0x20, 0x30].into_iter()).collect();
        assert_eq!(addresses, [0x10, 0x1f, 0x2f]);
    }
}
