//! The weighted call tree.

use std::io;

use taillight_analysis::ThreadName;
use taillight_analysis::tree::{Row, Tree};

use super::{RANGE_NOTE, thread_label};
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, counted, estimate, is_range, percent};

/// Levels that are drawn as indentation. Deeper ones get a number.
const INDENTS: usize = 40;

/// With `top`, only about that many of each tree's heaviest paths are shown.
pub fn print(screen: &mut Screen, tree: &Tree, top: Option<usize>) -> io::Result<()> {
    // A parent weighs at least as much as its child, so a cut by weight leaves a tree.
    let (mut weights, mut wholes) = (Vec::new(), Vec::<(Option<ThreadName>, u64)>::new());
    tree.walk(|row| {
        weights.push(row.raw_total_ns);
        if wholes.last().is_none_or(|last| last.0.as_ref() != row.thread) {
            wholes.push((row.thread.cloned(), 0));
        }
        if let (Some(whole), [_]) = (wholes.last_mut(), row.path) {
            whole.1 = whole.1.saturating_add(row.total_ns);
        }
        io::Result::Ok(())
    })?;
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let least = top.and_then(|top| weights.get(top.checked_sub(1)?)).copied().unwrap_or(0);
    let shown = |row: &Row| row.raw_total_ns >= least;

    if let Some(mut rows) = Rows::begin(screen) {
        tree.walk(|row| if shown(row) { rows.push(row) } else { Ok(()) })?;
        return rows.finish(&tree.trust, &());
    }
    let mut table = Table::new(&["share", "total", "self", "calls", "", "function"], &["self"]);
    let (mut wholes, mut current) = (wholes.iter(), None::<&(Option<ThreadName>, u64)>);
    let (mut any_muted, mut any_range) = (false, false);
    tree.walk(|row| {
        if current.is_none_or(|current| current.0.as_ref() != row.thread) {
            current = wholes.next();
            if let Some(thread) = row.thread.filter(|_| shown(row)) {
                table.row(std::iter::repeat_n(String::new(), 5).chain([format!("[{}]", thread_label(thread))]));
            }
        }
        if shown(row) {
            any_muted |= row.muted;
            any_range |= is_range(row.self_ns as f64, row.raw_self_ns as f64);
            table.row(cells(row, current.map_or(0, |it| it.1)));
        }
        io::Result::Ok(())
    })?;
    if weights.is_empty() {
        screen.line("No calls.")?;
    } else {
        table.print(screen)?;
    }
    let hidden = weights.iter().filter(|&&weight| weight < least).count() as u64;
    let notes = [
        (hidden > 0).then(|| {
            format!(
                "{} left out. --top sets how many are shown.",
                counted(hidden, "lighter path is", "lighter paths are")
            )
        }),
        any_muted.then(|| "* muted: only the calls seen are here, and the rest count as the caller's self time".into()),
        any_range.then(|| RANGE_NOTE.into()),
    ];
    for (index, note) in notes.into_iter().flatten().enumerate() {
        screen.out.write_all(if index == 0 { b"\n" } else { b"" })?;
        screen.note(&format!("  {note}"))?;
    }
    screen.warnings(&tree.trust)
}

fn cells(row: &Row, whole_ns: u64) -> [String; 6] {
    let depth = row.path.len() - 1;
    let number = if depth > INDENTS { format!("[{depth}] ") } else { String::new() };
    [
        percent(row.total_ns as f64 / whole_ns.max(1) as f64),
        estimate(row.total_ns as f64, row.raw_total_ns as f64),
        estimate(row.self_ns as f64, row.raw_self_ns as f64),
        count(row.count),
        if row.muted { "*" } else { "" }.into(),
        format!("{}{number}{}", "  ".repeat(depth.min(INDENTS) + usize::from(row.thread.is_some())), row.path[depth]),
    ]
}
