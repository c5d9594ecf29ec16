//! The types of parameters and members, reduced to what reading or passing a value depends on.

use gimli::AttributeValue;

use super::entry::Entry;

/// The deepest nesting of typedefs, base classes and anonymous members that is followed.
pub const MAX_NESTING: usize = 32;
pub const POINTER_BYTES: u64 = 8;

/// A type, without its typedefs and qualifiers.
#[derive(Clone)]
pub enum Type<'a> {
    Void,
    /// Also a character, a boolean or an enumeration.
    Integer {
        bytes: u64,
        is_signed: bool,
    },
    Float {
        bytes: u64,
    },
    /// The entry is the pointer type's.
    Pointer(Entry<'a>),
    /// A C++ reference.
    Reference(Entry<'a>),
    /// Also a class or a union. It may be only a declaration: see [`definition`].
    Struct(Entry<'a>),
    Array(Entry<'a>),
    Other,
}

impl<'a> Type<'a> {
    /// The type of a parameter or a member, of what a function returns, of what a pointer points to,
    /// or of an array's elements.
    pub fn of(entry: &Entry<'a>) -> Self {
        let mut entry = entry.clone();
        for _ in 0..MAX_NESTING {
            if entry.attribute(gimli::DW_AT_type).is_none() {
                return Self::Void;
            }
            let Some(next) = entry.reference(gimli::DW_AT_type) else {
                break;
            };
            entry = next.reference(gimli::DW_AT_signature).unwrap_or(next);
            return match entry.tag {
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => continue,
                gimli::DW_TAG_enumeration_type if entry.own(gimli::DW_AT_type).is_some() => {
                    continue;
                }
                gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => Self::number(&entry),
                gimli::DW_TAG_pointer_type => Self::Pointer(entry),
                gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                    Self::Reference(entry)
                }
                gimli::DW_TAG_structure_type
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_union_type => Self::Struct(entry),
                gimli::DW_TAG_array_type if !entry.is(gimli::DW_AT_GNU_vector) => {
                    Self::Array(entry)
                }
                _ => Self::Other,
            };
        }
        Self::Other
    }

    fn number(entry: &Entry) -> Self {
        let encoding = match entry.own(gimli::DW_AT_encoding) {
            Some(AttributeValue::Encoding(encoding)) => encoding,
            _ => gimli::DW_ATE_signed,
        };
        let Some(bytes) = entry.number(gimli::DW_AT_byte_size) else {
            return Self::Other;
        };
        match encoding {
            // Rust's `()`.
            _ if bytes == 0 => Self::Void,
            gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Self::Integer {
                bytes,
                is_signed: true,
            },
            gimli::DW_ATE_unsigned
            | gimli::DW_ATE_unsigned_char
            | gimli::DW_ATE_boolean
            | gimli::DW_ATE_UTF => Self::Integer {
                bytes,
                is_signed: false,
            },
            gimli::DW_ATE_float => Self::Float { bytes },
            _ => Self::Other,
        }
    }
}

/// The definition of a struct. A unit that does not use the members may only declare it.
pub fn definition<'a>(of: &Entry<'a>) -> Option<Entry<'a>> {
    let is_definition = |entry: &Entry| entry.own(gimli::DW_AT_declaration).is_none();
    if is_definition(of) {
        return Some(of.clone());
    }
    let name = of.name()?;
    let tags = [
        gimli::DW_TAG_structure_type,
        gimli::DW_TAG_class_type,
        gimli::DW_TAG_union_type,
    ];
    let mut found: Option<Entry> = None;
    for unit in of.info.units() {
        let namesakes = unit.descendants(&tags).filter(|entry| {
            is_definition(entry)
                && entry.own(gimli::DW_AT_name).is_some()
                && entry.name().as_ref() == Some(&name)
        });
        for namesake in namesakes {
            // Different structs can share a name, in different namespaces or files.
            let first = found.get_or_insert_with(|| namesake.clone());
            let shape = |entry: &Entry| {
                [gimli::DW_AT_byte_size, gimli::DW_AT_decl_line].map(|name| entry.number(name))
            };
            if shape(first) != shape(&namesake) {
                return None;
            }
        }
    }
    found
}

/// How many elements an array has in all. `None` for a flexible one.
pub fn array_length(array: &Entry) -> Option<u64> {
    let mut length = 1_u64;
    for dimension in array.children() {
        let count = match dimension.number(gimli::DW_AT_count) {
            Some(count) => count,
            None => dimension.number(gimli::DW_AT_upper_bound)?.checked_add(1)?,
        };
        length = length.checked_mul(count)?;
    }
    Some(length)
}

/// A data member, or a base class.
pub struct Member<'a> {
    pub entry: Entry<'a>,
    pub offset: u64,
}

impl Member<'_> {
    pub fn is_bit_field(&self) -> bool {
        self.entry.own(gimli::DW_AT_bit_size).is_some()
    }
}

/// A struct's own members and base classes. Static members and virtual bases have no offset, and are
/// left out.
pub fn direct_members<'a>(of: &Entry<'a>) -> Vec<Member<'a>> {
    let member = |entry: Entry<'a>| {
        let is_part = matches!(entry.tag, gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
        if !is_part || entry.own(gimli::DW_AT_declaration).is_some() {
            return None;
        }
        let offset = match entry.own(gimli::DW_AT_data_member_location) {
            None => entry.number(gimli::DW_AT_data_bit_offset).unwrap_or(0) / 8,
            Some(AttributeValue::Exprloc(expression)) => {
                match expression.operations(entry.unit.encoding()).next().ok()?? {
                    gimli::Operation::PlusConstant { value } => value,
                    _ => return None,
                }
            }
            Some(constant) => constant.udata_value()?,
        };
        Some(Member { entry, offset })
    };
    of.children().filter_map(member).collect()
}

/// The members that a path can name: the struct's own, and then those of its base classes and of its
/// anonymous structs and unions.
pub fn named_members<'a>(of: &Entry<'a>) -> Vec<(String, Member<'a>)> {
    let mut named = Vec::new();
    add_named_members(of, 0, 0, &mut named);
    named
}

fn add_named_members<'a>(
    of: &Entry<'a>,
    base: u64,
    depth: usize,
    named: &mut Vec<(String, Member<'a>)>,
) {
    let mut unnamed = Vec::new();
    for mut member in direct_members(of) {
        member.offset = member.offset.saturating_add(base);
        match member.entry.name() {
            Some(name) => named.push((name, member)),
            None => unnamed.push(member),
        }
    }
    for member in unnamed {
        if depth < MAX_NESTING
            && let Type::Struct(inner) = Type::of(&member.entry)
            && let Some(inner) = definition(&inner)
        {
            add_named_members(&inner, member.offset, depth + 1, named);
        }
    }
}
