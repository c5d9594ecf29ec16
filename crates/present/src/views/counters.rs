//! Prints `report --view counters`: each counter over time, by function, and in each call.

use std::io;

use taillight_analysis::counters::{Counters, Row, Unit};

use crate::data::Rows;
use crate::screen::Screen;
use crate::table::Table;
use crate::units::{count, duration, moment, or_dash, percent, sparkline};

const DEFAULT_FUNCTIONS: usize = 10;
const MAX_SPIKES: usize = 5;

fn format_value(row: &Row, value: f64) -> String {
    match row.unit {
        Unit::Events => count(value.round() as u64),
        Unit::Ns => duration(value),
        Unit::Ratio if row.name.ends_with("rate") => percent(value),
        Unit::Value if value.fract() == 0.0 => format!("{value}"),
        Unit::Ratio | Unit::Value => format!("{value:.2}"),
    }
}

/// Prints a counter's total, and a graph of its values.
fn print_over_time(screen: &mut Screen, row: &Row) -> io::Result<()> {
    let thread = row
        .thread
        .as_ref()
        .map(|thread| format!(" on {thread}"))
        .unwrap_or_default();
    let Some(total) = row.total else {
        return screen.heading(&format!(
            "{}{thread}: not measured, as {}",
            row.name,
            row.missing.as_deref().unwrap_or("its parts were 0")
        ));
    };
    let mean = if row.unit == Unit::Value {
        " on average"
    } else {
        ""
    };
    screen.heading(&format!(
        "{}{thread}: {}{mean}",
        row.name,
        format_value(row, total)
    ))?;
    let peak = row.values.iter().flatten().copied().fold(0.0, f64::max);
    screen.line(&format!(
        "  {}  at most {} in {}",
        sparkline(&row.values),
        format_value(row, peak),
        duration(row.interval_ns as f64)
    ))?;
    print_graph_marks(screen, row)
}

/// Marks the warm-up and the spikes under a counter's graph, and explains the marks.
fn print_graph_marks(screen: &mut Screen, row: &Row) -> io::Result<()> {
    if row.steady_from_ns.is_none() && row.spikes_ns.is_empty() {
        return Ok(());
    }
    let mut marks = String::from("  ");
    for interval in 0..row.values.len() as u64 {
        let time = row.from_ns + interval * row.interval_ns;
        let is_warm_up = row.steady_from_ns.is_some_and(|steady| time < steady);
        marks.push(if row.spikes_ns.contains(&time) {
            '^'
        } else if is_warm_up {
            '·'
        } else {
            ' '
        });
    }
    screen.line(marks.trim_end())?;
    if let Some(ns) = row.steady_from_ns {
        screen.note(&format!("  · warm-up, until {}", moment(ns, 3)))?;
    }
    if !row.spikes_ns.is_empty() {
        let mut times: Vec<_> = row
            .spikes_ns
            .iter()
            .take(MAX_SPIKES)
            .map(|&ns| moment(ns, 3))
            .collect();
        if row.spikes_ns.len() > MAX_SPIKES {
            times.push("…".into());
        }
        screen.note(&format!("  ^ spikes at {}", times.join(", ")))?;
    }
    Ok(())
}

pub fn print(screen: &mut Screen, counters: &Counters, top: Option<usize>) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&counters.rows, &counters.trust, counters);
    }
    if counters.rows.is_empty() {
        screen.line("No counters. Record with --counters cycles,instructions")?;
    }
    // The table by function has a column for each perf counter that was measured.
    let mut columns: Vec<&Row> = Vec::new();
    for row in &counters.rows {
        print_over_time(screen, row)?;
        let is_new = columns.iter().all(|column| column.name != row.name);
        if is_new && row.total.is_some() && row.unit != Unit::Value {
            columns.push(row);
        }
    }
    if !counters.functions.is_empty() {
        screen.section("By function")?;
        let mut table = Table::new(
            &columns
                .iter()
                .map(|column| column.name.as_str())
                .chain(["function"])
                .collect::<Vec<_>>(),
            &[],
        );
        for function in counters
            .functions
            .iter()
            .take(top.unwrap_or(DEFAULT_FUNCTIONS))
        {
            let cells = columns.iter().map(|&column| {
                or_dash(function.counts.get(&column.name), |&value| {
                    format_value(column, value)
                })
            });
            table.row(cells.chain([function.name.clone()]));
        }
        table.print(screen)?;
    }
    if !counters.calls.is_empty() {
        screen.section("In each call of a kept function, with a little of its hooks")?;
        let mut table = Table::new(
            &["event", "calls", "min", "mean", "p99", "max", "function"],
            &["p99"],
        );
        for per_call in &counters.calls {
            let figures = [
                per_call.count,
                per_call.min,
                per_call.mean.round() as u64,
                per_call.p99,
                per_call.max,
            ]
            .map(count);
            table.row(
                [per_call.event.clone()]
                    .into_iter()
                    .chain(figures)
                    .chain([per_call.name.clone()]),
            );
        }
        table.print(screen)?;
    }
    screen.warnings(&counters.trust)
}
