//! Imports folded stacks, the input of flame graphs: one stack a line, as `outer;inner 12`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::{EventSource, FunctionId, NameKind};

use super::untimed;
use super::warnings::{cut_short, warn_incomplete};
use crate::error::{Error, refuse};

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_FRAMES: usize = 4096;
const MAX_COUNT: f64 = 1e18;
/// How many lines [`looks_like_folded`] reads.
const SNIFFED_LINES: usize = 20;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// The format has no processes or threads, so every sample goes to this one.
const PID: u32 = 0;

/// One line of the file.
#[derive(Debug, PartialEq)]
struct Line<'a> {
    /// Function names between semicolons, outermost first.
    stack: &'a str,
    count: u64,
}

impl<'a> Line<'a> {
    /// Some tools write fractional counts, which are rounded.
    fn parse(text: &'a str) -> Option<Self> {
        let (stack, count) = text.rsplit_once(char::is_whitespace)?;
        let count: f64 = count.parse().ok()?;
        if !(0.0..MAX_COUNT).contains(&count) || stack.contains('\0') {
            return None;
        }
        Some(Self {
            stack,
            count: count.round() as u64,
        })
    }

    fn names_innermost_first(&self) -> impl Iterator<Item = &'a str> {
        let names = self.stack.rsplit(';').map(str::trim);
        names.map(|name| if name.is_empty() { "[unknown]" } else { name })
    }
}

/// Whether one of the file's first lines is a stack of several frames.
pub fn looks_like_folded(path: &Path) -> bool {
    let Ok(file) = File::open(path) else {
        return false;
    };
    BufReader::new(DecodeReaderBytes::new(file).take(MAX_LINE_BYTES))
        .lines()
        .map_while(Result::ok)
        .take(SNIFFED_LINES)
        .any(|text| Line::parse(text.trim()).is_some_and(|line| line.stack.contains(';')))
}

/// Returns `None` if the file does not start with a folded stack, and so is of another format.
pub fn import(file: File) -> Result<Option<EventSource>, Error> {
    let mut reader = BufReader::new(DecodeReaderBytes::new(file));
    let mut writer = ImportWriter::new("folded stacks", Vec::new())?;
    untimed::define_sampler(&writer);
    writer.rename(PID, PID, b"all", untimed::TIME);

    let mut bytes = Vec::new();
    let mut functions = FxHashMap::default();
    let mut has_stacks = false;
    for number in 1_u64.. {
        bytes.clear();
        let mut limited = (&mut reader).take(MAX_LINE_BYTES);
        if limited.read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
        if text.is_empty() || text.starts_with("# ") {
            continue;
        }

        let is_too_long = bytes.len() as u64 == MAX_LINE_BYTES;
        let parsed = if is_too_long { None } else { Line::parse(text) };
        let Some(line) = parsed else {
            if !has_stacks {
                return Ok(None);
            }
            if is_too_long {
                return refuse(format!(
                    "line {number} is longer than the limit of {MAX_LINE_BYTES} bytes"
                ));
            }
            if bytes.ends_with(b"\n") {
                return refuse(format!(
                    "line {number} does not end in a space and a count, as folded stacks do"
                ));
            }
            warn_incomplete(&writer, cut_short("the last line"));
            break;
        };
        if text.contains('\r') {
            return refuse(format!(
                "line {number} holds a carriage return. End lines with LF or CRLF"
            ));
        }
        if line.names_innermost_first().count() > MAX_FRAMES {
            return refuse(format!(
                "line {number} is deeper than the limit of {MAX_FRAMES} frames"
            ));
        }
        write_line(&line, &mut functions, &mut writer)?;
        has_stacks = true;
    }
    if !has_stacks {
        return Ok(None);
    }
    Ok(Some(writer.finish()?))
}

/// `functions` caches the id of each name. An id is `None` once the recording has run out of ids.
fn write_line(
    line: &Line,
    functions: &mut FxHashMap<String, Option<FunctionId>>,
    writer: &mut ImportWriter,
) -> Result<(), Error> {
    let mut frames = Vec::new();
    for name in line.names_innermost_first() {
        let function = match functions.get(name) {
            Some(&function) => function,
            None => {
                let function = writer.label(NameKind::Function, name.into());
                functions.insert(name.into(), function);
                function
            }
        };
        let Some(function) = function else {
            return refuse("it has too many distinct names");
        };
        frames.push(function);
    }
    let stack = writer.stack_of_functions(frames);
    untimed::push_samples(writer, PID, stack, line.count);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_may_hold_spaces_and_counts_may_have_fractions() {
        let line = Line::parse("main;;operator new(unsigned long) 2.6").unwrap();
        assert_eq!(line.count, 3);
        assert_eq!(
            Vec::from_iter(line.names_innermost_first()),
            ["operator new(unsigned long)", "[unknown]", "main"]
        );
    }

    #[test]
    fn a_line_without_a_usable_count_is_not_a_stack() {
        for text in ["main;f", "main;f -1", "main;f NaN", "main;f 1e18", "a\0b 1"] {
            assert_eq!(Line::parse(text), None, "{text:?}");
        }
    }
}
