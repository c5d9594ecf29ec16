//! Prints `report --view unpatched`: what the recorder left alone, under each file and reason.

use std::collections::BTreeMap;
use std::io;

use serde_json::json;
use taillight_analysis::unpatched::{Patching, Row, Unpatched};

use super::footer::{print_left_out, top_rows};
use crate::data::Rows;
use crate::screen::Screen;
use crate::units::{count, counted};

/// As "3,541 functions, and 29 left alone".
pub(super) fn describe_totals(patching: &Patching) -> String {
    let functions = counted(patching.patched, "function", "functions");
    match patching.unpatched {
        0 => functions,
        unpatched => format!("{functions}, and {} left alone", count(unpatched)),
    }
}

/// One line on a whole file that was left alone. `name` is what to call the file.
pub(super) fn describe_file(name: &str, file: &Row) -> String {
    format!("{name} is left to samples: {}", file.reason)
}

pub fn print(screen: &mut Screen, view: &Unpatched, top: Option<usize>) -> io::Result<()> {
    let shown = top_rows(&view.rows, top);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &view.trust, &json!({ "patching": view.patching }));
    }
    match &view.patching {
        Some(patching) => screen.heading(&format!("Patched {}", describe_totals(patching)))?,
        None => screen.line("The recorder did not try to patch any file.")?,
    }
    let mut by_file: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for row in shown {
        match &row.name {
            Some(name) => by_file
                .entry(&row.file)
                .or_default()
                .entry(&row.reason)
                .or_default()
                .push(name),
            None => screen.line(&format!("  {}", describe_file(&row.file, row)))?,
        }
    }
    for (file, by_reason) in by_file {
        screen.section(file)?;
        for (reason, names) in by_reason {
            screen.note(&format!("  {reason}:"))?;
            for name in names {
                screen.line(&format!("    {name}"))?;
            }
        }
    }
    print_left_out(screen, view.rows.len() - shown.len())?;
    screen.warnings(&view.trust)
}
