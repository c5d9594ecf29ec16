//! Prints `report --view tree`: the call tree, weighted by traced time or by samples.

use std::io;

use taillight_analysis::tree::{Row, Tree};

use super::samples::describe_sampling;
use crate::data::Rows;
use crate::screen::Screen;
use crate::table::Table;
use crate::units::{RANGE_NOTE, count, counted, duration, estimate, is_range, percent};

/// Levels that are drawn as indentation. Deeper ones get a number.
const MAX_INDENT_LEVELS: usize = 40;
const COLUMNS: usize = 7;

/// With `top`, only about that many of each tree's heaviest paths are shown.
pub fn print(screen: &mut Screen, tree: &Tree, top: Option<usize>) -> io::Result<()> {
    let min_weight = top.map_or(0, |top| tree.least_weight(top));
    let is_shown = |row: &Row| row.weight >= min_weight;

    if let Some(mut rows) = Rows::begin(screen) {
        tree.walk(|row| {
            if is_shown(row) {
                rows.push(row)
            } else {
                Ok(())
            }
        })?;
        return rows.finish(&tree.trust, &());
    }
    let counted_as = if tree.is_of_samples {
        "samples"
    } else {
        "calls"
    };
    let mut table = Table::new(
        &["share", "total", "cpu", "self", counted_as, "", "function"],
        &["cpu", "self"],
    );
    let mut current_thread = None;
    let mut any_muted = false;
    let mut any_range = false;
    let mut paths = 0;
    let mut hidden = 0;
    tree.walk(|row| -> io::Result<()> {
        paths += 1;
        if !is_shown(row) {
            hidden += 1;
            return Ok(());
        }
        if let Some(thread) = row.thread
            && current_thread.as_ref() != Some(thread)
        {
            current_thread = Some(thread.clone());
            table.row(
                std::iter::repeat_n(String::new(), COLUMNS - 1).chain([format!("[{thread}]")]),
            );
        }
        any_muted |= row.muted;
        if let (Some(corrected), Some(raw)) = (row.self_ns, row.raw_self_ns) {
            any_range |= is_range(corrected as f64, raw as f64);
        }
        table.row(cells(row));
        Ok(())
    })?;
    if paths == 0 {
        screen.line(&format!("No {counted_as}."))?;
    } else {
        table.print(screen)?;
    }
    let mut notes = Vec::new();
    if hidden > 0 {
        let paths = counted(hidden, "lighter path is", "lighter paths are");
        notes.push(format!("{paths} left out. --top sets how many are shown."));
    }
    if any_muted {
        notes.push(
            "* muted: only the calls seen are here, and the rest count as the caller's self time"
                .into(),
        );
    }
    if any_range {
        notes.push(RANGE_NOTE.into());
    }
    if let Some(sampling) = &tree.trust.sampling {
        notes.push(describe_sampling(sampling));
    }
    if !notes.is_empty() {
        screen.line("")?;
    }
    for note in notes {
        screen.note(&format!("  {note}"))?;
    }
    screen.warnings(&tree.trust)
}

fn cells(row: &Row) -> [String; COLUMNS] {
    let time = |corrected: Option<u64>, raw: Option<u64>| match (corrected, raw) {
        (Some(corrected), Some(raw)) => estimate(corrected as f64, raw as f64),
        _ => String::new(),
    };
    let depth = row.path.len() - 1;
    let number = if depth > MAX_INDENT_LEVELS {
        format!("[{depth}] ")
    } else {
        String::new()
    };
    [
        percent(row.share),
        time(row.total_ns, row.raw_total_ns),
        row.cpu_ns.map(|ns| duration(ns as f64)).unwrap_or_default(),
        time(row.self_ns, row.raw_self_ns),
        count(row.count),
        if row.muted { "*" } else { "" }.into(),
        format!(
            "{}{number}{}",
            "  ".repeat(depth.min(MAX_INDENT_LEVELS) + usize::from(row.thread.is_some())),
            row.path[depth]
        ),
    ]
}
