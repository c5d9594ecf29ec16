//! Tells whether a seccomp filter could punish a system call.
//!
//! A filter is a classic BPF program, as in seccomp(2). It is run here with the call's number and
//! architecture. The arguments are not known, so once it looks at one, every branch counts as taken.

/// The kernel's `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    code: u16,
    skip_if_true: u8,
    skip_if_false: u8,
    constant: u32,
}

/// The kernel refuses a longer program.
const MAX_INSTRUCTIONS: usize = 4096;

const LOAD_WORD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_GREATER: u16 = 0x25;
const JUMP_IF_AT_LEAST: u16 = 0x35;
const JUMP_IF_SET: u16 = 0x45;
const RETURN: u16 = 0x06;
const CLASS_MASK: u16 = 0x07;

/// Offsets in `struct seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;

const RET_ALLOW: u32 = 0x7fff;
const RET_LOG: u32 = 0x7ffc;
const RET_ERRNO: u32 = 0x0005;

/// Whether the call could end in anything but its own result or an error number.
pub fn may_punish(program: &[Instruction], architecture: u32, number: u32) -> bool {
    let mut accumulator = 0;
    let mut position = 0;
    while let Some(&Instruction { code, constant, .. }) = program.get(position) {
        let branch = |condition: bool| match condition {
            true => usize::from(program[position].skip_if_true),
            false => usize::from(program[position].skip_if_false),
        };
        let mut skipped = 0;
        match code {
            LOAD_WORD if constant == NUMBER_OFFSET => accumulator = number,
            LOAD_WORD if constant == ARCHITECTURE_OFFSET => accumulator = architecture,
            AND => accumulator &= constant,
            JUMP => skipped = constant as usize,
            JUMP_IF_EQUAL => skipped = branch(accumulator == constant),
            JUMP_IF_GREATER => skipped = branch(accumulator > constant),
            JUMP_IF_AT_LEAST => skipped = branch(accumulator >= constant),
            JUMP_IF_SET => skipped = branch(accumulator & constant != 0),
            RETURN => return is_punishment(constant),
            _ => return any_path_punishes(&program[position..]),
        }
        position += 1 + skipped;
    }
    true
}

/// Jumps only go forwards, so one pass finds every instruction that can be reached.
fn any_path_punishes(program: &[Instruction]) -> bool {
    let mut reached = [0_u8; MAX_INSTRUCTIONS / 8];
    reached[0] = 1;
    for (position, instruction) in program.iter().enumerate().take(MAX_INSTRUCTIONS) {
        if reached[position / 8] & 1 << (position % 8) == 0 {
            continue;
        }
        let skips = match instruction.code {
            RETURN if !is_punishment(instruction.constant) => continue,
            code if code & CLASS_MASK == RETURN => return true,
            JUMP => [instruction.constant as usize; 2],
            code if code & CLASS_MASK == JUMP => {
                [instruction.skip_if_true, instruction.skip_if_false].map(usize::from)
            }
            _ => [0; 2],
        };
        for next in skips.map(|skipped| position + 1 + skipped) {
            if let Some(byte) = reached.get_mut(next / 8) {
                *byte |= 1 << (next % 8);
            }
        }
    }
    false
}

fn is_punishment(result: u32) -> bool {
    match result >> 16 {
        RET_ALLOW | RET_LOG => false,
        // Error 0 makes a call that did nothing look like a success.
        RET_ERRNO => result & 0xffff == 0,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARCHITECTURE: u32 = 0xc000_003e;
    const FIRST_ARGUMENT_OFFSET: u32 = 16;
    const ALLOW: Instruction = statement(RETURN, RET_ALLOW << 16);
    const KILL: Instruction = statement(RETURN, 0x8000_0000);

    const fn statement(code: u16, constant: u32) -> Instruction {
        Instruction {
            code,
            skip_if_true: 0,
            skip_if_false: 0,
            constant,
        }
    }

    fn skip_unless(constant: u32, skip_if_false: u8) -> Instruction {
        Instruction {
            skip_if_false,
            ..statement(JUMP_IF_EQUAL, constant)
        }
    }

    #[test]
    fn an_allow_list_punishes_other_calls_and_other_architectures() {
        let program = [
            statement(LOAD_WORD, ARCHITECTURE_OFFSET),
            skip_unless(ARCHITECTURE, 3),
            statement(LOAD_WORD, NUMBER_OFFSET),
            skip_unless(9, 1),
            ALLOW,
            KILL,
        ];
        assert!(!may_punish(&program, ARCHITECTURE, 9));
        assert!(may_punish(&program, ARCHITECTURE, 10));
        assert!(may_punish(&program, 0, 9));
    }

    #[test]
    fn a_rule_on_arguments_counts_by_its_worst_outcome() {
        let program = |outcome| {
            [
                statement(LOAD_WORD, NUMBER_OFFSET),
                skip_unless(9, 3),
                statement(LOAD_WORD, FIRST_ARGUMENT_OFFSET),
                skip_unless(1, 1),
                outcome,
                ALLOW,
                KILL,
            ]
        };
        let error = |number| statement(RETURN, RET_ERRNO << 16 | number);
        assert!(may_punish(&program(KILL), ARCHITECTURE, 9));
        assert!(!may_punish(&program(KILL), ARCHITECTURE, 10));
        assert!(!may_punish(&program(error(1)), ARCHITECTURE, 9));
        assert!(may_punish(&program(error(0)), ARCHITECTURE, 9));
    }

    #[test]
    fn a_program_that_never_returns_is_not_trusted() {
        assert!(may_punish(&[], ARCHITECTURE, 9));
        assert!(may_punish(&[statement(JUMP, 7)], ARCHITECTURE, 9));
    }
}
