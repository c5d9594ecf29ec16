//! Writes a span's chosen fields as one label, without allocating.

use std::fmt::{self, Write};

use taillight_probe::site::LABEL_BYTES;
use tracing_core::field::{Field, Visit};

pub struct Label {
    chosen: &'static [&'static str],
    has_field: bool,
    bytes: [u8; LABEL_BYTES],
    length: usize,
}

impl Label {
    pub fn new(chosen: &'static [&'static str]) -> Self {
        Self {
            chosen,
            has_field: false,
            bytes: [0; LABEL_BYTES],
            length: 0,
        }
    }

    /// `None` unless a chosen field has been visited.
    pub fn text(&self) -> Option<&[u8]> {
        self.has_field.then(|| &self.bytes[..self.length])
    }

    fn add(&mut self, field: &Field, value: fmt::Arguments) {
        if self.chosen.contains(&field.name()) {
            let separator = if self.has_field { " " } else { "" };
            self.has_field = true;
            // A value that fails to format leaves what it has written.
            let _ = write!(self, "{separator}{value}");
        }
    }
}

impl Write for Label {
    /// Keeps what fits, and never fails: a `Display` that meets an error may panic.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = &mut self.bytes[self.length..];
        let length = text.len().min(room.len());
        room[..length].copy_from_slice(&text.as_bytes()[..length]);
        self.length += length;
        Ok(())
    }
}

impl Visit for Label {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format_args!("{value:?}"));
    }
}
