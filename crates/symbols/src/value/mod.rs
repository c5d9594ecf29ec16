//! Finds how to read an argument at a function's first instruction, or its result at its return.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `name` | Parses what the user typed |
//! | `entry`, `types` | Read DWARF's entries, and the types among them |
//! | `function`, `convention` | Say where a parameter is |
//! | `path` | Follows members and pointers from there |

mod convention;
mod entry;
mod error;
mod function;
mod name;
mod path;
mod types;

use object::{Architecture, Object};

use self::convention::{Machine, Place};
use self::entry::DebugInfo;
pub use self::error::ValueError;
use self::function::Function;
use self::name::Root;
pub use self::name::{ValueName, ValueNameError};
use self::path::Cursor;
use self::types::Type;
use crate::{Binary, FileAddress};

/// The most `offsets` that a [`ValueLocation`] has.
const MAX_READS: usize = 4;

/// How to read a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueLocation {
    /// Whether it is read at the function's return, and not at its first instruction.
    pub at_return: bool,
    /// DWARF's number of the register that reading starts from. For an argument on the stack, that is
    /// the stack pointer as it is at the first instruction.
    pub register: u16,
    /// For each, in order: `value = memory[value + offset]`. There are at most 4.
    pub offsets: Vec<i32>,
    /// The size of the last read, or of the part of the register that counts: 1, 2, 4 or 8. The bits
    /// above are arbitrary. Earlier reads are of 8 bytes.
    pub bytes: u8,
    pub kind: ValueKind,
}

/// What a value that has been read means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Signed,
    Unsigned,
    Address,
    /// The address of a C string.
    Text,
    /// The address of a struct with an array of characters, which starts `offset` bytes further on.
    /// The text ends at a NUL, or after `capacity` bytes.
    CharArray {
        offset: i32,
        capacity: u32,
    },
    /// A whole register or stack slot, whose type is not known.
    Untyped,
}

impl Binary {
    /// How to read `what` in the function that starts at `function`. Each call loads the debug
    /// information, which can take seconds.
    ///
    /// `argN` is the function's Nth parameter, or without debug information the Nth integer register.
    pub fn locate_value(
        &self,
        function: FileAddress,
        what: &ValueName,
    ) -> Result<ValueLocation, ValueError> {
        let machine = match self.with_elf(|elf| Some(elf.architecture())) {
            Some(Architecture::X86_64) => Machine::X86_64,
            Some(Architecture::Aarch64) => Machine::Aarch64,
            _ => return Err(ValueError::UnsupportedFile),
        };
        let symbol = self
            .function_at(function)
            .and_then(|symbol| symbol.name)
            .unwrap_or_default();
        let info = DebugInfo::load(self);
        match info
            .as_ref()
            .and_then(|info| Function::find(info, machine, function, &symbol))
        {
            Some(function) => locate_typed(&function, what),
            None => {
                let register = match what.root {
                    Root::Return => Machine::RETURN_REGISTER,
                    Root::Position(index) => machine.argument_registers()[index],
                    Root::Parameter(_) => return Err(ValueError::NoDebugInfo),
                };
                if !what.members.is_empty() {
                    return Err(ValueError::NoDebugInfo);
                }
                Cursor::new("", Type::Other, Place::Register(register))?.untyped(what)
            }
        }
    }
}

fn locate_typed(function: &Function, what: &ValueName) -> Result<ValueLocation, ValueError> {
    let parameters = &function.parameters;
    let no_such = |name: String| ValueError::NoSuchParameter {
        name,
        parameters: parameters
            .iter()
            .map(|parameter| parameter.name.clone())
            .collect(),
    };
    let index = match &what.root {
        Root::Return => {
            return match function.returned() {
                Type::Void => Err(ValueError::NoReturnValue),
                returned => {
                    Cursor::new("ret", returned, Place::Register(Machine::RETURN_REGISTER))?
                        .follow(what)
                }
            };
        }
        Root::Parameter(name) => {
            let index = parameters
                .iter()
                .position(|parameter| parameter.name == *name);
            index.ok_or_else(|| no_such(name.clone()))?
        }
        &Root::Position(index) if index < parameters.len() => index,
        &Root::Position(index) => {
            let name = format!("arg{}", index + 1);
            if !function.is_variadic() {
                return Err(no_such(name));
            }
            if !what.members.is_empty() {
                return Err(ValueError::NoMembers(name));
            }
            let place = function
                .place_of_unnamed(index)
                .ok_or(ValueError::UnknownLocation(name))?;
            return Cursor::new("", Type::Other, place)?.untyped(what);
        }
    };
    let parameter = &parameters[index];
    let name = parameter.name.clone();
    match (&parameter.kind, function.place(index)) {
        (Type::Float { .. }, _) => Err(ValueError::Float(name)),
        (Type::Struct(_), _) if what.members.is_empty() => Err(ValueError::StructByValue(name)),
        (kind, Ok(Some(place))) => Cursor::new(&name, kind.clone(), place)?.follow(what),
        (_, Err(error @ ValueError::OptimizedOut(_))) => Err(error),
        (Type::Struct(_), _) => Err(ValueError::StructByValue(name)),
        (Type::Integer { bytes: ..=8, .. } | Type::Pointer(_) | Type::Reference(_), Err(error)) => {
            Err(error)
        }
        _ => Err(ValueError::UnsupportedType(name)),
    }
}
