//! Where a report goes.

use std::borrow::Cow;
use std::io::{self, Write};

use taillight_analysis::Trust;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

pub struct Screen<'a> {
    pub out: &'a mut dyn Write,
    pub format: Format,
    /// The terminal's columns. Elsewhere nothing is cut.
    pub width: Option<usize>,
    pub colour: bool,
}

/// Users' text, without the characters that would steer a terminal or reorder a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if steers(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

impl Screen<'_> {
    fn styled(&mut self, style: &str, text: &str) -> io::Result<()> {
        match printable(text) {
            text if self.colour => writeln!(self.out, "\x1b[{style}m{text}\x1b[0m"),
            text => writeln!(self.out, "{text}"),
        }
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", printable(text))
    }

    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        self.styled("1", text)
    }

    pub(crate) fn section(&mut self, heading: &str) -> io::Result<()> {
        self.line("")?;
        self.heading(heading)
    }

    pub(crate) fn note(&mut self, text: &str) -> io::Result<()> {
        self.styled("2", text)
    }

    pub(crate) fn warnings(&mut self, trust: &Trust) -> io::Result<()> {
        if !trust.warnings.is_empty() {
            self.line("")?;
        }
        trust
            .warnings
            .iter()
            .try_for_each(|warning| self.styled("33", &format!("warning: {warning}")))
    }
}
