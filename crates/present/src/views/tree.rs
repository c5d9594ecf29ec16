//! Prints `report --view tree`: the call tree, weighted by traced time or by samples.

use std::io;

use taillight_analysis::tree::{Row, Tree};

use super::samples::describe_sampling;
use crate::data::Rows;
use crate::figure::{Figure, Mark};
use crate::screen::Screen;
use crate::sheet::{Line, Sheet};
use crate::units::counted;

/// Levels that are drawn as indentation. Deeper ones get a number.
const MAX_INDENT_LEVELS: usize = 40;
const MUTED: Mark = Mark {
    symbol: '*',
    meaning: "muted: only the calls seen are here, and the rest count as the caller's self time",
};

/// What the tree's counts count.
pub(crate) fn counted_as(tree: &Tree) -> &'static str {
    if tree.is_of_samples {
        "samples"
    } else {
        "calls"
    }
}

/// A sheet for the tree's [`line`]s, which has none yet.
pub(crate) fn empty_sheet(tree: &Tree) -> Sheet {
    let headings = ["share", "total", "cpu", "self", counted_as(tree)];
    Sheet {
        optional: &["cpu", "self"],
        caveats: Vec::from_iter(tree.trust.sampling.as_ref().map(describe_sampling)),
        ..Sheet::new("function", &headings, [])
    }
}

/// The figures of one path, under the name of its last function.
pub(crate) fn line(row: &Row) -> Line {
    let time = |corrected: Option<u64>, raw: Option<u64>| match (corrected, raw) {
        (Some(corrected), Some(raw)) => Figure::estimate(corrected as f64, raw as f64),
        _ => Figure::blank(),
    };
    let figures = [
        Figure::share(row.share),
        time(row.total_ns, row.raw_total_ns),
        row.cpu_ns.map(Figure::whole_ns).unwrap_or_default(),
        time(row.self_ns, row.raw_self_ns),
        Figure::count(row.count),
    ];
    Line {
        marks: Vec::from_iter(row.muted.then_some(MUTED)),
        ..Line::new(row.path[row.path.len() - 1], figures)
    }
}

fn indentation(row: &Row) -> String {
    let depth = row.path.len() - 1;
    let mut text = "  ".repeat(depth.min(MAX_INDENT_LEVELS) + usize::from(row.thread.is_some()));
    if depth > MAX_INDENT_LEVELS {
        text += &format!("[{depth}] ");
    }
    text
}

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
    let mut sheet = empty_sheet(tree);
    let mut current_thread = None;
    let mut hidden = 0;
    tree.walk(|row| -> io::Result<()> {
        if !is_shown(row) {
            hidden += 1;
            return Ok(());
        }
        if let Some(thread) = row.thread
            && current_thread.as_ref() != Some(thread)
        {
            current_thread = Some(thread.clone());
            let blanks = vec![Figure::blank(); sheet.headings.len()];
            sheet.lines.push(Line::new(format!("[{thread}]"), blanks));
        }
        let mut line = line(row);
        line.name.insert_str(0, &indentation(row));
        sheet.lines.push(line);
        Ok(())
    })?;
    if sheet.lines.is_empty() && hidden == 0 {
        screen.line(&format!("No {}.", counted_as(tree)))?;
    } else {
        sheet.print_table(screen)?;
    }
    if hidden > 0 {
        let paths = counted(hidden, "lighter path is", "lighter paths are");
        let caveat = format!("{paths} left out. --top sets how many are shown.");
        sheet.caveats.insert(0, caveat);
    }
    if !sheet.notes().is_empty() {
        screen.line("")?;
    }
    sheet.print_notes(screen)?;
    screen.warnings(&tree.trust)
}
