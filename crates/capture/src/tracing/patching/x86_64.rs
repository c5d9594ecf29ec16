//! Recognises a call or jump through the GOT, which changing its first byte turns off.
//!
//! One byte changes atomically, and the instruction keeps its length or becomes `ret`.

use taillight_symbols::FileAddress;

use super::IndirectCall;
use super::file_code::FileCode;

pub const CHANGED_BYTES: usize = 1;
/// However the kernel copies a range, each byte changes atomically.
pub const MAY_WRITE_RANGES: bool = true;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const INDIRECT: u8 = 0xff;
/// The byte after [`INDIRECT`], for a call and for a jump through an address relative to `rip`.
const CALL_THROUGH: u8 = 0x15;
const JUMP_THROUGH: u8 = 0x25;
const TEST_EAX: u8 = 0xa9;
const TEST_MEMORY: u8 = 0x85;
const RET: u8 = 0xc3;
/// A PLT stub has at most this many instructions and prefixes.
const MAX_STUB_STEPS: usize = 4;

/// An instruction that the compiler made must start at `address`.
pub fn recognise(code: &mut FileCode, FileAddress(address): FileAddress) -> Option<IndirectCall> {
    let opcode = code.bytes(address)?;
    let muted = match opcode {
        [CALL, _] => TEST_EAX,
        [INDIRECT, CALL_THROUGH] => TEST_MEMORY,
        [JUMP, _] | [INDIRECT, JUMP_THROUGH] => RET,
        _ => return None,
    };
    let got_slot = if opcode[0] == INDIRECT {
        relative(code, address + 2)?
    } else {
        let stub = relative(code, address + 1)?;
        got_slot_of_stub(code, stub)?
    };
    Some(IndirectCall {
        live: [opcode[0]],
        muted: [muted],
        got_slot: FileAddress(got_slot),
    })
}

/// Where the displacement at `address`, which ends its instruction, points.
fn relative(code: &mut FileCode, address: u64) -> Option<u64> {
    let displacement = i32::from_le_bytes(code.bytes(address)?);
    (address + 4).checked_add_signed(displacement.into())
}

/// Reads a PLT stub, in the forms that GNU ld, lld and mold write.
fn got_slot_of_stub(code: &mut FileCode, mut stub: u64) -> Option<u64> {
    for _ in 0..MAX_STUB_STEPS {
        stub += match code.bytes(stub)? {
            [0xf3, 0x0f, 0x1e, 0xfa] => 4,          // endbr64
            [0x41, 0xbb, ..] => 6,                  // mov r11d, index
            [0xf2, INDIRECT, JUMP_THROUGH, _] => 1, // bnd
            [INDIRECT, JUMP_THROUGH, ..] => return relative(code, stub + 2),
            _ => return None,
        };
    }
    None
}
