//! Follows a path of members and pointers from a parameter, and collects the reads that it takes.

use super::convention::Place;
use super::entry::Entry;
use super::error::ValueError;
use super::name::{Root, ValueName};
use super::types::{self, POINTER_BYTES, Type};
use super::{MAX_READS, ValueKind, ValueLocation};

/// The parameter or member that a path has reached.
pub struct Cursor<'a> {
    name: String,
    kind: Type<'a>,
    register: u16,
    /// As in [`ValueLocation`]. With none, the value is in the register.
    offsets: Vec<i32>,
}

impl<'a> Cursor<'a> {
    pub fn new(name: &str, kind: Type<'a>, place: Place) -> Result<Self, ValueError> {
        let narrow = |offset: i64| {
            i32::try_from(offset).map_err(|_| ValueError::UnknownLocation(name.into()))
        };
        let (register, offsets) = match place {
            Place::Register(register) => (register, Vec::new()),
            Place::Memory { register, offset } => (register, vec![narrow(offset)?]),
            Place::BehindMemory { register, offset } => (register, vec![narrow(offset)?, 0]),
        };
        Ok(Self {
            name: name.into(),
            kind,
            register,
            offsets,
        })
    }

    /// Follows the members of `what`, and says how to read the last.
    pub fn follow(mut self, what: &ValueName) -> Result<ValueLocation, ValueError> {
        for member in &what.members {
            self.enter(member)?;
        }
        // A reference to a number or a pointer reads as what it refers to.
        if let Type::Reference(reference) = self.kind.clone()
            && !matches!(Type::of(&reference), Type::Struct(_) | Type::Other)
        {
            self.dereference(&reference);
        }
        let name = self.name.clone();
        let (bytes, kind) = match (self.kind.clone(), what.is_text) {
            (
                Type::Pointer(_)
                | Type::Integer {
                    bytes: POINTER_BYTES,
                    ..
                },
                true,
            ) => (POINTER_BYTES, ValueKind::Text),
            (Type::Array(array), true)
                if matches!(Type::of(&array), Type::Integer { bytes: 1, .. }) =>
            {
                let offset = self.offsets.pop().ok_or(ValueError::StructByValue(name))?;
                // An array of 0 is the old way to write a flexible one.
                let length = types::array_length(&array).filter(|&length| length > 0);
                let capacity = length
                    .and_then(|length| length.try_into().ok())
                    .unwrap_or(u32::MAX);
                (POINTER_BYTES, ValueKind::CharArray { offset, capacity })
            }
            (Type::Array(_), _) => return Err(ValueError::Array(name)),
            (Type::Float { .. }, _) => return Err(ValueError::Float(name)),
            (Type::Struct(entry), _) => {
                let members = self
                    .members(&entry)?
                    .into_iter()
                    .map(|(name, _)| name)
                    .collect();
                return Err(ValueError::WholeStruct { name, members });
            }
            (_, true) => return Err(ValueError::NotText(name)),
            (Type::Pointer(_) | Type::Reference(_), false) => (POINTER_BYTES, ValueKind::Address),
            (
                Type::Integer {
                    bytes: bytes @ (1 | 2 | 4 | 8),
                    is_signed,
                },
                false,
            ) => (
                bytes,
                if is_signed {
                    ValueKind::Signed
                } else {
                    ValueKind::Unsigned
                },
            ),
            _ => return Err(ValueError::UnsupportedType(name)),
        };
        self.finish(what, bytes, kind)
    }

    /// Says how to read the whole word at the cursor, as a number or as the address of a C string.
    pub fn untyped(self, what: &ValueName) -> Result<ValueLocation, ValueError> {
        let kind = if what.is_text {
            ValueKind::Text
        } else {
            ValueKind::Untyped
        };
        self.finish(what, POINTER_BYTES, kind)
    }

    fn finish(
        self,
        what: &ValueName,
        bytes: u64,
        kind: ValueKind,
    ) -> Result<ValueLocation, ValueError> {
        if self.offsets.len() > MAX_READS {
            return Err(ValueError::TooDeep);
        }
        Ok(ValueLocation {
            at_return: what.root == Root::Return,
            register: self.register,
            offsets: self.offsets,
            bytes: bytes as u8,
            kind,
        })
    }

    fn dereference(&mut self, pointer: &Entry<'a>) {
        self.kind = Type::of(pointer);
        self.offsets.push(0);
    }

    /// The members of the struct at the cursor.
    fn members(&self, entry: &Entry<'a>) -> Result<Vec<(String, types::Member<'a>)>, ValueError> {
        if self.offsets.is_empty() {
            return Err(ValueError::StructByValue(self.name.clone()));
        }
        match types::definition(entry) {
            Some(definition) => Ok(types::named_members(&definition)),
            None => Err(ValueError::IncompleteStruct(self.name.clone())),
        }
    }

    /// Moves to the member `name`, through any pointers.
    fn enter(&mut self, name: &str) -> Result<(), ValueError> {
        while let Type::Pointer(pointer) | Type::Reference(pointer) = self.kind.clone() {
            if self.offsets.len() > MAX_READS {
                return Err(ValueError::TooDeep);
            }
            self.dereference(&pointer);
        }
        let Type::Struct(entry) = &self.kind else {
            return Err(ValueError::NoMembers(self.name.clone()));
        };
        let members = self.members(entry)?;
        // Rust calls the first field of a tuple `__0`.
        let is_wanted = |own: &str| {
            own == name || (own.strip_prefix("__") == Some(name) && name.parse::<u32>().is_ok())
        };
        let Some((_, member)) = members.iter().find(|(own, _)| is_wanted(own)) else {
            return Err(ValueError::NoSuchMember {
                parent: self.name.clone(),
                name: name.into(),
                members: members.into_iter().map(|(name, _)| name).collect(),
            });
        };
        if member.is_bit_field() {
            return Err(ValueError::BitField(name.into()));
        }
        let within = i32::try_from(member.offset).ok();
        let offset = within
            .zip(self.offsets.pop())
            .and_then(|(within, start)| start.checked_add(within));
        self.offsets
            .push(offset.ok_or_else(|| ValueError::UnknownLocation(name.into()))?);
        self.name = name.into();
        self.kind = Type::of(&member.entry);
        Ok(())
    }
}
