//! The types and blocks that a CTF trace's metadata declares: the output of both parsers.

use std::rc::Rc;

use rustc_hash::FxHashMap;

/// An `integer` or a `floating_point` type.
#[derive(Clone, Copy, Default)]
pub struct Number {
    /// From 1 to 64.
    pub bits: u32,
    /// In bits.
    pub align: u32,
    pub is_signed: bool,
    pub is_float: bool,
    /// A character, so that an array of them is a string.
    pub is_text: bool,
    /// To be shown in hexadecimal.
    pub is_hex: bool,
    /// Holds the low bits of the trace's clock.
    pub is_clock: bool,
    pub is_big_endian: bool,
}

/// A name that an enum gives to the values from `first` to `last`, inclusive.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    pub name: String,
    pub first: i128,
    pub last: i128,
}

/// A field of a struct, or an option of a variant.
#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub ty: Rc<Type>,
}

/// A type, as in section 4 of the CTF 1.8 specification.
pub enum Type {
    Number(Number),
    Enum {
        container: Number,
        labels: Vec<Label>,
    },
    /// Text that ends in a NUL.
    String,
    Struct {
        fields: Vec<Member>,
        /// In bits. A field may need more.
        min_align: u32,
    },
    Array {
        element: Rc<Type>,
        /// A number, or the name of an earlier field that holds the length.
        length: String,
    },
    /// A union. The label of the earlier enum field `tag` names the option that is present.
    Variant {
        tag: String,
        options: Vec<Member>,
    },
    /// CTF 2's union. The first option whose range holds the earlier field `tag` is present.
    RangedVariant {
        tag: String,
        options: Vec<RangedOption>,
    },
}

/// The option of a variant for the tags from `first` to `last`, inclusive.
pub struct RangedOption {
    pub first: i128,
    pub last: i128,
    pub member: Member,
}

/// What could be parsed. Metadata that was cut short still describes the events before the cut.
pub struct Document {
    /// The top-level blocks before the first error.
    pub blocks: Vec<Block>,
    pub error: Option<String>,
}

/// A declaration such as `event { name = "a"; fields := struct { }; };`.
#[derive(Default)]
pub struct Block {
    /// The keyword before the brace: `trace`, `env`, `clock`, `stream` or `event`.
    pub kind: String,
    /// The entries with `=`, without their quotes.
    pub values: FxHashMap<String, String>,
    /// The entries with `:=`.
    pub types: FxHashMap<String, Rc<Type>>,
}

impl Block {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn integer(&self, key: &str) -> Option<i128> {
        parse_integer(self.text(key)?)
    }

    pub fn ty(&self, key: &str) -> Option<&Type> {
        self.types.get(key).map(Rc::as_ref)
    }
}

/// Parses a decimal or hexadecimal literal as in C, such as `-12` or `0xffUL`.
pub fn parse_integer(text: &str) -> Option<i128> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text),
    };
    let digits = digits.trim_end_matches(['u', 'U', 'l', 'L']);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(sign * i128::from(magnitude))
}
