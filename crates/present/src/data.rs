//! JSON and CSV, written a row at a time.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use taillight_analysis::Trust;

use crate::screen::{Format, Screen, printable};

pub enum Rows<'a> {
    Json {
        out: &'a mut dyn Write,
        started: bool,
    },
    Csv {
        out: Box<csv::Writer<&'a mut dyn Write>>,
        started: bool,
    },
}

impl<'a> Rows<'a> {
    /// `None` if the screen wants text.
    pub fn begin(screen: &'a mut Screen) -> Option<Self> {
        match screen.format {
            Format::Text => None,
            Format::Json => Some(Self::Json {
                out: screen.out,
                started: false,
            }),
            Format::Csv => Some(Self::Csv {
                out: Box::new(csv::Writer::from_writer(screen.out)),
                started: false,
            }),
        }
    }

    pub fn push(&mut self, row: &impl Serialize) -> io::Result<()> {
        match self {
            Self::Json { out, started } => {
                out.write_all(if std::mem::replace(started, true) {
                    b",\n"
                } else {
                    b"{\"rows\":[\n"
                })?;
                Ok(serde_json::to_writer(out, row)?)
            }
            Self::Csv { out, started } => {
                let Value::Object(fields) = serde_json::to_value(row)? else {
                    unreachable!("rows are structs")
                };
                if !std::mem::replace(started, true) {
                    out.write_record(fields.keys()).map_err(io_error)?;
                }
                out.write_record(fields.values().map(cell))
                    .map_err(io_error)
            }
        }
    }

    /// `more` holds the fields that JSON has beside `rows` and `trust`. CSV's warnings go to standard error.
    pub fn finish(self, trust: &Trust, more: &impl Serialize) -> io::Result<()> {
        match self {
            Self::Json { out, started } => {
                write!(out, "{}]", if started { "\n" } else { "{\"rows\":[" })?;
                for (key, value) in serde_json::to_value(more)?
                    .as_object()
                    .into_iter()
                    .flatten()
                {
                    write!(out, ",\n\"{key}\":{value}")?;
                }
                writeln!(out, ",\n\"trust\":{}}}", serde_json::to_string(trust)?)
            }
            Self::Csv { mut out, .. } => {
                out.flush()?;
                trust.warnings.iter().try_for_each(|warning| {
                    writeln!(io::stderr(), "taillight: warning: {}", printable(warning))
                })
            }
        }
    }

    pub fn all<T: Serialize>(
        mut self,
        rows: impl IntoIterator<Item = T>,
        trust: &Trust,
        more: &impl Serialize,
    ) -> io::Result<()> {
        rows.into_iter().try_for_each(|row| self.push(&row))?;
        self.finish(trust, more)
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is known.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => printable(text).into_owned(),
        Value::Array(items) => {
            let text = |item: &Value| match item.get("name").unwrap_or(item) {
                Value::String(text) => text.clone(),
                Value::Null => String::new(),
                other => other.to_string(),
            };
            printable(&items.iter().map(text).collect::<Vec<_>>().join(";")).into_owned()
        }
        other => return other.to_string(),
    };
    // A spreadsheet would run it as a formula.
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}
