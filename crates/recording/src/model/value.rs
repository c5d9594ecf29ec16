//! The values that `--value` records for a call.
//!
//! An [`Event`] is small and `Copy`, which every analysis's hot loop relies on. So a text travels as
//! [`Event::TextPiece`]s, followed by the [`Event::CallValue`] that gives its length. A table of
//! texts with ids was rejected, because a program may have millions of distinct ones.

use std::fmt::{self, Write};

use super::event::{Event, TEXT_PIECE_BYTES, ValueForm};
use super::ids::FunctionId;

/// A longer text is cut to this length.
pub const MAX_TEXT_BYTES: usize = 128;

/// An argument or a return value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Signed(i64),
    Unsigned(u64),
    Address(u64),
    /// Any bytes, without the NUL that ended them.
    Text(&'a [u8]),
    /// A pointer on the way to the value was bad.
    Unreadable,
}

impl Value<'_> {
    /// The events that give this value to the innermost open call, under `name`.
    pub fn events(self, name: FunctionId) -> impl Iterator<Item = Event> {
        let text = match self {
            Self::Text(text) => &text[..text.len().min(MAX_TEXT_BYTES)],
            _ => &[],
        };
        let (form, bits) = match self {
            Self::Signed(number) => (ValueForm::Signed, number as u64),
            Self::Unsigned(number) => (ValueForm::Unsigned, number),
            Self::Address(address) => (ValueForm::Address, address),
            Self::Text(_) => (ValueForm::Text, text.len() as u64),
            Self::Unreadable => (ValueForm::Unreadable, 0),
        };
        let pieces = text.chunks(TEXT_PIECE_BYTES).map(|bytes| {
            let mut piece = [0; TEXT_PIECE_BYTES];
            piece[..bytes.len()].copy_from_slice(bytes);
            Event::TextPiece(piece)
        });
        pieces.chain([Event::CallValue { name, form, bits }])
    }
}

/// In a text, a backslash is doubled and a byte that is not UTF-8 is `\xNN`, so that different
/// texts read differently.
impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Signed(number) => write!(out, "{number}"),
            Self::Unsigned(number) => write!(out, "{number}"),
            Self::Address(address) => write!(out, "{address:#x}"),
            Self::Unreadable => out.write_str("[unreadable]"),
            Self::Text(text) => {
                for chunk in text.utf8_chunks() {
                    for character in chunk.valid().chars() {
                        if character == '\\' {
                            out.write_char('\\')?;
                        }
                        out.write_char(character)?;
                    }
                    for byte in chunk.invalid() {
                        write!(out, "\\x{byte:02x}")?;
                    }
                }
                Ok(())
            }
        }
    }
}

/// Turns one thread's events back into [`Value`]s.
#[derive(Clone, Debug, Default)]
pub struct ValueReader {
    text: Vec<u8>,
    /// Whether `text` belongs to a value that has been returned.
    is_spent: bool,
}

impl ValueReader {
    /// Takes the thread's next event, and returns the value that it completes, with its name.
    /// Events other than `TextPiece` and `CallValue` may be left out.
    pub fn follow(&mut self, event: Event) -> Option<(FunctionId, Value<'_>)> {
        if std::mem::take(&mut self.is_spent) {
            self.text.clear();
        }
        match event {
            Event::TextPiece(piece) if self.text.len() < MAX_TEXT_BYTES => {
                self.text.extend(piece);
                None
            }
            Event::CallValue { name, form, bits } => {
                self.is_spent = true;
                let value = match form {
                    ValueForm::Signed => Value::Signed(bits as i64),
                    ValueForm::Unsigned => Value::Unsigned(bits),
                    ValueForm::Address => Value::Address(bits),
                    ValueForm::Text => match self.text.get(..bits as usize) {
                        Some(text) => Value::Text(text),
                        None => Value::Unreadable,
                    },
                    ValueForm::Unreadable => Value::Unreadable,
                };
                Some((name, value))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_from_their_events_and_long_texts_are_cut() {
        let long = [b'x'; 200];
        let values = [
            (Value::Signed(-3), "-3".to_string()),
            (Value::Unsigned(u64::MAX), u64::MAX.to_string()),
            (Value::Address(255), "0xff".into()),
            (Value::Text(&long), "x".repeat(MAX_TEXT_BYTES)),
            (Value::Text(b""), String::new()),
            (Value::Text(b"\\x \xff \xc3\xa9"), r"\\x \xff é".into()),
            (Value::Unreadable, "[unreadable]".into()),
        ];
        let mut reader = ValueReader::default();
        for (value, expected) in values {
            let read: Vec<String> = value
                .events(FunctionId(1))
                .filter_map(|event| Some(reader.follow(event)?.1.to_string()))
                .collect();
            assert_eq!(read, [expected]);
        }
    }
}
