//! The destination of a report: a writer, the format that the user chose, and what the terminal allows.

use std::borrow::Cow;
use std::io::{self, Write};

use taillight_analysis::Trust;

// ANSI styles.
const BOLD: &str = "1";
const DIM: &str = "2";
const YELLOW: &str = "33";

const NO_BREAK: &str = "\u{a0}";

/// The output format: text, or what `--json` or `--csv` chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Csv,
}

/// Where a view prints. Its methods pass all text through [`printable`].
pub struct Screen<'a> {
    pub out: &'a mut dyn Write,
    pub format: Format,
    /// The terminal's columns. Without a terminal they are `COLUMNS`, or `None`, and then no line is cut.
    pub width: Option<usize>,
    pub colour: bool,
}

/// Escapes the characters that would control a terminal or reorder a line. Names come from the target,
/// and may hold anything.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Control characters, Unicode's line and paragraph separators, and its bidirectional controls.
fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Screen<'_> {
    fn styled(&mut self, style: &str, text: &str) -> io::Result<()> {
        let text = printable(text);
        if self.colour {
            writeln!(self.out, "\x1b[{style}m{text}\x1b[0m")
        } else {
            writeln!(self.out, "{text}")
        }
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", printable(text))
    }

    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        self.styled(BOLD, text)
    }

    /// A heading after an empty line.
    pub(crate) fn section(&mut self, heading: &str) -> io::Result<()> {
        self.line("")?;
        self.heading(heading)
    }

    /// A dimmed line.
    pub(crate) fn note(&mut self, text: &str) -> io::Result<()> {
        self.styled(DIM, text)
    }

    /// Prints `text` after `lead`, and wraps it to the width with its lines aligned.
    pub(crate) fn paragraph(&mut self, lead: &str, text: &str) -> io::Result<()> {
        for line in self.wrapped(lead, text) {
            self.line(&line)?;
        }
        Ok(())
    }

    /// As [`Self::paragraph`], in the colour of a warning.
    pub(crate) fn warning(&mut self, lead: &str, text: &str) -> io::Result<()> {
        for line in self.wrapped(lead, text) {
            self.styled(YELLOW, &line)?;
        }
        Ok(())
    }

    fn wrapped(&self, lead: &str, text: &str) -> Vec<String> {
        let indent = " ".repeat(lead.chars().count());
        let options = textwrap::Options::new(self.width.unwrap_or(usize::MAX))
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(lead)
            .subsequent_indent(&indent);
        // A figure stays on one line with its unit.
        let mut text = printable(text).into_owned();
        for unit in [" ns", " µs", " ms", " s,", " s.", " s "] {
            text = text.replace(unit, &unit.replacen(' ', NO_BREAK, 1));
        }
        let lines = textwrap::wrap(&text, options).into_iter();
        lines.map(|line| line.replace(NO_BREAK, " ")).collect()
    }

    pub(crate) fn indented_lines(&mut self, lines: &[String]) -> io::Result<()> {
        for line in lines {
            self.line(&format!("  {line}"))?;
        }
        Ok(())
    }

    pub(crate) fn warnings(&mut self, trust: &Trust) -> io::Result<()> {
        if !trust.warnings.is_empty() {
            self.line("")?;
        }
        for warning in &trust.warnings {
            self.warning("warning: ", warning)?;
        }
        Ok(())
    }
}
