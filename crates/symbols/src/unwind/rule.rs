//! How to get the caller's registers at one instruction.

use arrayvec::ArrayVec;

use super::arch;
use super::expr::{Base, Expr};
use super::register::{COUNT, FRAME, INSTRUCTION, STACK};

/// By DWARF's numbers.
pub type Registers = [u64; COUNT];

pub trait Memory {
    fn word(&self, address: u64) -> Option<u64>;
}

/// A copy of the top of a stack.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let bytes = self
            .bytes
            .get(usize::try_from(address.checked_sub(self.start)?).ok()?..)?;
        Some(u64::from_ne_bytes(*bytes.first_chunk()?))
    }
}

/// Why there is no caller to go on to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// There is none: the stack is complete.
    Complete,
    /// It lies past the copy of the stack.
    TooDeep,
    /// The rule leads nowhere.
    BadRule,
}

#[derive(Clone, Debug)]
#[repr(C)]
pub struct Rule {
    pub(super) cfa: Expr,
    /// `None` in the outermost frame.
    pub(super) return_address: Option<Expr>,
    /// The bits of a return address that are not its signature.
    pub(super) address_mask: u64,
    /// Whether the caller was interrupted by a signal, so that its address is not a return address.
    pub is_signal_frame: bool,
    /// See [`Self::noting_plainness`]. `false` is always safe.
    pub(super) is_plain: bool,
    pub(super) saved: ArrayVec<(u8, Expr), COUNT>,
}

impl Rule {
    /// For code without unwind information, such as a JIT compiler's.
    pub fn by_frame_pointer() -> Self {
        let saved = |offset| Expr::word_at(Base::CallFrame, offset);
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
            cfa: Expr::new(Base::Register(STACK as u8), arch::CALL.0),
            return_address: Some(arch::CALL.1),
            saved: ArrayVec::new(),
            ..Self::by_frame_pointer()
        }
    }

    /// Nearly every rule adds to one register and loads the rest from there, which takes far fewer branches.
    pub(super) fn noting_plainness(self) -> Self {
        let is_saved = |term: Expr| term == Expr::word_at(Base::CallFrame, term.offset);
        let is_plain = matches!(
            self.cfa,
            Expr {
                base: Base::Register(_),
                load: None,
                ..
            }
        ) && self.return_address.is_some_and(is_saved)
            && self.saved.iter().all(|it| is_saved(it.1));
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
        // These change no term of a plain rule, and let the compiler see that.
        let known = |term: Expr| {
            if PLAIN {
                Expr::word_at(Base::CallFrame, term.offset)
            } else {
                term
            }
        };
        let cfa = Expr {
            load: self.cfa.load.filter(|_| !PLAIN),
            ..self.cfa
        };
        let return_address = known(self.return_address.ok_or(StopReason::Complete)?);
        let cfa = cfa.value(registers, 0, memory).ok_or(StopReason::TooDeep)?;
        if !self.is_signal_frame && cfa.wrapping_sub(registers[STACK]) >= 1 << 30 {
            return Err(StopReason::BadRule);
        }
        let instruction = return_address
            .value(registers, cfa, memory)
            .ok_or(StopReason::TooDeep)?
            & self.address_mask;
        // Few rules find one register from another, and only those need the callee's kept aside.
        let callee;
        let from = if PLAIN {
            &[0; COUNT]
        } else {
            callee = *registers;
            &callee
        };
        registers[INSTRUCTION] = instruction;
        for (number, term) in &self.saved {
            // An epilogue has already restored what now lies below the stack pointer.
            let register = &mut registers[usize::from(*number)];
            *register = known(*term).value(from, cfa, memory).unwrap_or(*register);
        }
        registers[STACK] = cfa;
        if registers[INSTRUCTION] == 0 {
            Err(StopReason::Complete)
        } else {
            Ok(())
        }
    }
}
