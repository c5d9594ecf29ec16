//! Every DWARF rule and expression that compilers and libraries use, reduced to one form.

use arrayvec::ArrayVec;
use gimli::{EndianSlice, NativeEndian, Operation};

use super::register;
use super::rule::{Memory, Registers};

/// `base + offset`, or with `load`, the word at that address plus the number in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expr {
    pub base: Base,
    pub offset: i32,
    pub load: Option<i16>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Zero,
    /// The stack pointer before the call.
    CallFrame,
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

    pub const fn word_at(base: Base, offset: i32) -> Self {
        Self {
            base,
            offset,
            load: Some(0),
        }
    }

    pub fn of(base: Base, offset: i64) -> Option<Self> {
        Some(Self::new(base, offset.try_into().ok()?))
    }

    pub fn of_register(register: gimli::Register, offset: i64) -> Option<Self> {
        Self::of(Base::Register(register.0 as u8), offset)
            .filter(|_| usize::from(register.0) < register::COUNT)
    }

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
            Some(after) => Self {
                load: Some(after.checked_add(number.try_into().ok()?)?),
                ..self
            },
            None => Self {
                offset: self.offset.checked_add(number.try_into().ok()?)?,
                ..self
            },
        })
    }

    /// Works out an expression for the instruction at `address`.
    ///
    /// A PLT's rule looks at the instruction pointer's low bits, which loading does not change.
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
        let mut stack = ArrayVec::<_, 8>::from_iter([Self::new(Base::CallFrame, 0)]);
        while let Some(operation) = operations.next().ok()? {
            let term = match operation {
                Operation::RegisterOffset {
                    register, offset, ..
                } if usize::from(register.0) == register::INSTRUCTION => {
                    Self::of(Base::Zero, offset.wrapping_add_unsigned(address & 0xfff))?
                }
                Operation::RegisterOffset {
                    register, offset, ..
                } => Self::of_register(register, offset)?,
                Operation::UnsignedConstant { value } => Self::of(Base::Zero, value as i64)?,
                Operation::SignedConstant { value } => Self::of(Base::Zero, value)?,
                Operation::Deref { size: 8, .. } => stack.pop()?.loaded()?,
                Operation::PlusConstant { value } => stack.pop()?.plus(value as i64)?,
                binary => {
                    let (right, left) = (stack.pop()?.constant()?, stack.pop()?);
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
            stack.try_push(term).ok()?;
        }
        stack.pop()
    }

    #[inline(always)]
    pub fn value(&self, registers: &Registers, cfa: u64, memory: &impl Memory) -> Option<u64> {
        let base = match self.base {
            Base::Zero => 0,
            Base::CallFrame => cfa,
            Base::Register(number) => registers[usize::from(number)],
        };
        let address = base.wrapping_add_signed(self.offset.into());
        self.load.map_or(Some(address), |after| {
            Some(memory.word(address)?.wrapping_add_signed(after.into()))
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
