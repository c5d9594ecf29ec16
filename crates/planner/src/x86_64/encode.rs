//! Writes x86-64 jumps, and moves instructions to another address.

use std::ops::RangeInclusive;

use iced_x86::{ConditionCode, Decoder, DecoderOptions, Register};

use crate::refusal::StubError;

pub const JUMP_BYTES: u64 = 5;
pub const SHORT_JUMP_BYTES: u64 = 2;

const JMP_REL32: u8 = 0xe9;
const JMP_REL8: u8 = 0xeb;
const JO_REL32: [u8; 2] = [0x0f, 0x80];

pub fn jump(at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    with_displacement(&[JMP_REL32], at, target)
}

pub fn short_jump(at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    let distance = target.wrapping_sub(at + SHORT_JUMP_BYTES) as i64;
    let distance = i8::try_from(distance).map_err(|_| StubError::OutOfReach)?;
    Ok(vec![JMP_REL8, distance as u8])
}

/// The targets of a short jump at `at`.
pub fn short_jump_reach(at: u64) -> RangeInclusive<u64> {
    let next = at + SHORT_JUMP_BYTES;
    next.saturating_add_signed(i8::MIN.into())..=next.saturating_add_signed(i8::MAX.into())
}

pub fn conditional_jump(original: &[u8], at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    let condition = Decoder::new(64, original, DecoderOptions::NONE)
        .decode()
        .condition_code();
    // `ConditionCode` lists the conditions in the order of their opcodes.
    let number = (condition as u8)
        .checked_sub(ConditionCode::o as u8)
        .ok_or(StubError::WrongFile)?;
    with_displacement(&[JO_REL32[0], JO_REL32[1] + number], at, target)
}

pub fn retarget(original: &[u8], at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    let (opcode, _) = original
        .split_last_chunk::<4>()
        .ok_or(StubError::WrongFile)?;
    with_displacement(opcode, at, target)
}

pub fn relocate(original: &[u8], from: u64, at: u64) -> Result<Vec<u8>, StubError> {
    // An operand that is relative to `rip` takes an opcode, a ModRM byte and four more.
    if original.len() < 6 {
        return Ok(original.to_vec());
    }
    let mut decoder = Decoder::with_ip(64, original, from, DecoderOptions::NONE);
    let decoded = decoder.decode();
    let mut code = original.to_vec();
    if decoded.memory_base() == Register::RIP {
        let offset = decoder.get_constant_offsets(&decoded).displacement_offset();
        let next = at.wrapping_add(original.len() as u64);
        code[offset..offset + 4]
            .copy_from_slice(&displacement(next, decoded.memory_displacement64())?);
    }
    Ok(code)
}

/// `opcode`, and then the 32-bit displacement that takes it from `at` to `target`.
fn with_displacement(opcode: &[u8], at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    let next = at.wrapping_add(opcode.len() as u64 + 4);
    Ok([opcode, &displacement(next, target)?].concat())
}

fn displacement(next_instruction: u64, target: u64) -> Result<[u8; 4], StubError> {
    let distance = target.wrapping_sub(next_instruction) as i64;
    i32::try_from(distance)
        .map(i32::to_le_bytes)
        .map_err(|_| StubError::OutOfReach)
}
