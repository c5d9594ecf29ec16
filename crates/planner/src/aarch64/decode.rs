//! Classifies AArch64 instructions.

use super::{
    ADR, B, BL, Field, IMM19, IMM26, INSTRUCTION_BYTES, Pattern, adr_offset, conditional_distance,
};
use crate::instruction::{Flow, Instruction, NumberWrite, Origin, Reference, Role};

// These three include the forms that authenticate the pointer.
const BR: Pattern = Pattern {
    mask: 0xfeff_f000,
    bits: 0xd61f_0000,
};
const BLR: Pattern = Pattern {
    mask: 0xfeff_f000,
    bits: 0xd63f_0000,
};
const RET: Pattern = Pattern {
    mask: 0xffff_f000,
    bits: 0xd65f_0000,
};
/// `svc`, `brk`, `hlt` and the others that raise an exception.
const EXCEPTION: Pattern = Pattern {
    mask: 0xff00_0000,
    bits: 0xd400_0000,
};
const BRK: Pattern = Pattern {
    mask: 0xffe0_001f,
    bits: 0xd420_0000,
};
const UDF: Pattern = Pattern {
    mask: 0xffff_0000,
    bits: 0,
};
const LDR_LITERAL: Pattern = Pattern {
    mask: 0x3b00_0000,
    bits: 0x1800_0000,
};
/// `add` of two 64-bit registers, shifted or extended.
const ADD_REGISTERS: Pattern = Pattern {
    mask: 0xff00_0000,
    bits: 0x8b00_0000,
};
/// A 64-bit `ldr` from a base register and an index register.
const LDR_INDEXED: Pattern = Pattern {
    mask: 0xffe0_0c00,
    bits: 0xf860_0800,
};
/// A 64-bit `ldr` from a base register and a constant offset.
const LDR_OFFSET: Pattern = Pattern {
    mask: 0xffc0_0000,
    bits: 0xf940_0000,
};
/// `mov` between 64-bit registers.
const MOV: Pattern = Pattern {
    mask: 0xffe0_ffe0,
    bits: 0xaa00_03e0,
};
const BTI: Pattern = Pattern {
    mask: 0xffff_ff3f,
    bits: 0xd503_241f,
};
const PACIASP_PACIBSP: Pattern = Pattern {
    mask: 0xffff_ffbf,
    bits: 0xd503_233f,
};
const NOP: u32 = 0xd503_201f;

pub fn decode(code: &[u8], start: u64, mut each: impl FnMut(Instruction)) {
    let (words, rest) = code.as_chunks();
    let mut origins = [Origin::Unknown; 32];
    let mut address = start;
    for &bytes in words {
        let word = u32::from_le_bytes(bytes);
        let register = |shift: u32| (word >> shift & 31) as usize;
        let flow = flow(word, address, origins[register(5)]);
        if !flow.continues() || flow.is_call() {
            origins = [Origin::Unknown; 32];
        } else if ADD_REGISTERS.matches(word) {
            origins[register(0)] = Origin::Sum;
        } else if LDR_INDEXED.matches(word) {
            origins[register(0)] = Origin::Element { table: None };
        } else if LDR_OFFSET.matches(word) {
            origins[register(0)] = Origin::Unknown;
        } else if MOV.matches(word) {
            origins[register(0)] = origins[register(16)];
        }
        each(Instruction {
            address,
            len: INSTRUCTION_BYTES as u8,
            flow,
            role: role(word, flow),
            reference: reference(word, address),
            reaches_far: B.matches(word),
        });
        address += INSTRUCTION_BYTES;
    }
    if !rest.is_empty() {
        each(Instruction {
            address,
            len: rest.len() as u8,
            flow: Flow::Invalid,
            role: Role::Pinned,
            reference: None,
            reaches_far: false,
        });
    }
}

fn target(word: u32, address: u64, distance: Field) -> u64 {
    address.wrapping_add_signed(distance.read(word) * INSTRUCTION_BYTES as i64)
}

fn flow(word: u32, address: u64, jump_origin: Origin) -> Flow {
    if B.matches(word) {
        Flow::Jump {
            target: target(word, address, IMM26),
        }
    } else if BL.matches(word) {
        Flow::Call {
            target: target(word, address, IMM26),
        }
    } else if let Some(distance) = conditional_distance(word) {
        Flow::ConditionalJump {
            target: target(word, address, distance),
        }
    } else if BR.matches(word) {
        Flow::IndirectJump(jump_origin)
    } else if BLR.matches(word) {
        Flow::IndirectCall
    } else if RET.matches(word) {
        Flow::Return
    } else if BRK.matches(word) || UDF.matches(word) {
        Flow::Trap
    } else {
        Flow::Next
    }
}

fn role(word: u32, flow: Flow) -> Role {
    if word == NOP {
        Role::Padding
    } else if BTI.matches(word) || PACIASP_PACIBSP.matches(word) {
        Role::LandingMarker
    } else if flow.is_call()
        || flow == Flow::Trap
        || EXCEPTION.matches(word)
        || LDR_LITERAL.matches(word)
    {
        Role::Pinned
    } else {
        Role::Movable
    }
}

fn reference(word: u32, address: u64) -> Option<Reference> {
    if ADR.matches(word) {
        Some(Reference::Taken(
            address.wrapping_add_signed(adr_offset(word)),
        ))
    } else if LDR_LITERAL.matches(word) {
        Some(Reference::Accessed(target(word, address, IMM19)))
    } else {
        None
    }
}

/// What the one instruction in `code` does to `x8`. Any instruction with `x8` in its `Rd` or `Rt` field,
/// or in `Rt2` of a pair, is taken to write it.
pub fn number_write(code: &[u8]) -> NumberWrite {
    const NUMBER_REGISTER: u32 = 8;
    /// `movz`, of either width, with no shift.
    const MOVZ: Pattern = Pattern {
        mask: 0x7fe0_0000,
        bits: 0x5280_0000,
    };
    /// `ldp` and `ldnp` of general registers.
    const LOAD_PAIR: Pattern = Pattern {
        mask: 0x3e40_0000,
        bits: 0x2840_0000,
    };
    match code.try_into().map(u32::from_le_bytes) {
        Ok(word) if LOAD_PAIR.matches(word) && word >> 10 & 0x1f == NUMBER_REGISTER => {
            NumberWrite::Unknown
        }
        Ok(word) if word & 0x1f != NUMBER_REGISTER => NumberWrite::None,
        Ok(word) if MOVZ.matches(word) => NumberWrite::Constant(word >> 5 & 0xffff),
        _ => NumberWrite::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_register_of_a_loaded_pair_may_be_the_number() {
        // `ldp x7, x8, [sp]` and `stp x7, x8, [sp]`.
        let [load, store] =
            [0xa940_23e7_u32, 0xa900_23e7].map(|word| number_write(&word.to_le_bytes()));
        assert!(matches!(
            [load, store],
            [NumberWrite::Unknown, NumberWrite::None]
        ));
    }
}
