//! Decodes the fields in a CTF packet, by running the steps of a compiled [`Layout`].
//!
//! This is the import's inner loop. A method that returns `None` has found the packet damaged.

use super::layout::{Field, FieldKind, Layout, Length, Slot, Step};
use super::types::Number;

/// Spare bytes after a packet's contents, so that any field can be read with one 8-byte load.
pub const PADDING_BYTES: usize = 8;

/// A position in a packet, and the latest value of each field.
#[derive(Default)]
pub struct Decoder {
    /// The packet's contents, and then [`PADDING_BYTES`] more.
    pub packet: Vec<u8>,
    /// The offset of the next field, in bits.
    pub bit: usize,
    /// Where the packet's contents end.
    pub end_bit: usize,
    /// Indexed by slot. For a string or a byte array, the high half is its offset in `packet` and the
    /// low half is its length.
    pub values: Vec<u64>,
    /// The trace's clock, in cycles.
    pub clock: u64,
}

impl Decoder {
    /// The value of a string or a byte array.
    pub fn bytes(&self, slot: Slot) -> &[u8] {
        let start = (self.values[slot] >> 32) as usize;
        let length = self.values[slot] as u32 as usize;
        self.packet.get(start..start + length).unwrap_or_default()
    }

    /// As [`Self::bytes`], up to the first NUL.
    pub fn text(&self, slot: Slot) -> &[u8] {
        self.bytes(slot)
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    /// Reads the fields of `layout` into their slots.
    #[inline(always)]
    pub fn decode(&mut self, layout: &Layout) -> Option<()> {
        for step in &layout.steps {
            // `run` is recursive and cannot be inlined, so the common step bypasses it.
            match *step {
                Step::ByteAligned { slot, unused_bits } => {
                    self.read_byte_aligned(slot, unused_bits)?
                }
                _ => self.run(step)?,
            }
        }
        (self.bit <= self.end_bit).then_some(())
    }

    fn run(&mut self, step: &Step) -> Option<()> {
        match step {
            Step::ByteAligned { slot, unused_bits } => {
                self.read_byte_aligned(*slot, *unused_bits)?
            }
            Step::Align { bits } => self.align(*bits),
            Step::Number { slot, number } => self.read_number(*slot, number)?,
            Step::String { slot } => {
                let rest = self.packet.get(self.bit.div_ceil(8)..)?;
                let nul = rest.iter().position(|&byte| byte == 0)?;
                self.read_bytes(*slot, nul + 1);
            }
            Step::Bytes { slot, length } => self.read_bytes(*slot, self.length(*length)?),
            Step::Repeat { length, element } => {
                for _ in 0..self.length(*length)? {
                    let start = self.bit;
                    for step in element {
                        self.run(step)?;
                    }
                    // Nested arrays of empty elements could otherwise loop almost for ever.
                    if self.bit == start {
                        break;
                    }
                }
            }
            Step::Variant { tag, arms } => {
                let tag = i128::from(self.values[*tag]);
                let arm = arms
                    .iter()
                    .find(|arm| (arm.first..=arm.last).contains(&tag))?;
                for step in &arm.steps {
                    self.run(step)?;
                }
            }
        }
        Some(())
    }

    /// The 8 bytes from the one that holds the current bit.
    #[inline(always)]
    fn peek_word(&self) -> Option<u64> {
        Some(u64::from_le_bytes(
            *self.packet.get(self.bit / 8..)?.first_chunk()?,
        ))
    }

    /// An alignment that is not a power of two is invalid, and is ignored.
    #[inline(always)]
    fn align(&mut self, bits: u32) {
        if bits.is_power_of_two() {
            let mask = bits as usize - 1;
            self.bit = (self.bit + mask) & !mask;
        }
    }

    #[inline(always)]
    fn read_byte_aligned(&mut self, slot: Slot, unused_bits: u32) -> Option<()> {
        self.bit = self.bit.next_multiple_of(8);
        self.values[slot] = self.peek_word()? & (u64::MAX >> unused_bits);
        self.bit += 64 - unused_bits as usize;
        Some(())
    }

    #[inline(always)]
    fn read_number(&mut self, slot: Slot, number: &Number) -> Option<()> {
        self.align(number.align);
        let shift = self.bit % 8;
        let mask = u64::MAX >> (64 - number.bits);
        let mut value = self.peek_word()? >> shift;
        if shift + number.bits as usize > 64 {
            let ninth_byte = *self.packet.get(self.bit / 8 + 8)?;
            value |= u64::from(ninth_byte) << (64 - shift);
        }
        value &= mask;
        if number.is_big_endian {
            value = value.swap_bytes() >> (64 - number.bits);
        }
        self.values[slot] = value;
        self.bit += number.bits as usize;
        if number.is_clock {
            // A short timestamp replaces the clock's low bits, and has wrapped if they went down.
            let carry = if value < self.clock & mask {
                mask.wrapping_add(1)
            } else {
                0
            };
            self.clock = (self.clock & !mask | value).wrapping_add(carry);
        }
        Some(())
    }

    #[inline(always)]
    fn read_bytes(&mut self, slot: Slot, length: usize) {
        let start = self.bit.div_ceil(8);
        self.values[slot] = (start as u64) << 32 | length as u64;
        self.bit = 8 * (start + length);
    }

    /// An array's length. `None` if the packet has not even a bit left for each element.
    fn length(&self, length: Length) -> Option<usize> {
        let elements = match length {
            Length::Fixed(elements) => elements as usize,
            Length::InSlot(slot) => self.values[slot] as usize,
        };
        (elements <= self.end_bit.saturating_sub(self.bit)).then_some(elements)
    }

    /// The latest values of `fields`, as `size = 4, path = "a"`.
    pub fn describe(&self, fields: &[Field]) -> String {
        // The length fields that LTTng adds for sequences start with an underscore.
        let shown = fields.iter().filter(|field| !field.name.starts_with('_'));
        let entries: Vec<_> = shown
            .map(|field| format!("{} = {}", field.name, self.format_value(field)))
            .collect();
        entries.join(", ")
    }

    fn format_value(&self, field: &Field) -> String {
        match field.kind {
            FieldKind::Text => format!("\"{}\"", String::from_utf8_lossy(self.text(field.slot))),
            FieldKind::Bytes => hex::encode(self.bytes(field.slot)),
            FieldKind::Compound => "…".into(),
            FieldKind::Number(number) => format_number(self.values[field.slot], number),
        }
    }
}

fn format_number(value: u64, number: Number) -> String {
    if number.is_float && number.bits == 32 {
        f32::from_bits(value as u32).to_string()
    } else if number.is_float {
        f64::from_bits(value).to_string()
    } else if number.is_hex {
        format!("{value:#x}")
    } else if number.is_signed {
        let unused_bits = 64 - number.bits;
        let sign_extended = (value as i64) << unused_bits >> unused_bits;
        sign_extended.to_string()
    } else {
        value.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::super::layout::{Compiler, Scope};
    use super::super::tsdl;
    use super::*;

    /// A decoder at the start of `packet`, and the layout of a struct that has `fields`.
    fn prepare(scope: Scope, fields: &str, packet: &[u8]) -> (Decoder, Layout) {
        let document = tsdl::parse(&format!(
            "typealias integer {{ size = 8; }} := u8; event {{ fields := struct {{ {fields} }}; }};"
        ));
        let mut compiler = Compiler::default();
        let mut layout = Layout::default();
        compiler
            .append(&mut layout, scope, document.blocks[0].ty("fields"))
            .unwrap();
        let decoder = Decoder {
            packet: [packet, &[0; PADDING_BYTES]].concat(),
            end_bit: 8 * packet.len(),
            values: vec![0; compiler.slot_count()],
            ..Decoder::default()
        };
        (decoder, layout)
    }

    fn describe(fields: &str, packet: &[u8]) -> Option<String> {
        let (mut decoder, layout) = prepare(Scope::Payload, fields, packet);
        decoder.decode(&layout)?;
        Some(decoder.describe(&layout.fields))
    }

    #[test]
    fn bit_fields_signs_and_byte_orders_are_honoured() {
        let fields = "integer { size = 3; } _low; integer { size = 5; signed = 1; } _high;
                      integer { size = 16; byte_order = be; base = 16; } _port; string _name;";
        assert_eq!(
            describe(fields, b"\xf5\x12\x34ab\0").unwrap(),
            r#"low = 5, high = -2, port = 0x1234, name = "ab""#
        );
    }

    #[test]
    fn a_sequence_must_fit_in_its_packet() {
        let fields = "u8 __data_length; u8 _data[__data_length];";
        assert_eq!(describe(fields, &[2, 0xab, 0xcd]).unwrap(), "data = abcd");
        assert_eq!(describe(fields, &[3, 0xab, 0xcd]), None);
    }

    #[test]
    fn a_short_timestamp_that_goes_down_has_wrapped() {
        let (mut decoder, layout) = prepare(Scope::EventHeader, "u8 timestamp;", &[0xf8, 0x02]);
        decoder.clock = 0x1f0;
        for expected in [0x1f8, 0x202] {
            decoder.decode(&layout).unwrap();
            assert_eq!(decoder.clock, expected);
        }
    }
}
