//! Hook code for AArch64.

use taillight_planner::Arch;

use super::code::{HookCall, StackChange};

pub const ARCH: Arch = Arch::AArch64;
/// How far a stub may be from its file, with a margin.
pub const REACH: u64 = 127 << 20;
/// A trap, for the space between stubs.
pub const FILLER: u8 = 0;
/// DWARF's number for the stack pointer, and libgcc's for the address that a signal interrupted.
pub const STACK_REGISTER: u8 = 31;
pub const RESUME_REGISTER: u8 = 96;
/// The register that a hook's code saves on the stack, where an unwinder needs it.
pub const SAVED_REGISTER: Option<u8> = Some(30);
/// Every entry hook runs before the stack grows.
pub const MAX_STACK_BYTES: u32 = 0;

const PUSH_X16_X30: u32 = 0xa9bf_7bf0;
const POP_X16_X30: u32 = 0xa8c1_7bf0;
const MOVZ_W16: u32 = 0x5280_0010;
const MOVK_W16_HIGH: u32 = 0x72a0_0010;
const BLR_X30: u32 = 0xd63f_03c0;
const BR_X16: u32 = 0xd61f_0200;
/// `adr x2, .+16`
const ADR_X2_PAST_JUMP: u32 = 0x1000_0082;
const PACIASP: u32 = 0xd503_233f;
const AUTIASP: u32 = 0xd503_23bf;

pub fn call_hook(call: HookCall) -> Vec<u8> {
    assert_eq!(call.stack_bytes, MAX_STACK_BYTES);
    let mut code = vec![
        PUSH_X16_X30,
        MOVZ_W16 | (call.word & 0xffff) << 5,
        MOVK_W16_HIGH | (call.word >> 16) << 5,
    ];
    append_load(&mut code, 30, call.address, call.pointer);
    code.extend([BLR_X30, POP_X16_X30]);
    bytes_of(&code)
}

/// What the code of [`call_hook`] does to the stack. At its end the stack is as before.
pub fn stack_changes(_stack_bytes: u32) -> [StackChange; 1] {
    [StackChange {
        offset: 4,
        stack_bytes: 16,
    }]
}

/// Jumps to where `pointer` leads, with the address of the function's rest as a third argument.
/// `prologue` is what the function has run so far, which may have signed the return address.
pub fn redirect(address: u64, pointer: u64, prologue: &[u8]) -> Vec<u8> {
    let is_signed = prologue.as_chunks().0.contains(&PACIASP.to_le_bytes());
    let mut code = Vec::from_iter(is_signed.then_some(AUTIASP));
    code.push(ADR_X2_PAST_JUMP);
    append_load(&mut code, 16, address, pointer);
    code.push(BR_X16);
    code.extend(is_signed.then_some(PACIASP));
    bytes_of(&code)
}

/// Loads the word at `pointer` into `register`. `code` starts at `address`.
fn append_load(code: &mut Vec<u32>, register: u32, address: u64, pointer: u64) {
    const ADRP: u32 = 0x9000_0000;
    const LDR: u32 = 0xf940_0000;
    let here = address.wrapping_add(4 * code.len() as u64);
    let pages = (pointer >> 12).wrapping_sub(here >> 12) as u32;
    code.push(ADRP | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5 | register);
    code.push(LDR | (pointer as u32 % 4096 / 8) << 10 | register << 5 | register);
}

fn bytes_of(code: &[u32]) -> Vec<u8> {
    code.iter().flat_map(|word| word.to_le_bytes()).collect()
}
