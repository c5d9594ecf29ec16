//! AArch64 instructions. The encodings are in chapter C4 of the Arm Architecture Reference Manual.

pub mod decode;
pub mod encode;

pub const INSTRUCTION_BYTES: u64 = 4;

/// The instructions whose bits under `mask` are `bits`.
#[derive(Clone, Copy)]
struct Pattern {
    mask: u32,
    bits: u32,
}

impl Pattern {
    fn matches(self, word: u32) -> bool {
        word & self.mask == self.bits
    }
}

const B: Pattern = Pattern {
    mask: 0xfc00_0000,
    bits: 0x1400_0000,
};
const BL: Pattern = Pattern {
    mask: 0xfc00_0000,
    bits: 0x9400_0000,
};
const B_COND: Pattern = Pattern {
    mask: 0xff00_0000,
    bits: 0x5400_0000,
};
const CBZ_CBNZ: Pattern = Pattern {
    mask: 0x7e00_0000,
    bits: 0x3400_0000,
};
const TBZ_TBNZ: Pattern = Pattern {
    mask: 0x7e00_0000,
    bits: 0x3600_0000,
};
const ADR: Pattern = Pattern {
    mask: 0x9f00_0000,
    bits: 0x1000_0000,
};
const ADRP: Pattern = Pattern {
    mask: 0x9f00_0000,
    bits: 0x9000_0000,
};

/// Bits of an instruction that hold a signed number.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    width: u32,
}

impl Field {
    fn read(self, word: u32) -> i64 {
        i64::from((word << (32 - self.shift - self.width)) as i32 >> (32 - self.width))
    }

    /// `word` with `value` in this field, if it fits.
    fn write(self, word: u32, value: i64) -> Option<u32> {
        let mask = ((1 << self.width) - 1) << self.shift;
        let written = word & !mask | (value as u32) << self.shift & mask;
        (self.read(written) == value).then_some(written)
    }
}

const IMM26: Field = Field {
    shift: 0,
    width: 26,
};
const IMM19: Field = Field {
    shift: 5,
    width: 19,
};
const IMM14: Field = Field {
    shift: 5,
    width: 14,
};
/// `adr` and `adrp` keep the two lowest bits of their offset here, and the rest in [`IMM19`].
const IMMLO_SHIFT: u32 = 29;

/// The field with a conditional jump's distance, in instructions.
fn conditional_distance(word: u32) -> Option<Field> {
    if B_COND.matches(word) || CBZ_CBNZ.matches(word) {
        Some(IMM19)
    } else {
        TBZ_TBNZ.matches(word).then_some(IMM14)
    }
}

/// The offset of `adr`, in bytes, or of `adrp`, in pages.
fn adr_offset(word: u32) -> i64 {
    IMM19.read(word) << 2 | i64::from(word >> IMMLO_SHIFT & 3)
}
