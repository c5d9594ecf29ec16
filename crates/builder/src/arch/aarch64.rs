//! AArch64.

use taillight_symbols::FileAddress;

use super::Body;

/// The kernel's name for the counter that [`cycles`] reads.
pub const COUNTER_CLOCK_SOURCE: &str = "arch_sys_counter";
/// The bytes that a return takes off the stack.
pub const RETURN_POPS: u64 = 0;
pub const SYSTEM_CALL: [u8; 4] = SVC.to_le_bytes();

const SVC: u32 = 0xd400_0001;
/// `ret`, `retaa` and `retab`.
const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
const SP: u32 = 31;

pub fn cycles() -> u64 {
    let ticks;
    // SAFETY: Linux lets every thread read it. The barrier keeps the reading in program order.
    unsafe {
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags))
    };
    ticks
}

/// The `width` bits from `low` up, as a signed number.
fn signed(word: u32, low: u32, width: u32) -> i32 {
    (word << (32 - low - width)) as i32 >> (32 - width)
}

/// Decodes the function whose `code` starts at `start`.
pub fn scan(code: &[u8], start: FileAddress) -> Body {
    let extent = start.0..start.0.saturating_add(code.len() as u64);
    // The frame's size so far, while still in the prologue, and the registers that hold a known number.
    let (mut body, mut frame, mut constants) = (Body::default(), Some(0_u32), [None::<u32>; 32]);
    for (address, word) in extent.clone().step_by(4).zip(
        code.as_chunks()
            .0
            .iter()
            .map(|bytes| u32::from_le_bytes(*bytes)),
    ) {
        let (here, next, to, from) = (
            FileAddress(address),
            FileAddress(address.wrapping_add(4)),
            word & 31,
            word >> 5 & 31,
        );
        let mut growth = Some(0);
        match word {
            // bl, and blr
            _ if word >> 26 == 0x25 || word & 0xffff_fc1f == 0xd63f_0000 => {
                body.calls
                    .extend((word >> 26 == 0x25).then_some((next, here)));
                body.first_call = body
                    .first_call
                    .or(frame.filter(|&bytes| bytes > 0).map(|bytes| (next, bytes)));
                (growth, constants[8]) = (None, None);
            }
            // b
            _ if word >> 26 == 0x05 => {
                body.jumps_out.extend(
                    (!extent.contains(
                        &address.wrapping_add_signed(4 * i64::from(signed(word, 0, 26))),
                    ))
                    .then_some(here),
                );
                (growth, constants[8]) = (None, None);
            }
            _ if RETURNS.contains(&word) => {
                body.returns.push(here);
                (growth, constants[8]) = (None, None);
            }
            SVC => body.system_calls.push((next, constants[8])),
            // stp and str that move the stack pointer down first, of general and of 64-bit vector registers
            _ if from == SP && matches!(word >> 22, 0x2a6 | 0x1b6) => {
                growth = u32::try_from(-8 * signed(word, 15, 7)).ok()
            }
            _ if from == SP && word & 0xfbe0_0c00 == 0xf800_0c00 => {
                growth = u32::try_from(-signed(word, 12, 9)).ok()
            }
            // sub sp, sp, number
            _ if (from, to) == (SP, SP) && word >> 23 == 0x1a2 => {
                growth = Some((word >> 10 & 0xfff) << (12 * (word >> 22 & 1)))
            }
            // sub sp, sp, register
            _ if (from, to) == (SP, SP) && word >> 21 == 0x659 => {
                growth = constants[(word >> 16 & 31) as usize];
                body.moves_stack |= growth.is_none();
            }
            // mov sp, register
            _ if to == SP && from != SP && word >> 10 == 0x24_4000 => {
                (growth, body.moves_stack) = (None, true)
            }
            // movz
            _ if word & 0x7fe0_0000 == 0x5280_0000 => {
                constants[to as usize] = Some(word >> 5 & 0xffff)
            }
            // A conditional branch ends the prologue, unless it is the loop that probes a large frame.
            _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0x1a => {
                growth = (signed(word, 5, 19) < 0).then_some(0)
            }
            // Hints and stores write no register.
            _ if word >> 24 == 0xd5 || word & 0x0a40_0000 == 0x0800_0000 => {}
            _ => constants[to as usize] = None,
        }
        frame = frame.and_then(|bytes| bytes.checked_add(growth?));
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
            (Some((FileAddress(0x118), 5048)), false)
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
            [(FileAddress(0x108), Some(98)), (FileAddress(0x110), None)]
        );
    }
}
