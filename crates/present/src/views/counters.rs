//! Counters over time and by function.

use std::io;

use taillight_analysis::counters::{Counters, Row, Unit};

use super::measured;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, duration, moment, percent, sparkline};

const FUNCTIONS: usize = 10;
const SPIKES: usize = 5;

fn figure(row: &Row, value: f64) -> String {
    match row.unit {
        Unit::Events => count(value.round() as u64),
        Unit::Ns => duration(value),
        Unit::Ratio if row.name.ends_with("rate") => percent(value),
        Unit::Value if value.fract() == 0.0 => format!("{value}"),
        Unit::Ratio | Unit::Value => format!("{value:.2}"),
    }
}

fn over_time(screen: &mut Screen, row: &Row) -> io::Result<()> {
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
        figure(row, total)
    ))?;
    let peak = row.values.iter().flatten().copied().fold(0.0, f64::max);
    screen.line(&format!(
        "  {}  at most {} in {}",
        sparkline(&row.values),
        figure(row, peak),
        duration(row.interval_ns as f64)
    ))?;
    let mark = |interval: u64| match row.from_ns + interval * row.interval_ns {
        time if row.spikes_ns.contains(&time) => '^',
        time if Some(time) < row.steady_from_ns => '·',
        _ => ' ',
    };
    let spikes: Vec<_> = row
        .spikes_ns
        .iter()
        .take(SPIKES)
        .map(|&ns| moment(ns, 3))
        .chain((row.spikes_ns.len() > SPIKES).then(|| "…".into()))
        .collect();
    let notes = [
        row.steady_from_ns
            .map(|ns| format!("· warm-up, until {}", moment(ns, 3))),
        (!spikes.is_empty()).then(|| format!("^ spikes at {}", spikes.join(", "))),
    ];
    if notes.iter().any(Option::is_some) {
        screen.line(
            format!(
                "  {}",
                (0..row.values.len() as u64).map(mark).collect::<String>()
            )
            .trim_end(),
        )?;
    }
    notes
        .iter()
        .flatten()
        .try_for_each(|note| screen.note(&format!("  {note}")))
}

pub fn print(screen: &mut Screen, counters: &Counters, top: Option<usize>) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&counters.rows, &counters.trust, counters);
    }
    if counters.rows.is_empty() {
        screen.line("No counters. Record with --counters cycles,instructions")?;
    }
    let mut columns: Vec<&Row> = Vec::new();
    for row in &counters.rows {
        over_time(screen, row)?;
        columns.extend(
            (row.total.is_some()
                && row.unit != Unit::Value
                && columns.iter().all(|it| it.name != row.name))
            .then_some(row),
        );
    }
    if !counters.functions.is_empty() {
        screen.section("By function")?;
        let mut table = Table::new(
            &columns
                .iter()
                .map(|it| it.name.as_str())
                .chain(["function"])
                .collect::<Vec<_>>(),
            &[],
        );
        for function in counters.functions.iter().take(top.unwrap_or(FUNCTIONS)) {
            let cells = columns.iter().map(|&column| {
                measured(function.counts.get(&column.name), |&value| {
                    figure(column, value)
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
        for it in &counters.calls {
            let figures = [it.count, it.min, it.mean.round() as u64, it.p99, it.max].map(count);
            table.row(
                [it.event.clone()]
                    .into_iter()
                    .chain(figures)
                    .chain([it.name.clone()]),
            );
        }
        table.print(screen)?;
    }
    screen.warnings(&counters.trust)
}
