//! The one form to which DWARF's register rules and expressions are reduced, so that unwinding
//! needs no stack machine. It covers what compilers and C libraries emit.

use arrayvec::ArrayVec;
use gimli::{EndianSlice, NativeEndian, Operation};

use super::machine_state::{Memory, Registers};
use super::register;

/// The bits of an address that loading a file does not change.
const PAGE_OFFSET_MASK: u64 = 0xfff;

/// The value `base + offset` or, if `load` is `Some(addend)`, the value `*(base + offset) +
/// addend`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expr {
    pub base: Base,
    pub offset: i32,
    pub load: Option<i16>,
}

/// What an [`Expr`]'s offset is added to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Zero,
    /// The canonical frame address: the stack pointer before the call.
    Cfa,
    Register(u8),
}

impl Expr {
    pub const fn new(base: Base, offset: i32) -> Self {
        Self {
            base,
            offset,
            load: None,
        }
    }

    /// The word that is stored at `base + offset`.
    pub const fn word_at(base: Base, offset: i32) -> Self {
        Self {
            base,
            offset,
            load: Some(0),
        }
    }

    /// As [`Self::new`]. `None` if the offset does not fit.
    pub fn of(base: Base, offset: i64) -> Option<Self> {
        Some(Self::new(base, offset.try_into().ok()?))
    }

    pub fn of_register(register: gimli::Register, offset: i64) -> Option<Self> {
        if usize::from(register.0) >= register::COUNT {
            return None;
        }
        Self::of(Base::Register(register.0 as u8), offset)
    }

    /// The word that this expression points to. `None` if that would be a second load.
    pub fn loaded(self) -> Option<Self> {
        self.load.is_none().then_some(Self {
            load: Some(0),
            ..self
        })
    }

    fn constant(self) -> Option<i64> {
        (self.base == Base::Zero && self.load.is_none()).then_some(self.offset.into())
    }

    fn plus(self, number: i64) -> Option<Self> {
        Some(match self.load {
            Some(addend) => Self {
                load: Some(addend.checked_add(number.try_into().ok()?)?),
                ..self
            },
            None => Self {
                offset: self.offset.checked_add(number.try_into().ok()?)?,
                ..self
            },
        })
    }

    /// Reduces a DWARF expression for the instruction at `address`. `None` if it does not fit the
    /// form.
    ///
    /// A PLT's rule tests the low bits of the instruction pointer. Those are the same in the file
    /// and at run time, so they are treated as a constant.
    pub fn reduce(
        expression: gimli::Expression<EndianSlice<NativeEndian>>,
        address: u64,
    ) -> Option<Self> {
        let encoding = gimli::Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let mut operations = expression.operations(encoding);
        let mut stack = ArrayVec::<_, 8>::from_iter([Self::new(Base::Cfa, 0)]);
        while let Some(operation) = operations.next().ok()? {
            let expr = match operation {
                Operation::RegisterOffset {
                    register, offset, ..
                } if usize::from(register.0) == register::INSTRUCTION => Self::of(
                    Base::Zero,
                    offset.wrapping_add_unsigned(address & PAGE_OFFSET_MASK),
                )?,
                Operation::RegisterOffset {
                    register, offset, ..
                } => Self::of_register(register, offset)?,
                Operation::UnsignedConstant { value } => Self::of(Base::Zero, value as i64)?,
                Operation::SignedConstant { value } => Self::of(Base::Zero, value)?,
                Operation::Deref { size: 8, .. } => stack.pop()?.loaded()?,
                Operation::PlusConstant { value } => stack.pop()?.plus(value as i64)?,
                binary => {
                    let right = stack.pop()?.constant()?;
                    let left = stack.pop()?;
                    match binary {
                        Operation::Plus => left.plus(right)?,
                        Operation::And => Self::of(Base::Zero, left.constant()? & right)?,
                        Operation::Ge => Self::of(Base::Zero, (left.constant()? >= right).into())?,
                        Operation::Shl => {
                            Self::of(Base::Zero, left.constant()?.wrapping_shl(right as u32))?
                        }
                        _ => return None,
                    }
                }
            };
            stack.try_push(expr).ok()?;
        }
        stack.pop()
    }

    /// Evaluates the expression. `None` if its load fails.
    #[inline(always)]
    pub fn value(&self, registers: &Registers, cfa: u64, memory: &impl Memory) -> Option<u64> {
        let base = match self.base {
            Base::Zero => 0,
            Base::Cfa => cfa,
            Base::Register(number) => registers[usize::from(number)],
        };
        let address = base.wrapping_add_signed(self.offset.into());
        self.load.map_or(Some(address), |addend| {
            Some(memory.word(address)?.wrapping_add_signed(addend.into()))
        })
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn a_plt_stub_has_pushed_a_word_only_from_its_eleventh_byte() {
        // rsp + 8 + (((rip & 15) >= 11) << 3)
        let bytes = [0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22];
        let reduce = |address| {
            Expr::reduce(
                gimli::Expression(EndianSlice::new(&bytes, NativeEndian)),
                address,
            )
        };
        assert_eq!(
            [0x1030, 0x103b].map(reduce),
            [8, 16].map(|offset| Some(Expr::new(Base::Register(7), offset)))
        );
    }
}
