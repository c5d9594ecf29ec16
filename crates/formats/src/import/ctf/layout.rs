//! Compiles the types in a CTF trace's metadata to lists of steps, which the decoder runs for each
//! packet and event.
//!
//! Each field gets a *slot*: an index into the decoder's array of values. So decoding an event
//! allocates nothing and looks up no name.

use rustc_hash::FxHashMap;

use super::types::{Label, Member, Number, RangedOption, Type, parse_integer};

/// Aliases can make a short text expand to exponentially many fields.
const MAX_FIELDS: usize = 1 << 20;
const MAX_NESTING: u32 = 64;
const BYTE_BITS: u32 = 8;

/// An index into the decoder's values.
pub type Slot = usize;

/// The part of a packet that a field belongs to. Fields in different scopes may share a name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    /// The packet's header and context.
    Packet,
    EventHeader,
    /// The context that every event of a channel has.
    ChannelContext,
    /// The context that only one class of event has.
    EventContext,
    Payload,
}

/// The number of elements in an array.
#[derive(Clone, Copy)]
pub enum Length {
    Fixed(u64),
    /// The value of an earlier field.
    InSlot(Slot),
}

/// One instruction for the decoder.
pub enum Step {
    /// The common case, with a fast path: a little-endian number of whole bytes, aligned to a byte.
    ByteAligned {
        slot: Slot,
        /// 64 minus the number's width.
        unused_bits: u32,
    },
    /// Any other number, and every timestamp.
    Number {
        slot: Slot,
        number: Number,
    },
    Align {
        bits: u32,
    },
    /// Text that ends in a NUL.
    String {
        slot: Slot,
    },
    /// An array of bytes.
    Bytes {
        slot: Slot,
        length: Length,
    },
    /// Any other array.
    Repeat {
        length: Length,
        element: Vec<Step>,
    },
    /// Runs the arm that matches the value in `tag`.
    Variant {
        tag: Slot,
        arms: Vec<Arm>,
    },
}

/// The steps for a variant whose tag is from `first` to `last`, inclusive.
pub struct Arm {
    pub first: i128,
    pub last: i128,
    pub steps: Vec<Step>,
}

/// How to show a field's value as text.
#[derive(Clone, Copy)]
pub enum FieldKind {
    Number(Number),
    Text,
    Bytes,
    /// An array or a variant, which is not shown.
    Compound,
}

pub struct Field {
    pub name: String,
    pub slot: Slot,
    pub kind: FieldKind,
}

/// The slot of the first field called `name`.
pub fn slot_of(fields: &[Field], name: &str) -> Option<Slot> {
    let field = fields.iter().find(|field| field.name == name)?;
    Some(field.slot)
}

/// How to decode a sequence of fields. Nested structs are flattened.
#[derive(Default)]
pub struct Layout {
    pub steps: Vec<Step>,
    pub fields: Vec<Field>,
}

/// Compiles all the layouts of one trace. Fields of one name in one scope share a slot.
#[derive(Default)]
pub struct Compiler {
    slots: FxHashMap<(Scope, String), Slot>,
    /// The labels of each enum field, for the variants that use the field as their tag.
    labels: FxHashMap<Slot, Vec<Label>>,
    fields_compiled: usize,
}

/// Where in a type the compiler is.
#[derive(Clone, Copy)]
struct Position {
    scope: Scope,
    depth: u32,
}

impl Position {
    fn nested(self) -> Self {
        Self {
            depth: self.depth + 1,
            ..self
        }
    }
}

/// The last part of a dotted path, without the underscore that TSDL puts before names.
fn bare_name(name: &str) -> &str {
    let name = name.rsplit('.').next().unwrap_or(name);
    name.strip_prefix('_').unwrap_or(name)
}

impl Compiler {
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn find_slot(&self, scope: Scope, name: &str) -> Option<Slot> {
        self.slots.get(&(scope, name.into())).copied()
    }

    /// Adds the fields of `ty` to `layout`, if the metadata has that type.
    pub fn append(
        &mut self,
        layout: &mut Layout,
        scope: Scope,
        ty: Option<&Type>,
    ) -> Result<(), String> {
        if let Some(ty) = ty {
            self.compile(Position { scope, depth: 0 }, "", ty, layout)?;
        }
        Ok(())
    }

    /// Adds the field `name` to `layout`, and returns the field's alignment in bits.
    fn compile(
        &mut self,
        position: Position,
        name: &str,
        ty: &Type,
        layout: &mut Layout,
    ) -> Result<u32, String> {
        self.fields_compiled += 1;
        if self.fields_compiled > MAX_FIELDS || position.depth > MAX_NESTING {
            return Err(format!(
                "its types have over {MAX_FIELDS} fields, or nest over {MAX_NESTING} deep"
            ));
        }
        let scope = position.scope;
        let next_slot = self.slots.len();
        let slot = *self
            .slots
            .entry((scope, bare_name(name).into()))
            .or_insert(next_slot);

        let mut align = BYTE_BITS;
        let mut kind = FieldKind::Compound;
        let step = match ty {
            Type::Struct { fields, min_align } => {
                return self.compile_struct(position, fields, *min_align, layout);
            }
            Type::Number(number)
            | Type::Enum {
                container: number, ..
            } => {
                if let Type::Enum { labels, .. } = ty {
                    self.labels.insert(slot, labels.clone());
                }
                align = number.align;
                kind = FieldKind::Number(*number);
                let is_clock =
                    scope == Scope::EventHeader && (number.is_clock || name == "timestamp");
                number_step(
                    slot,
                    Number {
                        is_clock,
                        ..*number
                    },
                )
            }
            Type::String => {
                kind = FieldKind::Text;
                Step::String { slot }
            }
            Type::Array { element, length } => {
                let length = match parse_integer(length) {
                    Some(length) => Length::Fixed(length as u64),
                    None => Length::InSlot(self.earlier_field(scope, length)?),
                };
                match element.as_ref() {
                    Type::Number(byte) if byte.bits == BYTE_BITS && byte.align == BYTE_BITS => {
                        kind = if byte.is_text {
                            FieldKind::Text
                        } else {
                            FieldKind::Bytes
                        };
                        Step::Bytes { slot, length }
                    }
                    element => {
                        let mut inner = Layout::default();
                        align = self.compile(position.nested(), name, element, &mut inner)?;
                        layout.steps.push(Step::Align { bits: align });
                        Step::Repeat {
                            length,
                            element: inner.steps,
                        }
                    }
                }
            }
            Type::Variant { tag, options } => {
                // The chosen option aligns itself.
                align = 1;
                self.compile_variant(position, tag, options)?
            }
            Type::RangedVariant { tag, options } => {
                align = 1;
                let tag = self.earlier_field(scope, tag)?;
                let mut arms = Vec::new();
                for RangedOption {
                    first,
                    last,
                    member,
                } in options
                {
                    let mut inner = Layout::default();
                    self.compile(position.nested(), &member.name, &member.ty, &mut inner)?;
                    arms.push(Arm {
                        first: *first,
                        last: *last,
                        steps: inner.steps,
                    });
                }
                Step::Variant { tag, arms }
            }
        };
        layout.steps.push(step);
        layout.fields.push(Field {
            name: bare_name(name).into(),
            slot,
            kind,
        });
        Ok(align)
    }

    /// Returns the struct's alignment, which is the largest of its fields'.
    fn compile_struct(
        &mut self,
        position: Position,
        fields: &[Member],
        min_align: u32,
        layout: &mut Layout,
    ) -> Result<u32, String> {
        let first_step = layout.steps.len();
        let mut align = min_align;
        for field in fields {
            align = align.max(self.compile(position.nested(), &field.name, &field.ty, layout)?);
        }
        // Saves a step for each event where the first field already aligns far enough.
        let starts_on_byte = matches!(layout.steps.get(first_step), Some(Step::ByteAligned { .. }));
        let implied_align = if starts_on_byte { BYTE_BITS } else { 1 };
        if align > implied_align {
            layout.steps.insert(first_step, Step::Align { bits: align });
        }
        Ok(align)
    }

    fn compile_variant(
        &mut self,
        position: Position,
        tag: &str,
        options: &[Member],
    ) -> Result<Step, String> {
        let tag = self.earlier_field(position.scope, tag)?;
        let mut arms = Vec::new();
        for label in self.labels.get(&tag).cloned().unwrap_or_default() {
            let mut inner = Layout::default();
            let wanted = bare_name(&label.name);
            if let Some(option) = options
                .iter()
                .find(|option| bare_name(&option.name) == wanted)
            {
                self.compile(position.nested(), &option.name, &option.ty, &mut inner)?;
            }
            arms.push(Arm {
                first: label.first,
                last: label.last,
                steps: inner.steps,
            });
        }
        Ok(Step::Variant { tag, arms })
    }

    /// Finds an array's length or a variant's tag, in `scope` or else in the scopes before an event.
    fn earlier_field(&self, scope: Scope, name: &str) -> Result<Slot, String> {
        [
            scope,
            Scope::EventContext,
            Scope::ChannelContext,
            Scope::EventHeader,
            Scope::Packet,
        ]
        .into_iter()
        .find_map(|scope| self.find_slot(scope, bare_name(name)))
        .ok_or_else(|| format!("{name} is not an earlier field"))
    }
}

fn number_step(slot: Slot, number: Number) -> Step {
    let is_whole_bytes = number.align == BYTE_BITS && number.bits.is_multiple_of(BYTE_BITS);
    if is_whole_bytes && !number.is_big_endian && !number.is_clock {
        Step::ByteAligned {
            slot,
            unused_bits: u64::BITS - number.bits,
        }
    } else {
        Step::Number { slot, number }
    }
}
