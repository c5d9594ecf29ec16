//! Recognises a call or jump to a hook, and turns it off by changing its first byte.
//!
//! One byte changes atomically, and the instruction keeps its length or becomes `ret`, so
//! other threads can run the code meanwhile.

use core::ops::Range;

use super::hooks::is_hook;

const TEST_EAX: u8 = 0xa9;
const TEST_MEMORY: u8 = 0x85;
const RET: u8 = 0xc3;

/// The first byte of a hook call, as compiled and as muted.
#[derive(Clone, Copy)]
pub struct Instruction {
    live: u8,
    muted: u8,
}

impl Instruction {
    /// The instruction at `address`, if it leads to a hook.
    ///
    /// # Safety
    /// `code` must be mapped, and an instruction that the compiler made must start at `address`.
    pub unsafe fn recognise(address: usize, code: &Range<usize>) -> Option<Self> {
        // SAFETY: the caller's promise. Such an instruction's target or GOT slot is mapped.
        unsafe {
            let (live, muted, target) = match bytes(address, code)? {
                [0xe8, _] => (
                    0xe8,
                    TEST_EAX,
                    through_plt(relative(address + 1, code)?, code)?,
                ),
                [0xe9, _] => (0xe9, RET, through_plt(relative(address + 1, code)?, code)?),
                [0xff, 0x15] => (0xff, TEST_MEMORY, got_slot(address + 2, code)?),
                [0xff, 0x25] => (0xff, RET, got_slot(address + 2, code)?),
                _ => return None,
            };
            is_hook(target).then_some(Self { live, muted })
        }
    }

    /// # Safety
    /// `address` must be writable, and be where this instruction was recognised.
    pub unsafe fn write(self, address: usize, muted: bool) {
        // SAFETY: the caller's promise.
        unsafe { (address as *mut u8).write_volatile(if muted { self.muted } else { self.live }) }
    }
}

/// # Safety
/// `code` must be mapped.
unsafe fn bytes<const N: usize>(address: usize, code: &Range<usize>) -> Option<[u8; N]> {
    // SAFETY: checked to lie in `code`.
    (code.contains(&address) && N <= code.end - address)
        .then(|| unsafe { (address as *const [u8; N]).read() })
}

/// Where the displacement at `address`, which ends its instruction, points.
///
/// # Safety
/// `code` must be mapped.
unsafe fn relative(address: usize, code: &Range<usize>) -> Option<usize> {
    // SAFETY: the caller's promise.
    let displacement = i32::from_le_bytes(unsafe { bytes(address, code) }?);
    Some((address + 4).wrapping_add_signed(displacement as isize))
}

/// # Safety
/// `address` must hold the displacement of a real indirect call or jump in `code`.
unsafe fn got_slot(address: usize, code: &Range<usize>) -> Option<usize> {
    // SAFETY: the instruction itself reads that slot.
    unsafe { Some((relative(address, code)? as *const usize).read_unaligned()) }
}

/// Where the PLT stub at `stub` leads, in the forms that GNU ld, lld and mold write.
///
/// # Safety
/// `code` must be mapped, and an instruction must start at `stub`.
unsafe fn through_plt(mut stub: usize, code: &Range<usize>) -> Option<usize> {
    loop {
        // SAFETY: the caller's promise. Each step skips one whole instruction or prefix.
        stub += match unsafe { bytes(stub, code) }? {
            [0xf3, 0x0f, 0x1e, 0xfa] => 4, // endbr64
            [0x41, 0xbb, ..] => 6,         // mov r11d, index
            [0xf2, 0xff, 0x25, _] => 1,    // bnd
            // SAFETY: this is an indirect jump.
            [0xff, 0x25, ..] => return unsafe { got_slot(stub + 2, code) },
            _ => return None,
        };
    }
}
