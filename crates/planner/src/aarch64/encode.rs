//! Writes AArch64 jumps, and moves instructions to another address.

use super::{
    ADR, ADRP, B, IMM19, IMM26, IMMLO_SHIFT, INSTRUCTION_BYTES, adr_offset, conditional_distance,
};
use crate::refusal::StubError;

const PAGE_SHIFT: u32 = 12;
const ADD_IMMEDIATE: u32 = 0x9100_0000;

pub fn jump(at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    Ok(bytes_of(&[b(at, target)?]))
}

/// A conditional jump reaches only 32 kB or 1 MB, so this one skips to a `b`, which reaches 128 MB.
pub fn conditional_jump(original: &[u8], at: u64, target: u64) -> Result<Vec<u8>, StubError> {
    let word = word_of(original)?;
    let to_taken = conditional_distance(word)
        .and_then(|distance| distance.write(word, 2))
        .ok_or(StubError::WrongFile)?;
    let address_of = |index: u64| at.wrapping_add(index * INSTRUCTION_BYTES);
    let not_taken = b(address_of(1), address_of(3))?;
    let taken = b(address_of(2), target)?;
    Ok(bytes_of(&[to_taken, not_taken, taken]))
}

pub fn relocate(original: &[u8], from: u64, at: u64) -> Result<Vec<u8>, StubError> {
    let word = word_of(original)?;
    let register = word & 31;
    if ADRP.matches(word) {
        let address = from.wrapping_add_signed(adr_offset(word) << PAGE_SHIFT);
        Ok(bytes_of(&[adrp(register, at, address)?]))
    } else if ADR.matches(word) {
        let address = from.wrapping_add_signed(adr_offset(word));
        let offset_in_page = address as u32 & ((1 << PAGE_SHIFT) - 1);
        let add = ADD_IMMEDIATE | offset_in_page << 10 | register << 5 | register;
        Ok(bytes_of(&[adrp(register, at, address)?, add]))
    } else {
        Ok(original.to_vec())
    }
}

fn b(at: u64, target: u64) -> Result<u32, StubError> {
    let distance = target.wrapping_sub(at) as i64 / INSTRUCTION_BYTES as i64;
    IMM26.write(B.bits, distance).ok_or(StubError::OutOfReach)
}

/// Puts the page of `address` in `register`.
fn adrp(register: u32, at: u64, address: u64) -> Result<u32, StubError> {
    let pages = (address as i64 >> PAGE_SHIFT) - (at as i64 >> PAGE_SHIFT);
    let word = ADRP.bits | (pages as u32 & 3) << IMMLO_SHIFT | register;
    IMM19.write(word, pages >> 2).ok_or(StubError::OutOfReach)
}

fn word_of(instruction: &[u8]) -> Result<u32, StubError> {
    instruction
        .try_into()
        .map(u32::from_le_bytes)
        .map_err(|_| StubError::WrongFile)
}

fn bytes_of(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
