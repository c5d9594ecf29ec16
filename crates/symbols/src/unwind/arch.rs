//! The parts of unwinding that differ between x86-64 and AArch64. Both modules have the same items.

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use crate::unwind::expr::{Base, Expr};
    use crate::unwind::{Registers, Rule};

    /// DWARF's numbers for registers.
    pub mod register {
        pub const FRAME: usize = 6;
        pub const STACK: usize = 7;
        pub const INSTRUCTION: usize = 16;
        pub const COUNT: usize = 17;
    }

    pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;
    /// The bytes that a call instruction pushes on the stack.
    pub const CALL_PUSHES_BYTES: i32 = 8;
    pub const RETURN_ADDRESS_AT_ENTRY: Expr = Expr::word_at(Base::Cfa, -8);

    /// The registers of interrupted code. `context` is the start of a signal's `ucontext_t`.
    pub fn registers_of_signal(context: &[u64; 22]) -> Registers {
        // The word of the context that holds each register, in DWARF's order.
        const WORDS: [usize; register::COUNT] = [
            18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21,
        ];
        WORDS.map(|word| context[word])
    }

    pub fn address_mask() -> u64 {
        u64::MAX
    }

    pub fn has_frame_record(rule: &Rule) -> bool {
        rule.cfa.base == Base::Register(register::FRAME as u8)
    }

    /// No special rule is needed: the C library's signal trampoline has unwind information.
    pub fn signal_return() -> Option<(&'static str, Rule)> {
        None
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use crate::unwind::expr::{Base, Expr};
    use crate::unwind::{Registers, Rule};

    /// DWARF's numbers for registers.
    pub mod register {
        pub const FRAME: usize = 29;
        pub const STACK: usize = 31;
        pub const INSTRUCTION: usize = 32;
        pub const COUNT: usize = 33;
    }

    pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
    /// The bytes that a call instruction pushes on the stack.
    pub const CALL_PUSHES_BYTES: i32 = 0;
    /// The link register.
    pub const RETURN_ADDRESS_AT_ENTRY: Expr = Expr::new(Base::Register(30), 0);
    /// The index of `uc_mcontext.regs[0]` among the words of a `ucontext_t`.
    const FIRST_REGISTER_WORD: usize = 23;

    /// The registers of interrupted code. `context` is the start of a signal's `ucontext_t`.
    pub fn registers_of_signal(context: &[u64; 56]) -> Registers {
        std::array::from_fn(|number| context[FIRST_REGISTER_WORD + number])
    }

    /// Pointer authentication puts its signature in the bits above the address space. The main thread's
    /// stack lies at the top of that space, so it shows how wide the space is. Other threads' stacks lie
    /// below a PIE under `ulimit -s unlimited`, and above the main one's under qemu-user.
    pub fn address_mask() -> u64 {
        let local = 0_u8;
        #[allow(unsafe_code, reason = "it has no safe wrapper")]
        // SAFETY: it only reads the auxiliary vector.
        let in_main_stack = unsafe { libc::getauxval(libc::AT_RANDOM) };
        u64::MAX >> (in_main_stack | &raw const local as u64 | 1 << 38).leading_zeros()
    }

    /// Compilers base the CFA on the stack pointer even in a function that has a frame pointer. So this
    /// looks for a frame record: the frame pointer, saved just below the return address.
    pub fn has_frame_record(rule: &Rule) -> bool {
        let mut saved = rule.saved.iter();
        let Some(&(_, frame_pointer)) =
            saved.find(|&&(number, _)| usize::from(number) == register::FRAME)
        else {
            return false;
        };
        let next_word = Expr {
            offset: frame_pointer.offset.wrapping_add(8),
            ..frame_pointer
        };
        rule.return_address == Some(next_word)
    }

    /// The symbol of the vDSO's signal trampoline, and a rule for it: it has no unwind information.
    pub fn signal_return() -> Option<(&'static str, Rule)> {
        const SIGINFO_BYTES: usize = 128;
        let saved = |number| {
            Expr::word_at(
                Base::Register(register::STACK as u8),
                (SIGINFO_BYTES + 8 * (FIRST_REGISTER_WORD + number)) as i32,
            )
        };
        let rule = Rule {
            cfa: saved(register::STACK),
            return_address: Some(saved(register::INSTRUCTION)),
            saved: (0..register::STACK)
                .map(|number| (number as u8, saved(number)))
                .collect(),
            is_signal_frame: true,
            is_plain: false,
            address_mask: address_mask(),
        };
        Some(("__kernel_rt_sigreturn", rule))
    }
}
