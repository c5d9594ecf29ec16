//! The cycle counter and the scan of a function's machine code, for AArch64.

use taillight_symbols::FileAddress;

use super::body::{Body, Call, FirstCall, SystemCall};

/// The kernel's name for the counter that [`cycles`] reads.
pub const COUNTER_CLOCK_SOURCE: &str = "arch_sys_counter";
/// The bytes that a return takes off the stack.
pub const RETURN_POPS: u64 = 0;
/// The encoding of `svc 0`.
pub const SYSTEM_CALL: [u8; 4] = SVC.to_le_bytes();

const INSTRUCTION_BYTES: u64 = 4;
const SVC: u32 = 0xd400_0001;
/// `ret`, `retaa` and `retab`.
const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
/// The register that holds a system call's number.
const X8: usize = 8;
/// The stack pointer's number in a register field.
const SP: usize = 31;

/// Reads the virtual counter.
pub fn cycles() -> u64 {
    let ticks;
    // SAFETY: Linux lets every thread read this register. The barrier keeps the reading in program order.
    unsafe {
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags))
    };
    ticks
}

/// The kinds of instruction that the scan tells apart.
enum Instruction {
    /// `bl`
    DirectCall,
    /// `blr`
    IndirectCall,
    /// `b`, by this many bytes.
    Jump {
        offset: i64,
    },
    /// `b.cond`, `cbz` or `cbnz`
    ConditionalBranch {
        is_backward: bool,
    },
    Return,
    SystemCall,
    /// Lowers the stack pointer by a constant. A negative number raises it.
    GrowStack {
        bytes: i32,
    },
    /// `sub sp, sp, register`
    GrowStackByRegister {
        register: usize,
    },
    /// `mov sp, register`
    SetStackPointer,
    /// `movz register, value`
    LoadConstant {
        register: usize,
        value: u32,
    },
    /// A hint or a store.
    WritesNoRegister,
    /// Any other instruction is taken to overwrite the register in its `Rd` field.
    Other {
        register: usize,
    },
}

/// The `width` bits of `word` from bit `low` up.
fn bits(word: u32, low: u32, width: u32) -> u32 {
    (word >> low) & ((1 << width) - 1)
}

/// As [`bits`], sign-extended.
fn signed_bits(word: u32, low: u32, width: u32) -> i32 {
    (word << (32 - low - width)) as i32 >> (32 - width)
}

/// The opcodes and fields are those of the A64 base instruction set.
fn decode(word: u32) -> Instruction {
    let rd = bits(word, 0, 5) as usize;
    let rn = bits(word, 5, 5) as usize;
    let rm = bits(word, 16, 5) as usize;
    if word >> 26 == 0x25 {
        Instruction::DirectCall
    } else if word & 0xffff_fc1f == 0xd63f_0000 {
        Instruction::IndirectCall
    } else if word >> 26 == 0x05 {
        let offset = i64::from(signed_bits(word, 0, 26)) * INSTRUCTION_BYTES as i64;
        Instruction::Jump { offset }
    } else if RETURNS.contains(&word) {
        Instruction::Return
    } else if word == SVC {
        Instruction::SystemCall
    } else if rn == SP && matches!(word >> 22, 0x2a6 | 0x1b6) {
        // stp a, b, [sp, offset]!, of general or 64-bit vector registers. The offset counts 8 bytes.
        let bytes = -8 * signed_bits(word, 15, 7);
        Instruction::GrowStack { bytes }
    } else if rn == SP && word & 0xfbe0_0c00 == 0xf800_0c00 {
        // str a, [sp, offset]!
        let bytes = -signed_bits(word, 12, 9);
        Instruction::GrowStack { bytes }
    } else if rn == SP && rd == SP && word >> 23 == 0x1a2 {
        // sub sp, sp, constant. Bit 22 shifts the constant left by 12.
        let bytes = (bits(word, 10, 12) << (12 * bits(word, 22, 1))) as i32;
        Instruction::GrowStack { bytes }
    } else if rn == SP && rd == SP && word >> 21 == 0x659 {
        Instruction::GrowStackByRegister { register: rm }
    } else if rd == SP && rn != SP && word >> 10 == 0x24_4000 {
        Instruction::SetStackPointer
    } else if word & 0x7fe0_0000 == 0x5280_0000 {
        Instruction::LoadConstant {
            register: rd,
            value: bits(word, 5, 16),
        }
    } else if word >> 24 == 0x54 || bits(word, 25, 6) == 0x1a {
        let is_backward = signed_bits(word, 5, 19) < 0;
        Instruction::ConditionalBranch { is_backward }
    } else if word >> 24 == 0xd5 || word & 0x0a40_0000 == 0x0800_0000 {
        Instruction::WritesNoRegister
    } else {
        Instruction::Other { register: rd }
    }
}

/// Decodes the function whose `code` starts at `start`, from top to bottom, without following jumps.
pub fn scan(code: &[u8], start: FileAddress) -> Body {
    let extent = start.0..start.0.saturating_add(code.len() as u64);
    let mut body = Body::default();
    // The frame's size so far, or `None` after the prologue.
    let mut frame_bytes = Some(0_u32);
    // The known constant in each register.
    let mut constants = [None::<u32>; 32];
    let (words, _) = code.as_chunks();
    for (address, word) in extent
        .clone()
        .step_by(INSTRUCTION_BYTES as usize)
        .zip(words)
    {
        let return_address = FileAddress(address.wrapping_add(INSTRUCTION_BYTES));
        let address = FileAddress(address);
        let instruction = decode(u32::from_le_bytes(*word));
        // The bytes that the instruction adds to the frame, or `None` if it ends the prologue.
        let growth = match instruction {
            Instruction::DirectCall | Instruction::IndirectCall => {
                if matches!(instruction, Instruction::DirectCall) {
                    body.calls.push(Call {
                        address,
                        return_address,
                    });
                }
                // Code that calls with an empty frame is the cold part of a function.
                if let Some(bytes @ 1..) = frame_bytes {
                    body.first_call = Some(FirstCall {
                        return_address,
                        frame_bytes: bytes,
                    });
                }
                constants[X8] = None;
                None
            }
            Instruction::Jump { offset } => {
                if !extent.contains(&address.0.wrapping_add_signed(offset)) {
                    body.jumps_out.push(address);
                }
                constants[X8] = None;
                None
            }
            Instruction::Return => {
                body.returns.push(address);
                constants[X8] = None;
                None
            }
            Instruction::SystemCall => {
                body.system_calls.push(SystemCall {
                    return_address,
                    number: constants[X8],
                });
                Some(0)
            }
            // A backward branch is the loop that touches each page of a large frame.
            Instruction::ConditionalBranch { is_backward } => is_backward.then_some(0),
            Instruction::GrowStack { bytes } => u32::try_from(bytes).ok(),
            Instruction::GrowStackByRegister { register } => {
                body.moves_stack |= constants[register].is_none();
                constants[register]
            }
            Instruction::SetStackPointer => {
                body.moves_stack = true;
                None
            }
            Instruction::LoadConstant { register, value } => {
                constants[register] = Some(value);
                Some(0)
            }
            Instruction::WritesNoRegister => Some(0),
            Instruction::Other { register } => {
                constants[register] = None;
                Some(0)
            }
        };
        frame_bytes = frame_bytes.and_then(|bytes| bytes.checked_add(growth?));
    }
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scanned(words: &[u32]) -> Body {
        scan(
            &words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
            FileAddress(0x100),
        )
    }

    #[test]
    fn the_frame_is_measured_up_to_the_first_call() {
        // paciasp; mov x12, 5000; sub sp, sp, x12; stp x29, x30, [sp, -32]!; sub sp, sp, 16; bl; bl; b out
        let body = scanned(&[
            0xd503_233f,
            0xd282_710c,
            0xcb2c_63ff,
            0xa9be_7bfd,
            0xd100_43ff,
            0x9400_0100,
            0x9400_0100,
            0x1400_0100,
        ]);
        assert_eq!(
            (body.first_call, body.moves_stack),
            (
                Some(FirstCall {
                    return_address: FileAddress(0x118),
                    frame_bytes: 5048
                }),
                false
            )
        );
        assert_eq!(
            (body.call_returning_to(FileAddress(0x11c)), body.jumps_out),
            (Some(FileAddress(0x118)), vec![FileAddress(0x11c)])
        );
    }

    #[test]
    fn a_system_calls_number_is_known_only_if_it_is_a_constant() {
        // mov x8, 98; svc; mov w8, w0; svc
        assert_eq!(
            scanned(&[0xd280_0c48, SVC, 0x2a00_03e8, SVC]).system_calls,
            [
                SystemCall {
                    return_address: FileAddress(0x108),
                    number: Some(98)
                },
                SystemCall {
                    return_address: FileAddress(0x110),
                    number: None
                }
            ]
        );
    }
}
