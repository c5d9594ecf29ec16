//! x86-64.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use taillight_symbols::FileAddress;

use super::Body;

/// The kernel's name for the counter that [`cycles`] reads.
pub const COUNTER_CLOCK_SOURCE: &str = "tsc";

/// The bytes that a return takes off the stack.
pub const RETURN_POPS: u64 = 8;

pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

pub fn cycles() -> u64 {
    // SAFETY: neither has preconditions. The fence keeps the reading in program order.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
}

/// Decodes the function whose `code` starts at `start`.
pub fn scan(code: &[u8], start: FileAddress) -> Body {
    let extent = start.0..start.0.saturating_add(code.len() as u64);
    let mut body = Body::default();
    // The frame's size so far, while still in the prologue.
    let mut frame = Some(0_u32);
    let mut constants = Constants::default();
    for instruction in Decoder::with_ip(64, code, start.0, DecoderOptions::NONE) {
        let (here, next) = (
            FileAddress(instruction.ip()),
            FileAddress(instruction.next_ip()),
        );
        let through_got = instruction.is_ip_rel_memory_operand();
        match instruction.code() {
            Code::INVALID => break,
            Code::Call_rel32_64 => body.calls.push((next, here)),
            Code::Call_rm64 if through_got => body.calls.push((next, here)),
            Code::Jmp_rel32_64 if !extent.contains(&instruction.near_branch64()) => {
                body.jumps_out.push(here)
            }
            Code::Jmp_rm64 if through_got => body.jumps_out.push(here),
            Code::Retnq => body.returns.push(here),
            Code::Syscall => body.system_calls.push((next, constants.0[0])),
            Code::Sub_rm64_r64 | Code::Sub_r64_rm64 | Code::Mov_rm64_r64 | Code::Mov_r64_rm64 => {
                body.moves_stack |= writes_stack_pointer(&instruction);
            }
            _ => {}
        }
        if instruction.mnemonic() == Mnemonic::Call {
            // A real function must adjust the stack before a call. A cold fragment of one need not.
            let bytes = frame.take().filter(|&bytes| bytes > 0);
            body.first_call = body
                .first_call
                .or(bytes.map(|bytes| (next, bytes.saturating_add(8))));
        }
        constants.follow(&instruction);
        frame = frame.and_then(|bytes| bytes.checked_add(prologue_growth(&instruction)?));
    }
    body
}

/// The general registers that hold a known number, going through a function from top to bottom.
#[derive(Default)]
struct Constants([Option<u32>; 16]);

impl Constants {
    fn follow(&mut self, instruction: &Instruction) {
        let number = |operand| {
            let register = instruction.op_register(operand) as usize;
            let widths =
                [Register::EAX, Register::RAX].map(|first| register.wrapping_sub(first as usize));
            widths
                .into_iter()
                .find(|&number| number < 16 && instruction.op_kind(operand) == OpKind::Register)
        };
        match (instruction.mnemonic(), number(0)) {
            (Mnemonic::Call | Mnemonic::Syscall | Mnemonic::Jmp | Mnemonic::Ret, _) => {
                self.0[0] = None
            }
            (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push, _) | (_, None) => {}
            (Mnemonic::Xor, Some(to)) if number(1) == Some(to) => self.0[to] = Some(0),
            (Mnemonic::Mov, Some(to)) => {
                let immediate = instruction.try_immediate(1).ok().map(|value| value as u32);
                self.0[to] = number(1).map_or(immediate, |from| self.0[from]);
            }
            (_, Some(to)) => self.0[to] = None,
        }
    }
}

fn writes_stack_pointer(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RSP
}

/// At least how many bytes the instruction takes from the stack, or `None` if it ends the prologue.
fn prologue_growth(instruction: &Instruction) -> Option<u32> {
    let on_stack = writes_stack_pointer(instruction);
    match instruction.code() {
        Code::Push_r64 | Code::Push_rm64 => Some(8),
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if on_stack => {
            u32::try_from(instruction.immediate(1)).ok()
        }
        // 128 fits in a byte only when negated.
        Code::Add_rm64_imm8 if on_stack => {
            u32::try_from(instruction.immediate(1).wrapping_neg()).ok()
        }
        Code::And_rm64_imm8 | Code::And_rm64_imm32 => Some(0),
        _ if on_stack && instruction.mnemonic() != Mnemonic::Cmp => None,
        // A loop that probes a large frame jumps back.
        _ if instruction.op0_kind() == OpKind::NearBranch64 => {
            (instruction.near_branch64() < instruction.ip()).then_some(0)
        }
        _ if matches!(
            instruction.mnemonic(),
            Mnemonic::Ret | Mnemonic::Jmp | Mnemonic::Pop
        ) =>
        {
            None
        }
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
        assert_eq!(body.first_call, Some((FileAddress(0x10a), 48)));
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
            [(FileAddress(11), Some(202)), (FileAddress(16), None)]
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
