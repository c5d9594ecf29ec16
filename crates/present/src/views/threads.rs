//! Prints `report --view threads`: how long each thread ran, was preempted and was blocked.

use std::io;

use taillight_analysis::ranks::ranges;
use taillight_analysis::threads::{Row, Threads};

use super::footer::{print_left_out, top_rows};
use crate::data::Rows;
use crate::figure::Figure;
use crate::screen::Screen;
use crate::sheet::{Line, Sheet};
use crate::units::duration;

pub(crate) fn sheet(rows: &[Row]) -> Sheet {
    let headings = [
        "running",
        "in kernel",
        "preempted",
        "longest",
        "blocked",
        "preemptions",
        "sleeps",
        "moves",
        "faults",
        "on CPUs",
    ];
    let line = |row: &Row| {
        let times = [
            row.cpu_ns,
            row.kernel_ns,
            row.preempted_ns,
            row.longest_preempted_ns,
            row.blocked_ns,
        ];
        let counts = [row.preemptions, row.blocks, row.migrations, row.page_faults];
        let mut figures = Vec::from(times.map(|ns| Figure::measured(ns, Figure::whole_ns)));
        figures.extend(counts.map(|count| Figure::measured(count, Figure::count)));
        figures.push(Figure::measured(row.cpus.as_deref(), |cpus| {
            Figure::words(ranges(cpus))
        }));
        Line::new(row.thread.to_string(), figures)
    };
    let mut sheet = Sheet::new("thread", &headings, rows.iter().map(line));
    sheet.optional = &[
        "moves",
        "sleeps",
        "preemptions",
        "on CPUs",
        "longest",
        "in kernel",
    ];
    if let Some(ns @ 1..) = rows.iter().filter_map(|row| row.stopped_ns).max() {
        sheet.caveats.push(format!(
            "The recorder stopped a thread for up to {} in all, which is left out.",
            duration(ns as f64)
        ));
    }
    let dashes = "A dash means not measured. Time in the kernel is estimated from samples.";
    sheet.caveats.push(dashes.into());
    sheet
}

pub fn print(screen: &mut Screen, threads: &Threads, top: Option<usize>) -> io::Result<()> {
    let shown = top_rows(&threads.rows, top);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &threads.trust, &());
    }
    let sheet = sheet(shown);
    if shown.is_empty() {
        screen.line("No thread was seen.")?;
    } else {
        sheet.print_table(screen)?;
    }
    screen.line("")?;
    print_left_out(screen, threads.rows.len() - shown.len())?;
    sheet.print_notes(screen)?;
    screen.warnings(&threads.trust)
}
