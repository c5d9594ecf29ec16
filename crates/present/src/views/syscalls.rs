//! Prints `report --view syscalls`: the CPU time in each system call, and the durations of traced ones.

use std::io;

use taillight_analysis::syscalls::{Row, Syscalls};

use super::footer::top_rows;
use super::samples::print_sampling;
use crate::data::Rows;
use crate::screen::Screen;
use crate::table::Table;
use crate::units::{count, duration, percent};

/// How many callers, and how many kernel functions, are listed under a row.
const MAX_PARTS: usize = 3;
/// A row gets its callers and kernel functions from this share of all samples.
const DETAILED_SHARE: f64 = 0.01;

/// Prints each system call's CPU time, with its main callers and kernel functions on lines below it.
fn sampled_table(screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
    let mut table = Table::new(&["share", "cpu", "samples", "system call"], &["cpu"]);
    for row in rows {
        let time = row.cpu_ns.map(|ns| duration(ns as f64)).unwrap_or_default();
        table.row([
            percent(row.share),
            time,
            count(row.samples),
            row.name.clone(),
        ]);
        if row.share >= DETAILED_SHARE {
            for (word, parts) in [("from", &row.callers), ("in", &row.kernel_functions)] {
                for part in parts.iter().take(MAX_PARTS) {
                    let name = format!("  {word:<4} {}", part.name);
                    table.row([String::new(), String::new(), count(part.samples), name]);
                }
            }
        }
    }
    table.print(screen)
}

fn traced_table(screen: &mut Screen, mut rows: Vec<&Row>) -> io::Result<()> {
    rows.sort_by_key(|row| std::cmp::Reverse(row.total_ns));
    let mut table = Table::new(
        &["calls", "total", "p50", "p99", "max", "system call"],
        &["p99"],
    );
    for row in rows {
        let times = [row.total_ns, row.p50_ns, row.p99_ns, row.max_ns];
        let times = times.map(|ns| ns.map(|ns| duration(ns as f64)).unwrap_or_default());
        let calls = count(row.count.unwrap_or(0));
        table.row([calls].into_iter().chain(times).chain([row.name.clone()]));
    }
    table.print(screen)
}

pub fn print(screen: &mut Screen, syscalls: &Syscalls, top: Option<usize>) -> io::Result<()> {
    let shown = top_rows(&syscalls.rows, top);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &syscalls.trust, &());
    }
    let traced = Vec::from_iter(shown.iter().filter(|row| row.count.is_some()));
    if !traced.is_empty() {
        screen.heading("Traced calls that can wait or wake, with their sleeps")?;
        traced_table(screen, traced)?;
        screen.section("CPU time, from samples")?;
    }
    let sampled = &shown[..shown.partition_point(|row| row.samples > 0)];
    if sampled.is_empty() {
        screen.line("No sample was in a system call.")?;
    } else {
        sampled_table(screen, sampled)?;
    }
    screen.line("")?;
    screen.note(
        "  This is CPU time. A thread that sleeps in a system call is blocked: see --view waits.",
    )?;
    print_sampling(screen, &syscalls.trust)?;
    screen.warnings(&syscalls.trust)
}
