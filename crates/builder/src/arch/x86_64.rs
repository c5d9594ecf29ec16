//! The cycle counter and the scan of a function's machine code, for x86-64.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use taillight_symbols::FileAddress;

use super::body::{Body, Call, FirstCall, SystemCall};

/// The kernel's name for the counter that [`cycles`] reads.
pub const COUNTER_CLOCK_SOURCE: &str = "tsc";
/// The bytes that a return takes off the stack.
pub const RETURN_POPS: u64 = WORD_BYTES as u64;
/// The encoding of `syscall`.
pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

/// The size of a return address or a pushed register.
const WORD_BYTES: u32 = 8;
const GENERAL_REGISTERS: usize = 16;
/// The register that holds a system call's number.
const RAX: usize = 0;

/// Reads the time stamp counter.
pub fn cycles() -> u64 {
    // SAFETY: neither instruction has preconditions. The fence keeps the reading in program order.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
}

/// Decodes the function whose `code` starts at `start`, from top to bottom, without following jumps.
pub fn scan(code: &[u8], start: FileAddress) -> Body {
    let extent = start.0..start.0.saturating_add(code.len() as u64);
    let mut body = Body::default();
    // The frame's size so far, or `None` after the prologue.
    let mut frame_bytes = Some(0_u32);
    let mut constants = Constants::default();
    for instruction in Decoder::with_ip(64, code, start.0, DecoderOptions::NONE) {
        let address = FileAddress(instruction.ip());
        let return_address = FileAddress(instruction.next_ip());
        let call = Call {
            address,
            return_address,
        };
        let is_through_got = instruction.is_ip_rel_memory_operand();
        match instruction.code() {
            Code::INVALID => break,
            Code::Call_rel32_64 => body.calls.push(call),
            Code::Call_rm64 if is_through_got => body.calls.push(call),
            Code::Jmp_rel32_64 if !extent.contains(&instruction.near_branch64()) => {
                body.jumps_out.push(address);
            }
            Code::Jmp_rm64 if is_through_got => body.jumps_out.push(address),
            Code::Retnq => body.returns.push(address),
            Code::Syscall => body.system_calls.push(SystemCall {
                return_address,
                number: constants.values[RAX],
            }),
            Code::Sub_rm64_r64 | Code::Sub_r64_rm64 | Code::Mov_rm64_r64 | Code::Mov_r64_rm64 => {
                body.moves_stack |= writes_stack_pointer(&instruction);
            }
            _ => {}
        }
        if instruction.mnemonic() == Mnemonic::Call {
            // A function must align the stack before a call. Code that calls with an empty frame is
            // the cold part of a function, and has no prologue.
            if let Some(bytes @ 1..) = frame_bytes {
                body.first_call = Some(FirstCall {
                    return_address,
                    frame_bytes: bytes.saturating_add(WORD_BYTES),
                });
            }
            frame_bytes = None;
        }
        constants.update(&instruction);
        if let Some(bytes) = frame_bytes {
            frame_bytes = prologue_growth(&instruction).and_then(|more| bytes.checked_add(more));
        }
    }
    body
}

/// Tracks which general registers hold a known constant.
#[derive(Default)]
struct Constants {
    /// By register number.
    values: [Option<u32>; GENERAL_REGISTERS],
}

impl Constants {
    fn update(&mut self, instruction: &Instruction) {
        let mnemonic = instruction.mnemonic();
        match mnemonic {
            Mnemonic::Call | Mnemonic::Syscall | Mnemonic::Jmp | Mnemonic::Ret => {
                self.values[RAX] = None;
                return;
            }
            // These only read their first operand.
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => return,
            _ => {}
        }
        let Some(destination) = register_number(instruction, 0) else {
            return;
        };
        self.values[destination] = match (mnemonic, register_number(instruction, 1)) {
            (Mnemonic::Xor, Some(source)) if source == destination => Some(0),
            (Mnemonic::Mov, Some(source)) => self.values[source],
            (Mnemonic::Mov, None) => instruction.try_immediate(1).ok().map(|value| value as u32),
            _ => None,
        };
    }
}

/// The number of the register in `operand`, if that is a general register of 32 or 64 bits.
fn register_number(instruction: &Instruction, operand: u32) -> Option<usize> {
    if instruction.op_kind(operand) != OpKind::Register {
        return None;
    }
    let register = instruction.op_register(operand) as usize;
    [Register::EAX, Register::RAX]
        .into_iter()
        .map(|first_of_width| register.wrapping_sub(first_of_width as usize))
        .find(|&number| number < GENERAL_REGISTERS)
}

fn writes_stack_pointer(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RSP
}

/// A lower bound on the bytes that `instruction` adds to the frame, or `None` if it ends the prologue.
fn prologue_growth(instruction: &Instruction) -> Option<u32> {
    let writes_rsp = writes_stack_pointer(instruction);
    let mnemonic = instruction.mnemonic();
    match instruction.code() {
        Code::Push_r64 | Code::Push_rm64 => Some(WORD_BYTES),
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if writes_rsp => {
            u32::try_from(instruction.immediate(1)).ok()
        }
        // Compilers write `add rsp, -128`, because +128 does not fit in a signed byte.
        Code::Add_rm64_imm8 if writes_rsp => {
            u32::try_from(instruction.immediate(1).wrapping_neg()).ok()
        }
        // Aligning the stack pointer may leave it where it is.
        Code::And_rm64_imm8 | Code::And_rm64_imm32 => Some(0),
        _ if writes_rsp && mnemonic != Mnemonic::Cmp => None,
        // A backward branch is the loop that touches each page of a large frame.
        _ if instruction.op0_kind() == OpKind::NearBranch64 => {
            (instruction.near_branch64() < instruction.ip()).then_some(0)
        }
        _ if matches!(mnemonic, Mnemonic::Ret | Mnemonic::Jmp | Mnemonic::Pop) => None,
        _ => Some(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: [u8; 5] = [0xe8, 0, 0x10, 0, 0];

    #[test]
    fn the_frame_is_measured_up_to_the_first_call() {
        // push rbx; sub rsp, 0x20; call; call; jmp out
        let code = [
            &[0x53, 0x48, 0x83, 0xec, 0x20][..],
            &CALL,
            &CALL,
            &[0xe9, 0, 0x10, 0, 0],
        ]
        .concat();
        let body = scan(&code, FileAddress(0x100));
        assert_eq!(
            body.first_call,
            Some(FirstCall {
                return_address: FileAddress(0x10a),
                frame_bytes: 48
            })
        );
        assert_eq!(
            body.call_returning_to(FileAddress(0x10f)),
            Some(FileAddress(0x10a))
        );
        assert_eq!(body.jumps_out, [FileAddress(0x10f)]);
    }

    #[test]
    fn a_system_calls_number_is_known_only_if_it_is_a_constant() {
        // mov r8d, 202; mov eax, r8d; syscall; mov rax, rdi; syscall
        let code = [
            &[0x41, 0xb8, 202, 0, 0, 0, 0x44, 0x89, 0xc0][..],
            &SYSTEM_CALL,
            &[0x48, 0x89, 0xf8],
            &SYSTEM_CALL,
        ]
        .concat();
        assert_eq!(
            scan(&code, FileAddress(0)).system_calls,
            [
                SystemCall {
                    return_address: FileAddress(11),
                    number: Some(202)
                },
                SystemCall {
                    return_address: FileAddress(16),
                    number: None
                }
            ]
        );
    }

    #[test]
    fn a_cold_fragment_opens_no_frame() {
        assert_eq!(scan(&CALL, FileAddress(0)).first_call, None);
    }

    #[test]
    fn bytes_that_look_like_a_call_inside_another_instruction_are_not_one() {
        // mov rax, imm64, ending in e8 00 10 00 00
        let code = [&[0x48, 0xb8, 0, 0, 0][..], &CALL].concat();
        assert_eq!(
            scan(&code, FileAddress(0)).call_returning_to(FileAddress(10)),
            None
        );
    }
}
