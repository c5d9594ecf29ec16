//! Turns a type into steps that decode it. Each field's value goes to a numbered slot.

use rustc_hash::FxHashMap;

use super::tsdl::{self, Number, Type};

const MOST_STEPS: usize = 1 << 20;
const DEEPEST: u32 = 64;

#[derive(Clone, Copy)]
enum Length {
    Fixed(u64),
    Slot(usize),
}

enum Step {
    /// A whole little-endian number that is aligned to a byte, with the bits that it lacks of 64.
    Plain(usize, u32),
    Number(usize, Number),
    Align(u32),
    /// The slots of these two hold the offset times 2^32, plus the length.
    Text(usize),
    Bytes(usize, Length),
    Repeat(Length, Vec<Step>),
    Choose(usize, Vec<(i128, i128, Vec<Step>)>),
}

#[derive(Clone, Copy)]
pub enum Show {
    Number(Number),
    Text,
    Bytes,
    /// An array or a variant.
    Other,
}

#[derive(Default)]
pub struct Layout {
    steps: Vec<Step>,
    /// Each field's name, slot and kind.
    pub fields: Vec<(String, usize, Show)>,
}

/// Gives fields of one name in one scope one slot.
#[derive(Default)]
pub struct Slots {
    known: FxHashMap<(&'static str, String), usize>,
    labels: FxHashMap<usize, Vec<(String, i128, i128)>>,
    steps: usize,
}

fn bare(name: &str) -> &str {
    let name = name.rsplit('.').next().unwrap_or(name);
    name.strip_prefix('_').unwrap_or(name)
}

impl Slots {
    pub fn count(&self) -> usize {
        self.known.len()
    }

    pub fn find(&self, scope: &'static str, name: &str) -> Option<usize> {
        self.known.get(&(scope, name.into())).copied()
    }

    /// Returns the alignment.
    fn compile(
        &mut self,
        scope: &'static str,
        name: &str,
        kind: &Type,
        into: &mut Layout,
        depth: u32,
    ) -> Result<u32, String> {
        self.steps += 1;
        if self.steps > MOST_STEPS || depth > DEEPEST {
            return Err(format!(
                "its types have over {MOST_STEPS} fields, or nest over {DEEPEST} deep"
            ));
        }
        let next = self.known.len();
        let slot = *self.known.entry((scope, bare(name).into())).or_insert(next);
        let earlier = |name: &str| {
            [scope, "context", "header", "packet"]
                .iter()
                .find_map(|scope| self.find(scope, bare(name)))
                .ok_or_else(|| format!("{name} is not an earlier field"))
        };
        let (step, show, align) = match kind {
            Type::Number(number) | Type::Enum(number, _) => {
                if let Type::Enum(_, labels) = kind {
                    self.labels.insert(slot, labels.clone());
                }
                let is_clock = scope == "header" && (number.is_clock || name == "timestamp");
                let is_plain =
                    number.align == 8 && number.bits % 8 == 0 && !number.is_big_endian && !is_clock;
                let step = if is_plain {
                    Step::Plain(slot, 64 - number.bits)
                } else {
                    Step::Number(
                        slot,
                        Number {
                            is_clock,
                            ..*number
                        },
                    )
                };
                (step, Show::Number(*number), number.align)
            }
            Type::Text => (Step::Text(slot), Show::Text, 8),
            Type::Struct(fields, least) => {
                let (start, mut align) = (into.steps.len(), *least);
                for (name, kind) in fields {
                    align = align.max(self.compile(scope, name, kind, into, depth + 1)?);
                }
                // Most steps align themselves to a byte.
                if align > 8
                    || (align > 1 && !matches!(into.steps.get(start), Some(Step::Plain(..))))
                {
                    into.steps.insert(start, Step::Align(align));
                }
                return Ok(align);
            }
            Type::Array(element, length) => {
                let length = tsdl::number(length).map_or_else(
                    || earlier(length).map(Length::Slot),
                    |length| Ok(Length::Fixed(length as u64)),
                )?;
                if let Type::Number(Number {
                    bits: 8,
                    align: 8,
                    is_text,
                    ..
                }) = **element
                {
                    (
                        Step::Bytes(slot, length),
                        if is_text { Show::Text } else { Show::Bytes },
                        8,
                    )
                } else {
                    let mut inner = Layout::default();
                    let align = self.compile(scope, name, element, &mut inner, depth + 1)?;
                    into.steps.push(Step::Align(align));
                    (Step::Repeat(length, inner.steps), Show::Other, align)
                }
            }
            Type::Variant(tag, options) => {
                let (tag, mut arms) = (earlier(tag)?, Vec::new());
                for (label, first, last) in self.labels.get(&tag).cloned().unwrap_or_default() {
                    let mut inner = Layout::default();
                    if let Some((name, kind)) = options
                        .iter()
                        .find(|option| bare(&option.0) == bare(&label))
                    {
                        self.compile(scope, name, kind, &mut inner, depth + 1)?;
                    }
                    arms.push((first, last, inner.steps));
                }
                (Step::Choose(tag, arms), Show::Other, 1)
            }
        };
        into.steps.push(step);
        into.fields.push((bare(name).into(), slot, show));
        Ok(align)
    }

    /// Adds the fields of `kind`, if there is one, to `layout`.
    pub fn extend(
        &mut self,
        layout: &mut Layout,
        scope: &'static str,
        kind: Option<&std::rc::Rc<Type>>,
    ) -> Result<(), String> {
        kind.map_or(Ok(0), |kind| self.compile(scope, "", kind, layout, 0))
            .map(drop)
    }
}

/// A position in a packet, and what has been read there.
#[derive(Default)]
pub struct Decoding {
    /// It has eight spare bytes at the end.
    pub packet: Vec<u8>,
    pub bit: usize,
    pub end_bit: usize,
    pub values: Vec<u64>,
    pub clock: u64,
}

impl Decoding {
    pub fn bytes(&self, slot: usize) -> &[u8] {
        let (start, length) = (
            (self.values[slot] >> 32) as usize,
            self.values[slot] as u32 as usize,
        );
        self.packet.get(start..start + length).unwrap_or_default()
    }

    pub fn text(&self, slot: usize) -> &[u8] {
        self.bytes(slot)
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    #[inline(always)]
    fn word(&self) -> Option<u64> {
        Some(u64::from_le_bytes(
            *self.packet.get(self.bit / 8..)?.first_chunk()?,
        ))
    }

    #[inline(always)]
    pub fn decode(&mut self, layout: &Layout) -> Option<()> {
        for step in &layout.steps {
            match *step {
                Step::Plain(slot, lacking) => self.plain(slot, lacking)?,
                _ => self.step(step)?,
            }
        }
        (self.bit <= self.end_bit).then_some(())
    }

    #[inline(always)]
    fn plain(&mut self, slot: usize, lacking: u32) -> Option<()> {
        self.bit = self.bit.next_multiple_of(8);
        self.values[slot] = self.word()? & u64::MAX >> lacking;
        self.bit += 64 - lacking as usize;
        Some(())
    }

    #[inline(always)]
    fn align(&mut self, bits: u32) {
        self.bit = if bits.is_power_of_two() {
            (self.bit + bits as usize - 1) & !(bits as usize - 1)
        } else {
            self.bit
        };
    }

    fn length(&self, length: Length) -> Option<usize> {
        let length = match length {
            Length::Fixed(length) => length,
            Length::Slot(slot) => self.values[slot],
        };
        Some(length as usize).filter(|&length| length <= self.end_bit.saturating_sub(self.bit))
    }

    fn step(&mut self, step: &Step) -> Option<()> {
        match step {
            Step::Plain(slot, lacking) => self.plain(*slot, *lacking)?,
            Step::Align(bits) => self.align(*bits),
            Step::Number(slot, number) => {
                self.align(number.align);
                let (shift, mask) = (self.bit % 8, u64::MAX >> (64 - number.bits));
                let ninth = if shift + number.bits as usize > 64 {
                    u64::from(*self.packet.get(self.bit / 8 + 8)?) << (64 - shift)
                } else {
                    0
                };
                let value = (self.word()? >> shift | ninth) & mask;
                let value = if number.is_big_endian {
                    value.swap_bytes() >> (64 - number.bits)
                } else {
                    value
                };
                (self.values[*slot], self.bit) = (value, self.bit + number.bits as usize);
                if number.is_clock {
                    // A short timestamp gives the low bits, and has wrapped if they went down.
                    let wrap = if value < self.clock & mask {
                        mask.wrapping_add(1)
                    } else {
                        0
                    };
                    self.clock = (self.clock & !mask | value).wrapping_add(wrap);
                }
            }
            Step::Text(slot) | Step::Bytes(slot, _) => {
                let start = self.bit.div_ceil(8);
                let length = match step {
                    Step::Bytes(_, length) => self.length(*length)?,
                    _ => {
                        self.packet
                            .get(start..)?
                            .iter()
                            .position(|&byte| byte == 0)?
                            + 1
                    }
                };
                (self.values[*slot], self.bit) =
                    ((start as u64) << 32 | length as u64, 8 * (start + length));
            }
            Step::Repeat(length, steps) => {
                for _ in 0..self.length(*length)? {
                    let before = self.bit;
                    steps.iter().try_for_each(|step| self.step(step))?;
                    if self.bit == before {
                        break;
                    }
                }
            }
            Step::Choose(tag, arms) => {
                let tag = i128::from(self.values[*tag]);
                arms.iter()
                    .find(|arm| (arm.0..=arm.1).contains(&tag))?
                    .2
                    .iter()
                    .try_for_each(|step| self.step(step))?;
            }
        }
        Some(())
    }

    /// As `size = 4, path = "a"`.
    pub fn describe(&self, fields: &[(String, usize, Show)]) -> String {
        let field = |(name, slot, show): &(String, usize, Show)| {
            let value = self.values[*slot];
            let text = match *show {
                Show::Text => format!("\"{}\"", String::from_utf8_lossy(self.text(*slot))),
                Show::Bytes => hex::encode(self.bytes(*slot)),
                Show::Other => "…".into(),
                Show::Number(Number {
                    is_float: true,
                    bits: 32,
                    ..
                }) => f32::from_bits(value as u32).to_string(),
                Show::Number(Number { is_float: true, .. }) => f64::from_bits(value).to_string(),
                Show::Number(Number { is_hex: true, .. }) => format!("{value:#x}"),
                Show::Number(Number {
                    signed: true, bits, ..
                }) => ((value as i64) << (64 - bits) >> (64 - bits)).to_string(),
                Show::Number(_) => value.to_string(),
            };
            format!("{name} = {text}")
        };
        // LTTng's own lengths of sequences have an underscore.
        fields
            .iter()
            .filter(|field| !field.0.starts_with('_'))
            .map(field)
            .collect::<Vec<_>>()
            .join(", ")
    }
}
