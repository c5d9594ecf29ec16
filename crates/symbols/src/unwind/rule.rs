//! How to get the caller's registers at one instruction.

use arrayvec::ArrayVec;

use super::arch;
use super::register::{COUNT, FRAME, INSTRUCTION, STACK};
use super::term::{Base, Term};

/// By DWARF's numbers.
pub type Registers = [u64; COUNT];

pub trait Memory {
    fn word(&self, address: u64) -> Option<u64>;
}

/// A copy of the top of a stack.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for Snapshot<'_> {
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
pub enum Lost {
    /// There is none: the stack is complete.
    Outermost,
    /// It lies past the copy of the stack.
    TooDeep,
    /// The rule leads nowhere.
    Astray,
}

#[derive(Clone, Debug)]
#[repr(C)]
pub struct Rule {
    pub(super) call_frame: Term,
    /// `None` in the outermost frame.
    pub(super) return_address: Option<Term>,
    /// The bits of a return address that are not its signature.
    pub(super) address_mask: u64,
    /// Whether the caller was interrupted by a signal, so that its address is not a return address.
    pub is_signal_frame: bool,
    /// See [`Self::noting_plainness`]. `false` is always safe.
    pub(super) is_plain: bool,
    pub(super) saved: ArrayVec<(u8, Term), COUNT>,
}

impl Rule {
    /// For code without unwind information, such as a JIT compiler's.
    pub fn by_frame_pointer() -> Self {
        let saved = |offset| Term::word_at(Base::CallFrame, offset);
        Self {
            call_frame: Term::new(Base::Register(FRAME as u8), 16),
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
            call_frame: Term::new(Base::Register(STACK as u8), arch::CALL.0),
            return_address: Some(arch::CALL.1),
            saved: ArrayVec::new(),
            ..Self::by_frame_pointer()
        }
    }

    /// Nearly every rule adds to one register and loads the rest from there, which takes far fewer branches.
    pub(super) fn noting_plainness(self) -> Self {
        let is_saved = |term: Term| term == Term::word_at(Base::CallFrame, term.offset);
        let is_plain = matches!(
            self.call_frame,
            Term {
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
    pub fn step(&self, registers: &mut Registers, memory: &impl Memory) -> Result<(), Lost> {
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
    ) -> Result<(), Lost> {
        // These change no term of a plain rule, and let the compiler see that.
        let known = |term: Term| {
            if PLAIN {
                Term::word_at(Base::CallFrame, term.offset)
            } else {
                term
            }
        };
        let call_frame = Term {
            load: self.call_frame.load.filter(|_| !PLAIN),
            ..self.call_frame
        };
        let return_address = known(self.return_address.ok_or(Lost::Outermost)?);
        let call_frame = call_frame
            .value(registers, 0, memory)
            .ok_or(Lost::TooDeep)?;
        if !self.is_signal_frame && call_frame.wrapping_sub(registers[STACK]) >= 1 << 30 {
            return Err(Lost::Astray);
        }
        let instruction = return_address
            .value(registers, call_frame, memory)
            .ok_or(Lost::TooDeep)?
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
            *register = known(*term)
                .value(from, call_frame, memory)
                .unwrap_or(*register);
        }
        registers[STACK] = call_frame;
        if registers[INSTRUCTION] == 0 {
            Err(Lost::Outermost)
        } else {
            Ok(())
        }
    }
}
