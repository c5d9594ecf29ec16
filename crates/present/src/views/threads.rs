//! Prints `report --view threads`: how long each thread ran, was preempted and was blocked.

use std::io;

use taillight_analysis::ranks::ranges;
use taillight_analysis::threads::Threads;

use super::footer::{print_left_out, top_rows};
use crate::data::Rows;
use crate::screen::Screen;
use crate::table::Table;
use crate::units::{count, duration, or_dash};

pub fn print(screen: &mut Screen, threads: &Threads, top: Option<usize>) -> io::Result<()> {
    let shown = top_rows(&threads.rows, top);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &threads.trust, &());
    }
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
        "thread",
    ];
    let mut table = Table::new(
        &headings,
        &[
            "moves",
            "sleeps",
            "preemptions",
            "on CPUs",
            "longest",
            "in kernel",
        ],
    );
    for row in shown {
        let times = [
            row.cpu_ns,
            row.kernel_ns,
            row.preempted_ns,
            row.longest_preempted_ns,
            row.blocked_ns,
        ];
        let counts = [row.preemptions, row.blocks, row.migrations, row.page_faults]
            .map(|value| or_dash(value, count));
        let rest = [or_dash(row.cpus.as_deref(), ranges), row.thread.to_string()];
        table.row(
            times
                .into_iter()
                .map(|time| or_dash(time, |ns| duration(ns as f64)))
                .chain(counts)
                .chain(rest),
        );
    }
    if shown.is_empty() {
        screen.line("No thread was seen.")?;
    } else {
        table.print(screen)?;
    }
    screen.line("")?;
    print_left_out(screen, threads.rows.len() - shown.len())?;
    let stopped_ns = shown.iter().filter_map(|row| row.stopped_ns).max();
    if let Some(ns @ 1..) = stopped_ns {
        screen.note(&format!(
            "  The recorder stopped a thread for up to {} in all, which is left out.",
            duration(ns as f64)
        ))?;
    }
    screen.note("  A dash means not measured. Time in the kernel is estimated from samples.")?;
    screen.warnings(&threads.trust)
}
