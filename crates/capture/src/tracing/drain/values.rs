//! Turns the records of `--value` into events.

use taillight_recording::{FunctionId, NameKind, Track, Value};
use taillight_runtime::abi::{TEXT_BYTES, marker};
use taillight_symbols::{ValueKind, ValueLocation};

use super::context::DrainContext;
use crate::tracing::ring::RawEvent;

/// What one thread has written of its next value.
#[derive(Default)]
pub struct ValueParts {
    text: Vec<u8>,
    /// The id in the recording of each value's name, once it has been needed.
    names: Vec<Option<FunctionId>>,
}

impl ValueParts {
    /// Takes a [`marker::TEXT`].
    pub fn take_text(&mut self, bytes: u32) {
        if self.text.len() < TEXT_BYTES {
            self.text.extend(bytes.to_le_bytes());
        }
    }

    /// Takes a [`marker::VALUE`] or [`marker::UNREADABLE`]. Returns `None` if it names no value.
    pub fn take_value(
        &mut self,
        event: RawEvent,
        high_half: u32,
        track: &mut Track,
        context: &DrainContext,
    ) -> Option<()> {
        let id = (event.what - marker::VALUE) as usize % 256;
        let values = &context.plan.selection.values;
        let named = values.get(id)?;
        self.names.resize(values.len(), None);
        if self.names[id].is_none() {
            self.names[id] = context
                .writer
                .builder
                .label(NameKind::Value, named.name.clone());
        }
        let bits = u64::from(high_half) << 32 | u64::from(event.value);
        let value = match event.what >= marker::UNREADABLE {
            true => Value::Unreadable,
            false => interpret(bits, &self.text, &named.location),
        };
        track.push_value(event.time, self.names[id]?, value);
        self.text.clear();
        Some(())
    }
}

/// For a text, `bits` is its length.
fn interpret<'a>(bits: u64, text: &'a [u8], location: &ValueLocation) -> Value<'a> {
    let unused_bits = 64 - 8 * u32::from(location.bytes);
    let text_of =
        |capacity: usize| Value::Text(&text[..text.len().min(bits as usize).min(capacity)]);
    match location.kind {
        ValueKind::Signed => Value::Signed((bits << unused_bits) as i64 >> unused_bits),
        ValueKind::Unsigned => Value::Unsigned(bits << unused_bits >> unused_bits),
        ValueKind::Address => Value::Address(bits),
        ValueKind::Text => text_of(TEXT_BYTES),
        ValueKind::CharArray { capacity, .. } => text_of(capacity as usize),
        // An `int` leaves the high half of its register zero, even if it is negative.
        ValueKind::Untyped if bits >> 32 == 0 => Value::Signed((bits as i32).into()),
        ValueKind::Untyped => Value::Signed(bits as i64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bits: u64, bytes: u8, kind: ValueKind) -> Value<'static> {
        let location = ValueLocation {
            at_return: true,
            register: 0,
            offsets: Vec::new(),
            bytes,
            kind,
        };
        interpret(bits, b"hello\0\0\0", &location)
    }

    #[test]
    fn the_bits_above_a_narrow_value_do_not_count() {
        assert_eq!(
            read(0xdead_0000_ffff, 2, ValueKind::Signed),
            Value::Signed(-1)
        );
        assert_eq!(
            read(0xdead_0000_ffff, 2, ValueKind::Unsigned),
            Value::Unsigned(0xffff)
        );
    }

    #[test]
    fn an_untyped_register_shows_a_negative_int_or_long() {
        assert_eq!(read(0xffff_fffe, 8, ValueKind::Untyped), Value::Signed(-2));
        assert_eq!(read(u64::MAX, 8, ValueKind::Untyped), Value::Signed(-1));
        assert_eq!(read(1 << 40, 8, ValueKind::Untyped), Value::Signed(1 << 40));
    }

    #[test]
    fn a_full_array_of_characters_ends_at_its_capacity() {
        assert_eq!(read(5, 8, ValueKind::Text), Value::Text(b"hello"));
        let array = ValueKind::CharArray {
            offset: 0,
            capacity: 4,
        };
        assert_eq!(read(5, 8, array), Value::Text(b"hell"));
    }
}
