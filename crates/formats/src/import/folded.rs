//! Imports folded stacks, the input of flame graphs: one stack a line, as `outer;inner 12`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use rustc_hash::FxHashMap;
use taillight_builder::ImportWriter;
use taillight_recording::{EventSource, FunctionId, NameKind};

use super::untimed;
use super::warnings::{cut_short, warn_harmless, warn_incomplete};
use crate::error::{Error, refuse};

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_FRAMES: usize = 4096;
const MAX_COUNT: f64 = 1e18;
const MAX_DECIMALS: i32 = 9;
/// How many lines [`looks_like_folded`] reads.
const SNIFFED_LINES: usize = 20;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// The format has no processes or threads, so every sample goes to this one.
const PID: u32 = 0;

/// One line of the file.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Line<'a> {
    /// Function names between semicolons, outermost first.
    stack: &'a str,
    count: f64,
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (stack, count) = text.rsplit_once(char::is_whitespace)?;
        let count: f64 = count.parse().ok()?;
        let is_valid = (0.0..MAX_COUNT).contains(&count) && !stack.contains('\0');
        is_valid.then_some(Self {
            stack: stack.trim_end(),
            count,
        })
    }

    /// The line without the first of its two counts, if it has two, as those of `difffolded.pl` do.
    fn as_differential(self) -> Option<Self> {
        Some(Self {
            stack: Self::parse(self.stack)?.stack,
            ..self
        })
    }

    /// How many decimals the count needs, up to [`MAX_DECIMALS`].
    fn decimals(self) -> i32 {
        let is_whole = |&decimals: &i32| {
            let scaled = self.count * 10_f64.powi(decimals);
            (scaled - scaled.round()).abs() <= scaled * 1e-12
        };
        (0..MAX_DECIMALS).find(is_whole).unwrap_or(MAX_DECIMALS)
    }

    /// The suffixes `_[i]` (inlined) and `_[j]` (JIT) are removed, so that a function has one name. `_[k]`
    /// (kernel) stays, since some kernel functions have the same names as the C library's.
    fn names_innermost_first(&self) -> impl Iterator<Item = &'a str> {
        self.stack.rsplit(';').map(|name| {
            let name = name.trim();
            match name
                .strip_suffix("_[i]")
                .or(name.strip_suffix("_[j]"))
                .unwrap_or(name)
            {
                "" => "[unknown]",
                name => name,
            }
        })
    }
}

/// What a first pass over the file finds, and the second needs in order to read the counts.
struct FileProperties {
    /// Whether every line has two counts.
    is_differential: bool,
    /// The most decimals that any count has.
    decimals: i32,
    largest_count: f64,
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
pub fn import(mut file: File) -> Result<Option<EventSource>, Error> {
    let mut properties = FileProperties {
        is_differential: true,
        decimals: 0,
        largest_count: 0.0,
    };
    let extent = read_lines(&file, |line| {
        properties.is_differential &= line.as_differential().is_some();
        properties.decimals = properties.decimals.max(line.decimals());
        properties.largest_count = properties.largest_count.max(line.count);
        Ok(())
    })?;
    if extent == Extent::NoStacks {
        return Ok(None);
    }
    let mut scale = 10_f64.powi(properties.decimals);
    while properties.largest_count * scale >= MAX_COUNT {
        scale /= 10.0;
    }

    let mut writer = ImportWriter::new("folded stacks", Vec::new())?;
    untimed::define_sampler(&writer);
    writer.rename(PID, PID, b"all", untimed::TIME);
    if extent == Extent::CutShort {
        warn_incomplete(&writer, cut_short("the last line"));
    }
    if properties.decimals > 0 {
        warn_harmless(
            &writer,
            format!("the counts have fractions, so all are multiplied by {scale} and rounded"),
        );
    }
    if properties.is_differential {
        warn_harmless(
            &writer,
            "every line has two counts, as for a differential flame graph, and the second is used. `taillight diff` compares the two files that it was made from",
        );
    }
    let mut functions = FxHashMap::default();
    file.rewind()?;
    read_lines(&file, |line| {
        let line = match line.as_differential() {
            Some(second_count) if properties.is_differential => second_count,
            _ => line,
        };
        write_line(
            &Line {
                count: line.count * scale,
                ..line
            },
            &mut functions,
            &mut writer,
        )
    })?;
    Ok(Some(writer.finish()?))
}

/// How much of a file is folded stacks.
#[derive(PartialEq, Eq)]
enum Extent {
    NoStacks,
    CutShort,
    Whole,
}

fn read_lines(
    file: &File,
    mut each: impl FnMut(Line) -> Result<(), Error>,
) -> Result<Extent, Error> {
    let mut reader = BufReader::new(DecodeReaderBytes::new(file));
    let mut bytes = Vec::new();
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
                return Ok(Extent::NoStacks);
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
            return Ok(Extent::CutShort);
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
        each(line)?;
        has_stacks = true;
    }
    Ok(if has_stacks {
        Extent::Whole
    } else {
        Extent::NoStacks
    })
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
    untimed::push_samples(writer, PID, stack, line.count.round() as u64);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_may_hold_spaces_and_counts_may_have_fractions() {
        let line = Line::parse("main;;operator new(unsigned long) 2.6").unwrap();
        assert_eq!((line.count, line.decimals()), (2.6, 1));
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
