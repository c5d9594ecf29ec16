//! Where the calling convention puts each argument: the System V ABI on x86-64, AAPCS64 on AArch64,
//! and the part of Rust's unspecified ABI that has been the same in every release.
//!
//! A type whose passing is in any doubt gives no answer for itself or for any later argument, since
//! a wrong register would be recorded as a plausible value.

use gimli::AttributeValue;

use super::entry::Entry;
use super::types::{self, MAX_NESTING, POINTER_BYTES, Type};

const WORD_BYTES: u64 = 8;
/// The largest struct that goes in integer registers.
const TWO_WORDS: u64 = 16;
const FLOAT_REGISTERS: u64 = 8;
/// AArch64 passes a struct of up to this many like floats in float registers.
const MAX_LIKE_FLOATS: u64 = 4;
/// No larger struct goes in registers of any kind.
const MAX_BYTES_IN_REGISTERS: u64 = MAX_LIKE_FLOATS * TWO_WORDS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
}

/// All registers are DWARF's numbers.
impl Machine {
    /// `rax` and `x0`.
    pub const RETURN_REGISTER: u16 = 0;

    pub fn argument_registers(self) -> &'static [u16] {
        match self {
            Self::X86_64 => &[5, 4, 1, 2, 8, 9],
            Self::Aarch64 => &[0, 1, 2, 3, 4, 5, 6, 7],
        }
    }

    /// The place that is `offset` above the canonical frame address, at a function's entry.
    pub fn above_cfa(self, offset: i64) -> Place {
        let (register, return_address_bytes) = match self {
            Self::X86_64 => (7, 8),
            Self::Aarch64 => (31, 0),
        };
        Place::Memory {
            register,
            offset: offset.saturating_add(return_address_bytes),
        }
    }
}

/// Where an argument is at its function's first instruction.
#[derive(Clone, Copy)]
pub enum Place {
    Register(u16),
    Memory {
        register: u16,
        offset: i64,
    },
    /// Its address is in memory.
    BehindMemory {
        register: u16,
        offset: i64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abi {
    C,
    Rust,
    /// Only arguments that are known to be passed by address can be placed.
    Other,
}

/// How one argument is passed.
#[derive(Clone, Copy)]
pub enum Passing {
    /// In this many registers of each kind if all are free, and otherwise on the stack.
    Registers {
        integers: u64,
        floats: u64,
        layout: Layout,
    },
    Stack(Layout),
    /// Its address is passed as an integer.
    ByAddress,
}

#[derive(Clone, Copy)]
pub struct Layout {
    bytes: u64,
    alignment: u64,
}

impl Passing {
    pub const WORD: Self = Self::in_registers(1, 0, WORD_BYTES);
    const NOTHING: Self = Self::in_registers(0, 0, 0);

    /// `bytes` is both the size and the alignment.
    const fn in_registers(integers: u64, floats: u64, bytes: u64) -> Self {
        Self::Registers {
            integers,
            floats,
            layout: Layout {
                bytes,
                alignment: bytes,
            },
        }
    }
}

/// Gives out the registers and stack slots of one function's arguments, in order.
pub struct Convention {
    machine: Machine,
    abi: Abi,
    integers_used: u64,
    floats_used: u64,
    stack_bytes: u64,
}

impl Convention {
    pub fn new(machine: Machine, abi: Abi, returned: &Type) -> Option<Self> {
        let mut convention = Self {
            machine,
            abi,
            integers_used: 0,
            floats_used: 0,
            stack_bytes: 0,
        };
        let is_scalar = matches!(
            returned,
            Type::Void | Type::Integer { .. } | Type::Float { .. } | Type::Pointer(_)
        );
        if abi == Abi::Other && !is_scalar {
            return None;
        }
        // The address for a result in memory is a hidden first argument. AArch64 has `x8` for it.
        if machine == Machine::X86_64 && !is_scalar {
            let fits_a_register = abi == Abi::Rust && byte_size(returned, 0)? <= WORD_BYTES;
            if !fits_a_register
                && !matches!(convention.passing(returned)?, Passing::Registers { .. })
            {
                convention.integers_used = 1;
            }
        }
        Some(convention)
    }

    /// Takes the next argument. Its place is `None` if it is not in one integer register or in memory.
    pub fn place(&mut self, passing: Passing) -> Option<Place> {
        let (integers, floats, layout) = match passing {
            Passing::Registers {
                integers,
                floats,
                layout,
            } => (integers, floats, layout),
            Passing::Stack(layout) => return Some(self.place_on_stack(layout)),
            Passing::ByAddress => {
                return match self.place(Passing::WORD)? {
                    Place::Register(register) => Some(Place::Memory {
                        register,
                        offset: 0,
                    }),
                    Place::Memory { register, offset } => {
                        Some(Place::BehindMemory { register, offset })
                    }
                    Place::BehindMemory { .. } => None,
                };
            }
        };
        let registers = self.machine.argument_registers();
        let is_aarch64 = self.machine == Machine::Aarch64;
        if is_aarch64 && integers > 0 && layout.alignment > WORD_BYTES {
            self.integers_used = self.integers_used.next_multiple_of(2);
        }
        let first = self.integers_used;
        let integers_fit = integers == 0 || first + integers <= registers.len() as u64;
        let floats_fit = floats == 0 || self.floats_used + floats <= FLOAT_REGISTERS;
        // Rust's pairs are two arguments, of which the first may get the last register.
        if self.abi == Abi::Rust && integers == 2 {
            self.place(Passing::WORD);
            self.place(Passing::WORD);
            return None;
        }
        // On AArch64, registers that an argument could not use stay unused.
        if (integers_fit && floats_fit) || is_aarch64 {
            self.integers_used += integers;
            self.floats_used += floats;
        }
        if integers_fit && floats_fit {
            (integers == 1 && floats == 0).then(|| Place::Register(registers[first as usize]))
        } else {
            Some(self.place_on_stack(layout))
        }
    }

    fn place_on_stack(&mut self, layout: Layout) -> Place {
        let offset = self
            .stack_bytes
            .next_multiple_of(layout.alignment.max(WORD_BYTES));
        self.stack_bytes = offset + layout.bytes.next_multiple_of(WORD_BYTES);
        self.machine.above_cfa(offset as i64)
    }

    /// `None` if it is in doubt.
    pub fn passing(&self, of: &Type) -> Option<Passing> {
        match (of, self.abi) {
            (_, Abi::Other) => None,
            (Type::Void, Abi::Rust) => Some(Passing::NOTHING),
            (
                Type::Pointer(_)
                | Type::Reference(_)
                | Type::Integer {
                    bytes: ..=WORD_BYTES,
                    ..
                },
                _,
            ) => Some(Passing::WORD),
            (
                Type::Float {
                    bytes: ..=WORD_BYTES,
                },
                _,
            ) => Some(Passing::in_registers(0, 1, WORD_BYTES)),
            (Type::Float { bytes: TWO_WORDS }, Abi::C) if self.machine == Machine::Aarch64 => {
                Some(Passing::in_registers(0, 1, TWO_WORDS))
            }
            (Type::Struct(entry), Abi::C) => self.passing_of_c_struct(&types::definition(entry)?),
            (Type::Struct(_), Abi::Rust) => passing_of_rust_struct(of),
            _ => None,
        }
    }

    fn passing_of_c_struct(&self, entry: &Entry) -> Option<Passing> {
        if has_non_trivial_copy(entry, 0)? {
            return Some(Passing::ByAddress);
        }
        let whole = Type::Struct(entry.clone());
        let bytes = byte_size(&whole, 0)?;
        let is_aarch64 = self.machine == Machine::Aarch64;
        if is_aarch64 && bytes > MAX_BYTES_IN_REGISTERS {
            return Some(Passing::ByAddress);
        }
        let layout = Layout {
            bytes,
            alignment: alignment_of(&whole, 0)?,
        };
        if !is_aarch64 && bytes > TWO_WORDS {
            return Some(Passing::Stack(layout));
        }
        let scalars = scalars_of(&whole)?;
        let first = scalars.first()?;
        let in_registers = |integers, floats| {
            Some(Passing::Registers {
                integers,
                floats,
                layout,
            })
        };
        let words = bytes.div_ceil(WORD_BYTES);
        if is_aarch64 {
            let are_like_floats = scalars
                .iter()
                .all(|scalar| scalar.is_float && scalar.bytes == first.bytes);
            return match bytes / first.bytes {
                floats @ ..=MAX_LIKE_FLOATS if are_like_floats => in_registers(0, floats),
                _ if bytes > TWO_WORDS => Some(Passing::ByAddress),
                _ => in_registers(words, 0),
            };
        }
        if scalars
            .iter()
            .any(|scalar| scalar.bytes > WORD_BYTES || scalar.offset % scalar.bytes != 0)
        {
            return None;
        }
        let has = |word, is_float| {
            scalars
                .iter()
                .any(|scalar| scalar.offset / WORD_BYTES == word && scalar.is_float == is_float)
        };
        let integers = (0..words).filter(|&word| has(word, false)).count();
        let floats = (0..words)
            .filter(|&word| !has(word, false) && has(word, true))
            .count();
        in_registers(integers as u64, floats as u64)
    }
}

fn passing_of_rust_struct(of: &Type) -> Option<Passing> {
    let bytes = byte_size(of, 0)?;
    if bytes == 0 {
        return Some(Passing::NOTHING);
    }
    if bytes > TWO_WORDS {
        // A pair with a 128-bit half goes in registers.
        return (alignment_of(of, 0)? <= WORD_BYTES).then_some(Passing::ByAddress);
    }
    let is_word =
        |scalar: &Scalar| !scalar.is_float && scalar.bytes == WORD_BYTES && !scalar.is_in_array;
    match &scalars_of(of)?[..] {
        [only] if !only.is_float && only.bytes <= WORD_BYTES && bytes <= WORD_BYTES => {
            Some(Passing::WORD)
        }
        [first, second] if is_word(first) && is_word(second) && first.offset != second.offset => {
            Some(Passing::in_registers(2, 0, WORD_BYTES))
        }
        _ => None,
    }
}

/// Whether a C++ class has a destructor, a copy or a move that is not trivial. It is then passed by address.
fn has_non_trivial_copy(class: &Entry, depth: usize) -> Option<bool> {
    // Clang states how a class is passed. With GCC it must be worked out from the members.
    if let Some(AttributeValue::CallingConvention(stated)) =
        class.own(gimli::DW_AT_calling_convention)
    {
        return Some(stated == gimli::DW_CC_pass_by_reference);
    }
    if depth > MAX_NESTING {
        return None;
    }
    for child in class.children() {
        if child.own(gimli::DW_AT_virtuality).is_some() {
            return Some(true);
        }
        if child.tag == gimli::DW_TAG_subprogram && is_destructor_or_copy(&child, class) {
            let is_default =
                child.number(gimli::DW_AT_defaulted) == Some(gimli::DW_DEFAULTED_in_class.0.into());
            if child.is(gimli::DW_AT_deleted) {
                continue;
            }
            if !is_default {
                return Some(true);
            }
        }
    }
    for member in types::direct_members(class) {
        let mut inner = Type::of(&member.entry);
        if let Type::Array(array) = &inner {
            inner = Type::of(array);
        }
        if let Type::Struct(inner) = inner
            && has_non_trivial_copy(&types::definition(&inner)?, depth + 1)?
        {
            return Some(true);
        }
    }
    // A class that cannot be copied at all is passed by address, unless it can be moved.
    let is_deleted =
        |child: Entry| child.is(gimli::DW_AT_deleted) && is_destructor_or_copy(&child, class);
    (!class.children().any(is_deleted)).then_some(false)
}

fn is_destructor_or_copy(method: &Entry, class: &Entry) -> bool {
    let name = method.name().unwrap_or_default();
    let class_name = class.name().unwrap_or_default();
    let is_own_reference = |parameter: Entry| match Type::of(&parameter) {
        Type::Reference(reference) => {
            matches!(Type::of(&reference), Type::Struct(target) if target.name() == class.name())
        }
        _ => false,
    };
    let mut parameters = method
        .children()
        .filter(|child| child.tag == gimli::DW_TAG_formal_parameter);
    let is_constructor = class_name.split('<').next() == Some(&name);
    name.starts_with('~') || (is_constructor && parameters.nth(1).is_some_and(is_own_reference))
}

/// `None` for a size that no real argument has.
fn byte_size(of: &Type, depth: usize) -> Option<u64> {
    let bytes = match of {
        Type::Void => 0,
        Type::Integer { bytes, .. } | Type::Float { bytes } => *bytes,
        Type::Pointer(_) | Type::Reference(_) => POINTER_BYTES,
        Type::Struct(entry) => types::definition(entry)?.number(gimli::DW_AT_byte_size)?,
        Type::Array(array) if depth < MAX_NESTING => {
            byte_size(&Type::of(array), depth + 1)?.checked_mul(types::array_length(array)?)?
        }
        Type::Array(_) | Type::Other => return None,
    };
    (bytes <= u32::MAX.into()).then_some(bytes)
}

fn alignment_of(of: &Type, depth: usize) -> Option<u64> {
    let alignment = match of {
        _ if depth > MAX_NESTING => return None,
        Type::Array(array) => alignment_of(&Type::of(array), depth + 1)?,
        Type::Struct(entry) => {
            let entry = types::definition(entry)?;
            match entry.number(gimli::DW_AT_alignment) {
                Some(stated) => stated,
                None => {
                    let mut largest = 1;
                    for member in types::direct_members(&entry) {
                        let stated = member.entry.number(gimli::DW_AT_alignment);
                        largest = largest.max(
                            stated.or_else(|| alignment_of(&Type::of(&member.entry), depth + 1))?,
                        );
                    }
                    largest
                }
            }
        }
        scalar => byte_size(scalar, 0)?,
    };
    (alignment <= u32::MAX.into()).then_some(alignment)
}

/// A number or a pointer inside a struct.
struct Scalar {
    offset: u64,
    /// Above 0.
    bytes: u64,
    is_float: bool,
    is_in_array: bool,
}

/// All that a small struct is made of. `None` if it holds a Rust enum, or anything else that is unusual.
fn scalars_of(of: &Type) -> Option<Vec<Scalar>> {
    let mut scalars = Vec::new();
    add_scalars(of, 0, 0, &mut scalars)?;
    Some(scalars)
}

fn add_scalars(of: &Type, offset: u64, depth: usize, scalars: &mut Vec<Scalar>) -> Option<()> {
    let bytes = byte_size(of, 0)?;
    if depth > MAX_NESTING || offset.saturating_add(bytes) > MAX_BYTES_IN_REGISTERS {
        return None;
    }
    match of {
        _ if bytes == 0 => {}
        Type::Struct(entry) => {
            let entry = types::definition(entry)?;
            if entry
                .children()
                .any(|child| child.tag == gimli::DW_TAG_variant_part)
            {
                return None;
            }
            for member in types::direct_members(&entry) {
                let part = match member.is_bit_field() {
                    true => Type::Integer {
                        bytes: 1,
                        is_signed: false,
                    },
                    false => Type::of(&member.entry),
                };
                add_scalars(
                    &part,
                    offset.saturating_add(member.offset),
                    depth + 1,
                    scalars,
                )?;
            }
        }
        Type::Array(array) => {
            let element = Type::of(array);
            let first = scalars.len();
            let length = types::array_length(array)?;
            for index in 0..length {
                add_scalars(
                    &element,
                    offset + index * (bytes / length),
                    depth + 1,
                    scalars,
                )?;
            }
            for scalar in &mut scalars[first..] {
                scalar.is_in_array = true;
            }
        }
        _ => scalars.push(Scalar {
            offset,
            bytes,
            is_float: matches!(of, Type::Float { .. }),
            is_in_array: false,
        }),
    }
    Some(())
}
