//! An unwind rule: how to compute the caller's registers at one instruction.
//!
//! A rule first finds the canonical frame address (CFA), which is the stack pointer before the
//! call. The return address and the saved registers are then mostly at offsets from the CFA.

use arrayvec::ArrayVec;

use super::arch;
use super::expr::{Base, Expr};
use super::machine_state::{Memory, Registers};
use super::register::{COUNT, FRAME, INSTRUCTION, STACK};

/// A CFA this far above the stack pointer, or below it, comes from a wrong rule.
const LARGEST_FRAME: u64 = 1 << 30;

/// Why unwinding stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The frame is the outermost one, so the stack is complete.
    Complete,
    /// The caller's frame lies beyond the memory that can be read.
    TooDeep,
    /// The rule gave an impossible CFA.
    BadRule,
}

/// One row of an unwind table.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Rule {
    pub(super) cfa: Expr,
    /// `None` in the outermost frame.
    pub(super) return_address: Option<Expr>,
    /// Clears the pointer authentication bits of a return address.
    pub(super) address_mask: u64,
    /// Whether the caller was interrupted by a signal, so that its address is not a return address.
    pub is_signal_frame: bool,
    /// Whether the fast path applies: see [`Self::detect_plain`]. `false` is always safe.
    pub(super) is_plain: bool,
    /// Each saved register's DWARF number, and how to recover the caller's value.
    pub(super) saved: ArrayVec<(u8, Expr), COUNT>,
}

impl Rule {
    /// For code without unwind information, such as a JIT compiler's.
    pub fn by_frame_pointer() -> Self {
        let saved = |offset| Expr::word_at(Base::Cfa, offset);
        Self {
            cfa: Expr::new(Base::Register(FRAME as u8), 16),
            return_address: Some(saved(-8)),
            saved: [(FRAME as u8, saved(-16))].into_iter().collect(),
            address_mask: arch::address_mask(),
            is_signal_frame: false,
            is_plain: false,
        }
    }

    /// For code that has not touched the stack since it was called.
    pub fn at_entry() -> Self {
        Self {
            cfa: Expr::new(Base::Register(STACK as u8), arch::CALL_PUSHES_BYTES),
            return_address: Some(arch::RETURN_ADDRESS_AT_ENTRY),
            saved: ArrayVec::new(),
            ..Self::by_frame_pointer()
        }
    }

    /// Sets `is_plain` if the CFA is a register plus an offset, and everything else is loaded from
    /// an offset from the CFA. Nearly every rule is plain, and stepping by one takes far fewer
    /// branches.
    pub(super) fn detect_plain(self) -> Self {
        let is_saved = |expr: Expr| expr == Expr::word_at(Base::Cfa, expr.offset);
        let is_plain = matches!(
            self.cfa,
            Expr {
                base: Base::Register(_),
                load: None,
                ..
            }
        ) && self.return_address.is_some_and(is_saved)
            && self.saved.iter().all(|&(_, expr)| is_saved(expr));
        Self { is_plain, ..self }
    }

    /// Whether the frame pointer leads to this function's caller.
    pub fn has_frame_pointer(&self) -> bool {
        arch::has_frame_record(self)
    }

    pub fn is_outermost(&self) -> bool {
        self.return_address.is_none()
    }

    /// Turns `registers` into the caller's.
    #[inline(always)]
    pub fn step(&self, registers: &mut Registers, memory: &impl Memory) -> Result<(), StopReason> {
        if self.is_plain {
            self.step_as::<true>(registers, memory)
        } else {
            self.step_as::<false>(registers, memory)
        }
    }

    #[inline(always)]
    fn step_as<const PLAIN: bool>(
        &self,
        registers: &mut Registers,
        memory: &impl Memory,
    ) -> Result<(), StopReason> {
        // A plain rule's expressions already have these forms. Restating them removes branches.
        let specialize = |expr: Expr| {
            if PLAIN {
                Expr::word_at(Base::Cfa, expr.offset)
            } else {
                expr
            }
        };
        let cfa = Expr {
            load: if PLAIN { None } else { self.cfa.load },
            ..self.cfa
        };
        let return_address = specialize(self.return_address.ok_or(StopReason::Complete)?);
        let cfa = cfa.value(registers, 0, memory).ok_or(StopReason::TooDeep)?;
        if !self.is_signal_frame && cfa.wrapping_sub(registers[STACK]) >= LARGEST_FRAME {
            return Err(StopReason::BadRule);
        }
        let instruction = return_address
            .value(registers, cfa, memory)
            .ok_or(StopReason::TooDeep)?
            & self.address_mask;
        // A plain rule reads no register from here on, so it needs no copy of the callee's.
        let callee;
        let from = if PLAIN {
            &[0; COUNT]
        } else {
            callee = *registers;
            &callee
        };
        registers[INSTRUCTION] = instruction;
        for (number, expr) in &self.saved {
            // A slot below the stack pointer is unreadable, but an epilogue has restored its register.
            let register = &mut registers[usize::from(*number)];
            *register = specialize(*expr)
                .value(from, cfa, memory)
                .unwrap_or(*register);
        }
        registers[STACK] = cfa;
        if registers[INSTRUCTION] == 0 {
            Err(StopReason::Complete)
        } else {
            Ok(())
        }
    }
}
