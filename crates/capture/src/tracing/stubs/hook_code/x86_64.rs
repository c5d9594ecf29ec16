//! Hook code for x86-64.

use taillight_planner::Arch;
use taillight_runtime::abi::RED_ZONE_BYTES;

use super::code::{HookCall, StackChange};

pub const ARCH: Arch = Arch::X86_64;
/// How far a stub may be from its file, with a margin.
pub const REACH: u64 = (2 << 30) - (1 << 20);
/// A trap, for the space between stubs.
pub const FILLER: u8 = 0xcc;
/// DWARF's numbers for the stack pointer and for the address to resume at.
pub const STACK_REGISTER: u8 = 7;
pub const RESUME_REGISTER: u8 = 16;
/// The register that a hook's code saves on the stack, where an unwinder needs it.
pub const SAVED_REGISTER: Option<u8> = None;

/// The hook takes a fixed distance to the function's return address. A stack that has grown holds a
/// new return address, with no red zone under it, so the code can step down by that much less.
pub const MAX_STACK_BYTES: u32 = RED_ZONE_BYTES as u32;

const HOOK_BYTES: usize = 24;
const LEA_RSP_8: [u8; 4] = [0x48, 0x8d, 0x64, 0x24];
const LEA_RSP_32: [u8; 4] = [0x48, 0x8d, 0xa4, 0x24];
const PUSH_32: [u8; 1] = [0x68];
const CALL_RIP: [u8; 2] = [0xff, 0x15];
const JMP_RIP: [u8; 2] = [0xff, 0x25];
const LEA_RDX_RIP: [u8; 3] = [0x48, 0x8d, 0x15];

pub fn call_hook(call: HookCall) -> Vec<u8> {
    let step = MAX_STACK_BYTES - call.stack_bytes;
    let mut code = Vec::with_capacity(HOOK_BYTES);
    code.extend(LEA_RSP_8);
    code.push((step as u8).wrapping_neg());
    code.extend(PUSH_32);
    code.extend(call.word.to_le_bytes());
    append_indirect(&mut code, CALL_RIP, call.address, call.pointer);
    code.extend(LEA_RSP_32);
    code.extend((step + 8).to_le_bytes());
    code
}

/// What the code of [`call_hook`] does to the stack. At its end the stack is as before.
pub fn stack_changes(stack_bytes: u32) -> [StackChange; 2] {
    let step = MAX_STACK_BYTES - stack_bytes;
    [
        StackChange {
            offset: 5,
            stack_bytes: step,
        },
        StackChange {
            offset: 10,
            stack_bytes: step + 8,
        },
    ]
}

/// Jumps to where `pointer` leads, with the address after this code as a third argument.
/// `_prologue` is what the function has run so far.
pub fn redirect(address: u64, pointer: u64, _prologue: &[u8]) -> Vec<u8> {
    const JUMP_BYTES: u32 = 6;
    let mut code = [&LEA_RDX_RIP[..], &JUMP_BYTES.to_le_bytes()].concat();
    append_indirect(&mut code, JMP_RIP, address, pointer);
    code
}

/// `code` starts at `address`.
fn append_indirect(code: &mut Vec<u8>, opcode: [u8; 2], address: u64, pointer: u64) {
    code.extend(opcode);
    let next = address.wrapping_add(code.len() as u64 + 4);
    code.extend((pointer.wrapping_sub(next) as u32).to_le_bytes());
}
