//! What unwinding knows of the processor.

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
    /// The bytes that a call puts on the stack, and where it leaves the return address.
    pub const CALL: (i32, Expr) = (8, Expr::word_at(Base::CallFrame, -8));

    /// `context` is the start of a `ucontext_t`.
    pub fn registers_of_signal(context: &[u64; 22]) -> Registers {
        [
            18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21,
        ]
        .map(|word| context[word])
    }

    pub fn address_mask() -> u64 {
        u64::MAX
    }

    pub fn has_frame_record(rule: &Rule) -> bool {
        rule.cfa.base == Base::Register(register::FRAME as u8)
    }

    /// Here the C library has the code, and describes it.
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
    /// The bytes that a call puts on the stack, and where it leaves the return address.
    pub const CALL: (i32, Expr) = (0, Expr::new(Base::Register(30), 0));
    const FIRST_REGISTER_WORD: usize = 23;

    /// `context` is the start of a `ucontext_t`.
    pub fn registers_of_signal(context: &[u64; 56]) -> Registers {
        std::array::from_fn(|number| context[FIRST_REGISTER_WORD + number])
    }

    /// Pointer authentication signs in the bits above the address space, near whose top this stack is.
    pub fn address_mask() -> u64 {
        let local = 0_u8;
        u64::MAX >> (&raw const local as u64 | 1 << 38).leading_zeros()
    }

    /// Compilers go on describing the frame by the stack pointer, so look for the pair that they save.
    pub fn has_frame_record(rule: &Rule) -> bool {
        let saved = rule
            .saved
            .iter()
            .find(|it| usize::from(it.0) == register::FRAME);
        saved.is_some_and(|it| {
            rule.return_address
                == Some(Expr {
                    offset: it.1.offset.wrapping_add(8),
                    ..it.1
                })
        })
    }

    /// The code in the vDSO that a signal handler returns to has no unwind information.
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
