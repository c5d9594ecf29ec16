//! Folded stacks: `outer;inner 12`, one stack a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use rustc_hash::FxHashMap;
use taillight_analysis::tree::Tree;
use taillight_builder::ImportWriter;
use taillight_recording::{Event, EventSource, NameKind, Sampler, SamplerId};

use crate::{Error, cut_short, refuse};

const LONGEST_LINE: u64 = 1 << 20;
const DEEPEST: usize = 4096;

/// The stack and its count, which may have a fraction.
fn split(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once(char::is_whitespace)?;
    let count: f64 = count
        .parse()
        .ok()
        .filter(|count| (0.0..1e18).contains(count))?;
    (!stack.contains('\0')).then_some((stack, count.round() as u64))
}

/// Whether its first line is a stack of several frames.
pub(crate) fn may_be(path: &Path) -> bool {
    let lines = File::open(path)
        .map(|file| BufReader::new(DecodeReaderBytes::new(file).take(LONGEST_LINE)).lines());
    lines
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .take(20)
        .any(|line| split(line.trim()).is_some_and(|it| it.0.contains(';')))
}

/// `None` if its first line is not a folded stack.
pub(crate) fn import(file: File) -> Result<Option<EventSource>, Error> {
    let mut lines = BufReader::new(DecodeReaderBytes::new(file));
    let mut writer = ImportWriter::new("folded stacks", Vec::new())?;
    writer.define_sampler(Sampler {
        event: "samples".into(),
        sees_kernel: true,
        is_tally: true,
        ..Sampler::default()
    });
    writer.rename(0, 0, b"all", 1);
    let (mut bytes, mut functions, mut has_begun) = (Vec::new(), FxHashMap::default(), false);
    for number in 1_u64.. {
        bytes.clear();
        if (&mut lines)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut bytes)?
            == 0
        {
            break;
        }
        let (text, is_too_long) = (
            String::from_utf8_lossy(&bytes),
            bytes.len() as u64 == LONGEST_LINE,
        );
        let line = text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        let (stack, weight) = match split(line).filter(|_| !is_too_long) {
            _ if line.is_empty() || line.starts_with("# ") => continue,
            Some(_) if line.contains('\r') => {
                return refuse(format!(
                    "line {number} holds a carriage return. End lines with LF or CRLF"
                ));
            }
            Some(parts) => parts,
            None if !has_begun => return Ok(None),
            None if is_too_long => {
                return refuse(format!(
                    "line {number} is longer than the limit of {LONGEST_LINE} bytes"
                ));
            }
            None if bytes.ends_with(b"\n") => {
                return refuse(format!(
                    "line {number} does not end in a space and a count, as folded stacks do"
                ));
            }
            None => {
                writer.warn(true, cut_short("the last line"));
                break;
            }
        };
        has_begun = true;
        let names = stack
            .rsplit(';')
            .map(str::trim)
            .map(|name| if name.is_empty() { "[unknown]" } else { name });
        if names.clone().count() > DEEPEST {
            return refuse(format!(
                "line {number} is deeper than the limit of {DEEPEST} frames"
            ));
        }
        let function = |name: &str| {
            functions.get(name).copied().unwrap_or_else(|| {
                *functions
                    .entry(name.to_owned())
                    .or_insert(writer.label(NameKind::Function, name.into()))
            })
        };
        let Some(ids) = names.map(function).collect::<Option<Vec<_>>>() else {
            return refuse("it has too many distinct names");
        };
        let stack = writer.stack_of_functions(ids);
        writer.push(
            0,
            0,
            1,
            Event::Sample {
                sampler: SamplerId(0),
                stack,
                weight,
            },
        );
    }
    Ok(has_begun.then(|| writer.finish()).transpose()?)
}

/// The counts are samples, or for calls the nanoseconds of self time.
pub fn export(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    tree.walk(|row| {
        let count = if tree.is_of_samples {
            row.own_count
        } else {
            row.self_ns.unwrap_or(0)
        };
        let names = row
            .path
            .iter()
            .map(|name| name.replace(';', ":").replace(char::is_control, " "));
        if count > 0 {
            writeln!(out, "{} {count}", names.collect::<Vec<_>>().join(";"))
        } else {
            Ok(())
        }
    })
}
