//! Writes a view as JSON or CSV, a row at a time, so that memory stays flat.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;
use taillight_analysis::Trust;

use crate::screen::{Format, Screen, printable};

/// A view's rows as they are being written. JSON is one object, `{"rows": [...], "trust": ...}`.
/// CSV takes its header from the first row's fields.
pub enum Rows<'a> {
    Json {
        out: &'a mut dyn Write,
        has_rows: bool,
    },
    Csv {
        out: Box<csv::Writer<&'a mut dyn Write>>,
        has_rows: bool,
    },
}

impl<'a> Rows<'a> {
    /// `None` if the screen wants text.
    pub fn begin(screen: &'a mut Screen) -> Option<Self> {
        match screen.format {
            Format::Text => None,
            Format::Json => Some(Self::Json {
                out: screen.out,
                has_rows: false,
            }),
            Format::Csv => Some(Self::Csv {
                out: Box::new(csv::Writer::from_writer(screen.out)),
                has_rows: false,
            }),
        }
    }

    pub fn push(&mut self, row: &impl Serialize) -> io::Result<()> {
        match self {
            Self::Json { out, has_rows } => {
                out.write_all(if *has_rows { b",\n" } else { b"{\"rows\":[\n" })?;
                *has_rows = true;
                Ok(serde_json::to_writer(out, row)?)
            }
            Self::Csv { out, has_rows } => {
                let Value::Object(fields) = serde_json::to_value(row)? else {
                    unreachable!("rows are structs")
                };
                if !*has_rows {
                    *has_rows = true;
                    out.write_record(fields.keys()).map_err(io_error)?;
                }
                out.write_record(fields.values().map(csv_cell))
                    .map_err(io_error)
            }
        }
    }

    /// Ends the output. JSON gets the fields of `extra_fields` beside `rows` and `trust`. CSV has no
    /// place for them, and its warnings go to standard error.
    pub fn finish(self, trust: &Trust, extra_fields: &impl Serialize) -> io::Result<()> {
        match self {
            Self::Json { out, has_rows } => {
                write!(out, "{}]", if has_rows { "\n" } else { "{\"rows\":[" })?;
                if let Value::Object(fields) = serde_json::to_value(extra_fields)? {
                    for (key, value) in fields {
                        write!(out, ",\n\"{key}\":{value}")?;
                    }
                }
                writeln!(out, ",\n\"trust\":{}}}", serde_json::to_string(trust)?)
            }
            Self::Csv { mut out, .. } => {
                out.flush()?;
                for warning in &trust.warnings {
                    writeln!(io::stderr(), "taillight: warning: {}", printable(warning))?;
                }
                Ok(())
            }
        }
    }

    /// Writes `rows`, and then calls [`Self::finish`].
    pub fn all<T: Serialize>(
        mut self,
        rows: impl IntoIterator<Item = T>,
        trust: &Trust,
        extra_fields: &impl Serialize,
    ) -> io::Result<()> {
        for row in rows {
            self.push(&row)?;
        }
        self.finish(trust, extra_fields)
    }

    /// As [`Self::all`], for rows that do not come from a recording, so that nothing can be missing.
    pub fn all_complete<T: Serialize>(self, rows: impl IntoIterator<Item = T>) -> io::Result<()> {
        let trust = Trust {
            complete: true,
            ..Trust::default()
        };
        self.all(rows, &trust, &())
    }
}

/// Keeps the kind of an I/O error, so that the command line can recognise a closed pipe.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// A list becomes its items, or their names, between semicolons.
fn csv_cell(value: &Value) -> String {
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
    // A spreadsheet would run such a cell as a formula.
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}
