//! Prints `report --view histogram --by WHAT`: a function's durations, with a row for each value.

use std::io;

use serde_json::json;
use taillight_analysis::by_value::{ByValue, OTHER, Row};

use crate::data::Rows;
use crate::screen::{Format, Screen};
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{RANGE_NOTE, count, counted, estimate, is_range, percent};

pub fn print(screen: &mut Screen, view: &ByValue, what: &str) -> io::Result<()> {
    let is_csv = screen.format == Format::Csv;
    if let Some(mut rows) = Rows::begin(screen) {
        for row in &view.rows {
            let mut fields = serde_json::to_value(row)?;
            // A cell has no room for buckets.
            if is_csv && let Some(fields) = fields.as_object_mut() {
                fields.shift_remove("buckets");
            }
            rows.push(&fields)?;
        }
        return rows.finish(&view.trust, &json!({ "by": what }));
    }
    for function in view.rows.chunk_by(|a, b| a.symbol == b.symbol) {
        print_function(screen, function, what)?;
        screen.line("")?;
    }
    if view.rows.iter().any(|row| row.per_unit_ns.is_some()) {
        screen.note("  \"per unit\" is the mean divided by the value.")?;
    }
    if view.rows.iter().any(|row| row.group == OTHER) {
        screen.note("  The commonest values have rows of their own. --top sets how many.")?;
    }
    let mut spreads = view
        .rows
        .iter()
        .filter_map(|row| row.timing.corrected().zip(row.timing.raw()));
    if spreads.any(|(corrected, raw)| is_range(corrected.mean, raw.mean)) {
        screen.note(&format!("  {RANGE_NOTE}"))?;
    }
    screen.warnings(&view.trust)
}

fn print_function(screen: &mut Screen, rows: &[Row], what: &str) -> io::Result<()> {
    let calls: u64 = rows.iter().map(|row| row.count).sum();
    screen.heading(&format!(
        "{}: {}, by {what}",
        rows[0].name,
        counted(calls, "call", "calls")
    ))?;
    let mut table = Table::new(
        &[
            "calls", "share", "mean", "p50", "p99", "max", "per unit", what,
        ],
        &["max", "share", "p50"],
    );
    for row in rows {
        let statistics = [
            Statistic::Mean,
            Statistic::P50,
            Statistic::P99,
            Statistic::Max,
        ];
        let per_unit = row.per_unit_ns.zip(row.raw_per_unit_ns);
        let mut cells = vec![count(row.count), percent(row.count as f64 / calls as f64)];
        cells.extend(statistics.map(|statistic| statistic.format(&row.timing)));
        cells.push(
            per_unit
                .map(|(ns, raw_ns)| estimate(ns, raw_ns))
                .unwrap_or_default(),
        );
        cells.push(match row.group.as_str() {
            "" => "[empty]".into(),
            group => group.into(),
        });
        table.row(cells);
    }
    table.print(screen)
}
