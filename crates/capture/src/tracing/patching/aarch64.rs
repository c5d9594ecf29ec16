//! Recognises a call or jump through the PLT, and finds the instruction that turns it off.
//!
//! While other threads run an instruction, the architecture lets it change only among a few, such
//! as `b`, `bl` and `nop`. `ret` is not one, so a tail jump is led to a `ret` nearby.

use taillight_symbols::FileAddress;

use super::IndirectCall;
use super::file_code::FileCode;

pub const CHANGED_BYTES: usize = 4;
/// Only a copy of exactly one aligned word is known to be atomic.
pub const MAY_WRITE_RANGES: bool = false;

const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const DISTANCE: u32 = 0x03ff_ffff;
const NOP: u32 = 0xd503_201f;
const RET: u32 = 0xd65f_03c0;
const BTI_C: u32 = 0xd503_245f;
/// Without their numbers: `adrp x16, page` and `ldr x17, [x16, offset]`.
const ADRP_X16: u32 = 0x9000_0010;
const ADRP_MASK: u32 = 0x9f00_001f;
const LDR_X17: u32 = 0xf940_0211;
const LDR_MASK: u32 = 0xffc0_03ff;
/// In instructions.
const FURTHEST_RET: i64 = 1 << 18;

/// An instruction that the compiler made must start at `address`.
pub fn recognise(code: &mut FileCode, FileAddress(address): FileAddress) -> Option<IndirectCall> {
    let live = word(code, address).filter(|live| matches!(live & !DISTANCE, B | BL))?;
    let mut stub = address.checked_add_signed(((live << 6) as i32 >> 4).into())?;
    if word(code, stub)? == BTI_C {
        stub += 4;
    }
    let adrp = word(code, stub).filter(|word| word & ADRP_MASK == ADRP_X16)?;
    let load = word(code, stub + 4).filter(|word| word & LDR_MASK == LDR_X17)?;
    let pages = ((adrp >> 3 & 0x1f_fffc | adrp >> 29 & 3) << 11) as i32 >> 11;
    let got_page = (stub & !0xfff).checked_add_signed(i64::from(pages) << 12)?;

    let muted = if live & !DISTANCE == BL {
        NOP
    } else {
        let mut distances = (1..FURTHEST_RET).flat_map(|words| [words, -words]);
        let to_ret =
            distances.find(|words| is_ret(code, address.wrapping_add_signed(4 * words)))?;
        B | to_ret as u32 & DISTANCE
    };
    Some(IndirectCall {
        live: live.to_le_bytes(),
        muted: muted.to_le_bytes(),
        got_slot: FileAddress(got_page + 8 * u64::from(load >> 10 & 0xfff)),
    })
}

fn word(code: &mut FileCode, address: u64) -> Option<u32> {
    let bytes = code.bytes(address).filter(|_| address.is_multiple_of(4))?;
    Some(u32::from_le_bytes(bytes))
}

/// The same word in data would not be executable.
fn is_ret(code: &mut FileCode, address: u64) -> bool {
    word(code, address) == Some(RET)
        && code
            .binary()
            .is_some_and(|binary| binary.extent_at(FileAddress(address)).is_some())
}
