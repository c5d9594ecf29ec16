//! The weighted call tree.

use std::io;

use taillight_analysis::tree::{Row, Tree};

use super::RANGE_NOTE;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, counted, duration, estimate, is_range, percent};

/// Levels that are drawn as indentation. Deeper ones get a number.
const INDENTS: usize = 40;

/// With `top`, only about that many of each tree's heaviest paths are shown.
pub fn print(screen: &mut Screen, tree: &Tree, top: Option<usize>) -> io::Result<()> {
    let least = top.map_or(0, |top| tree.least_weight(top));
    let shown = |row: &Row| row.weight >= least;

    if let Some(mut rows) = Rows::begin(screen) {
        tree.walk(|row| if shown(row) { rows.push(row) } else { Ok(()) })?;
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
    let (mut current, mut any_muted, mut any_range) = (None, false, false);
    let (mut paths, mut hidden) = (0, 0);
    tree.walk(|row| {
        (paths, hidden) = (paths + 1, hidden + u64::from(!shown(row)));
        if shown(row) {
            if let Some(thread) = row
                .thread
                .filter(|&thread| current.as_ref() != Some(thread))
            {
                current = Some(thread.clone());
                table.row(std::iter::repeat_n(String::new(), 6).chain([format!("[{thread}]")]));
            }
            any_muted |= row.muted;
            any_range |= row
                .self_ns
                .zip(row.raw_self_ns)
                .is_some_and(|(ns, raw)| is_range(ns as f64, raw as f64));
            table.row(cells(row));
        }
        io::Result::Ok(())
    })?;
    if paths == 0 {
        screen.line(&format!("No {counted_as}."))?;
    } else {
        table.print(screen)?;
    }
    let notes = [
        (hidden > 0).then(|| {
            format!(
                "{} left out. --top sets how many are shown.",
                counted(hidden, "lighter path is", "lighter paths are")
            )
        }),
        any_muted.then(|| "* muted: only the calls seen are here, and the rest count as the caller's self time".into()),
        any_range.then(|| RANGE_NOTE.into()),
        tree.trust.sampling.as_ref().map(super::samples::described),
    ];
    for (index, note) in notes.into_iter().flatten().enumerate() {
        screen.out.write_all(if index == 0 { b"\n" } else { b"" })?;
        screen.note(&format!("  {note}"))?;
    }
    screen.warnings(&tree.trust)
}

fn cells(row: &Row) -> [String; 7] {
    let time = |ns: Option<u64>, raw| {
        ns.zip(raw)
            .map(|(ns, raw): (u64, u64)| estimate(ns as f64, raw as f64))
            .unwrap_or_default()
    };
    let depth = row.path.len() - 1;
    let number = if depth > INDENTS {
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
            "  ".repeat(depth.min(INDENTS) + usize::from(row.thread.is_some())),
            row.path[depth]
        ),
    ]
}
