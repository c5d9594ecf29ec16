//! Recognises a call or jump to a hook, and turns it off.
//!
//! While other threads run an instruction, the architecture lets it change only among a few, such
//! as `b`, `bl` and `nop`. `ret` is not one, so a tail jump is led to a `ret` nearby.

use core::arch::asm;
use core::ops::Range;

use super::hooks::is_hook;

const B: u32 = 0x1400_0000;
const BL: u32 = 0x9400_0000;
const DISTANCE: u32 = 0x03ff_ffff;
const NOP: u32 = 0xd503_201f;
const RET: u32 = 0xd65f_03c0;
const BTI_C: u32 = 0xd503_245f;
/// Without their numbers: `adrp x16, page` and `ldr x17, [x16, offset]`.
const ADRP_X16: u32 = 0x9000_0010;
const LDR_X17: u32 = 0xf940_0211;
const FURTHEST_RET: isize = 1 << 18;

/// A hook call, as compiled and as muted.
#[derive(Clone, Copy)]
pub struct Instruction {
    live: u32,
    muted: u32,
}

impl Instruction {
    /// The instruction at `address`, if it leads to a hook.
    ///
    /// # Safety
    /// `code` must be mapped, and an instruction that the compiler made must start at `address`.
    pub unsafe fn recognise(address: usize, code: &Range<usize>) -> Option<Self> {
        // SAFETY: checked to lie in `code`.
        let word = |at: usize| {
            (at.is_multiple_of(4) && code.contains(&at))
                .then(|| unsafe { (at as *const u32).read_volatile() })
        };
        let live = word(address).filter(|live| matches!(live & !DISTANCE, B | BL))?;
        let stub = address.wrapping_add_signed(((live << 6) as i32 >> 4) as isize);
        let stub = if word(stub)? == BTI_C { stub + 4 } else { stub };
        let (adrp, load) = (
            word(stub).filter(|it| it & 0x9f00_001f == ADRP_X16)?,
            word(stub + 4).filter(|it| it & 0xffc0_03ff == LDR_X17)?,
        );
        let pages = ((adrp >> 3 & 0x1f_fffc | adrp >> 29 & 3) << 11) as i32 >> 11;
        let slot = (stub & !0xfff).wrapping_add_signed((pages as isize) << 12)
            + 8 * (load >> 10 & 0xfff) as usize;
        // SAFETY: the stub itself reads that slot.
        is_hook(unsafe { (slot as *const usize).read_volatile() }).then_some(())?;
        if live & !DISTANCE == BL {
            return Some(Self { live, muted: NOP });
        }
        let distance = (1..FURTHEST_RET)
            .flat_map(|words| [words, -words])
            .find(|words| word(address.wrapping_add_signed(4 * words)) == Some(RET))?;
        Some(Self {
            live,
            muted: B | distance as u32 & DISTANCE,
        })
    }

    /// # Safety
    /// `address` must be writable, and be where this instruction was recognised.
    pub unsafe fn write(self, address: usize, muted: bool) {
        // SAFETY: the caller's promise. The rest takes the word from the data cache to every core's instruction cache.
        unsafe {
            (address as *mut u32).write_volatile(if muted { self.muted } else { self.live });
            asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address, options(nostack, preserves_flags));
        }
    }
}
