//! Classifies x86-64 instructions.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use crate::instruction::{Flow, Instruction, NumberWrite, Origin, Reference, Role};

pub fn decode(code: &[u8], address: u64, mut each: impl FnMut(Instruction)) {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let mut decoded = iced_x86::Instruction::default();
    let mut origins = Origins::UNKNOWN;
    while decoder.can_decode() {
        decoder.decode_out(&mut decoded);
        let flow = flow(&decoded, &origins);
        if flow.continues() && !flow.is_call() {
            origins.note_write(&decoded);
        } else {
            origins = Origins::UNKNOWN;
        }
        each(Instruction {
            address: decoded.ip(),
            len: decoded.len() as u8,
            flow,
            role: role(&decoded),
            reference: reference(&decoded),
            reaches_far: decoded.is_call_near() || decoded.is_jmp_near() || decoded.is_jcc_near(),
        });
    }
}

fn flow(decoded: &iced_x86::Instruction, origins: &Origins) -> Flow {
    let is_direct = decoded.op0_kind() == OpKind::NearBranch64;
    let target = decoded.near_branch_target();
    match decoded.flow_control() {
        _ if decoded.is_invalid() => Flow::Invalid,
        _ if matches!(decoded.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => Flow::Trap,
        FlowControl::Exception => Flow::Trap,
        FlowControl::Return => Flow::Return,
        FlowControl::UnconditionalBranch => Flow::Jump { target },
        FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend if is_direct => {
            Flow::ConditionalJump { target }
        }
        FlowControl::IndirectBranch => Flow::IndirectJump(origins.of_operand(decoded, 0)),
        FlowControl::Call if is_direct => Flow::Call { target },
        FlowControl::IndirectCall => Flow::IndirectCall,
        _ => Flow::Next,
    }
}

fn role(decoded: &iced_x86::Instruction) -> Role {
    match decoded.mnemonic() {
        Mnemonic::Nop | Mnemonic::Int3 => return Role::Padding,
        Mnemonic::Endbr64 => return Role::LandingMarker,
        Mnemonic::Hlt => return Role::Pinned,
        _ => {}
    }
    let is_movable = match decoded.flow_control() {
        FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => {
            decoded.memory_base() != Register::EIP
        }
        FlowControl::UnconditionalBranch => true,
        // `loop` and `jrcxz` have only a short form.
        FlowControl::ConditionalBranch => decoded.is_jcc_short_or_near(),
        _ => false,
    };
    if is_movable {
        Role::Movable
    } else {
        Role::Pinned
    }
}

fn reference(decoded: &iced_x86::Instruction) -> Option<Reference> {
    if decoded.memory_base() == Register::RIP {
        let address = decoded.memory_displacement64();
        return match decoded.mnemonic() {
            Mnemonic::Lea => Some(Reference::Taken(address)),
            Mnemonic::Nop => None,
            _ => Some(Reference::Accessed(address)),
        };
    }
    match decoded.code() {
        Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32 => {
            Some(Reference::Constant(decoded.immediate(1)))
        }
        Code::Pushq_imm32 => Some(Reference::Constant(decoded.immediate(0))),
        _ => None,
    }
}

/// How each general register got its value, since the last call or jump.
struct Origins([Origin; 16]);

impl Origins {
    const UNKNOWN: Self = Self([Origin::Unknown; 16]);

    fn note_write(&mut self, decoded: &iced_x86::Instruction) {
        let register = decoded.op0_register();
        if !register.is_gpr64() && !register.is_gpr32() {
            return;
        }
        self.0[register.number()] = match decoded.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Bt | Mnemonic::Push => return,
            Mnemonic::Add => Origin::Sum,
            Mnemonic::Lea if decoded.memory_index() != Register::None => Origin::Sum,
            Mnemonic::Mov => self.of_operand(decoded, 1),
            _ => Origin::Unknown,
        };
    }

    fn of_operand(&self, decoded: &iced_x86::Instruction, operand: u32) -> Origin {
        match decoded.op_kind(operand) {
            OpKind::Register if decoded.op_register(operand).is_gpr64() => {
                self.0[decoded.op_register(operand).number()]
            }
            OpKind::Memory if decoded.memory_base() == Register::RIP => Origin::Variable,
            OpKind::Memory if decoded.memory_index() != Register::None => {
                let is_absolute = decoded.memory_base() == Register::None;
                Origin::Element {
                    table: is_absolute.then(|| decoded.memory_displacement64()),
                }
            }
            _ => Origin::Unknown,
        }
    }
}

/// Whether `decoded` may write any part of one of the 64-bit `registers`.
fn writes_any(
    factory: &mut InstructionInfoFactory,
    decoded: &iced_x86::Instruction,
    registers: &[Register],
) -> bool {
    let mut uses = factory.info(decoded).used_registers().iter();
    uses.any(|used| {
        !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            && registers.contains(&used.register().full_register())
    })
}

/// Whether `code` may change a register that holds an integer argument.
pub fn writes_arguments(code: &[u8]) -> bool {
    use Register::{R8, R9, RCX, RDI, RDX, RSI};
    let mut factory = InstructionInfoFactory::new();
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    instructions.any(|decoded| writes_any(&mut factory, &decoded, &[RDI, RSI, RDX, RCX, R8, R9]))
}

/// What the one instruction in `code` does to `rax`.
pub fn number_write(code: &[u8]) -> NumberWrite {
    let decoded = Decoder::new(64, code, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let writes = writes_any(&mut factory, &decoded, &[Register::RAX]);
    match decoded.code() {
        Code::Syscall => NumberWrite::Unknown,
        _ if !writes => NumberWrite::None,
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 => NumberWrite::Constant(decoded.immediate32()),
        Code::Xor_rm32_r32 | Code::Xor_r32_rm32 if decoded.op1_register() == Register::EAX => {
            NumberWrite::Constant(0)
        }
        _ => NumberWrite::Unknown,
    }
}
