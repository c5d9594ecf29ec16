//! Time by system call.

use std::io;

use taillight_analysis::samples::Part;
use taillight_analysis::syscalls::{Row, Syscalls};

use super::samples::described;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, duration, percent};

const PARTS: usize = 3;
/// A row gets its callers and kernel functions from this share of all samples.
const DETAILED_SHARE: f64 = 0.01;

pub(super) fn table(screen: &mut Screen, rows: &[Row], detailed: bool) -> io::Result<()> {
    let mut table = Table::new(&["share", "cpu", "samples", "system call"], &["cpu"]);
    for row in rows {
        let caller = row
            .callers
            .first()
            .filter(|_| !detailed)
            .map(|it| format!(", mostly from {}", it.name));
        let time = row.cpu_ns.map(|ns| duration(ns as f64)).unwrap_or_default();
        table.row([
            percent(row.share),
            time,
            count(row.samples),
            format!("{}{}", row.name, caller.unwrap_or_default()),
        ]);
        let lists: [(&str, &[Part]); 2] = [("from", &row.callers), ("in", &row.kernel_functions)];
        for (word, parts) in lists
            .into_iter()
            .filter(|_| detailed && row.share >= DETAILED_SHARE)
        {
            for part in parts.iter().take(PARTS) {
                table.row([
                    String::new(),
                    String::new(),
                    count(part.samples),
                    format!("  {word:<4} {}", part.name),
                ]);
            }
        }
    }
    table.print(screen)
}

pub fn print(screen: &mut Screen, syscalls: &Syscalls, top: Option<usize>) -> io::Result<()> {
    let shown = &syscalls.rows[..syscalls.rows.len().min(top.unwrap_or(usize::MAX))];
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &syscalls.trust, &());
    }
    if shown.is_empty() {
        screen.line("No sample was in a system call.")
    } else {
        table(screen, shown, true)
    }?;
    screen.line("")?;
    screen.note(
        "  This is CPU time. A thread that sleeps in a system call is blocked: see --view threads.",
    )?;
    syscalls
        .trust
        .sampling
        .iter()
        .try_for_each(|sampling| screen.note(&format!("  {}", described(sampling))))?;
    screen.warnings(&syscalls.trust)
}
