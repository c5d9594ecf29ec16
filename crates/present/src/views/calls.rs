//! Prints `report --view calls`: counts and durations for each traced function.

use std::collections::HashMap;
use std::io;

use taillight_analysis::NameKind;
use taillight_analysis::calls::{Calls, Row};

use crate::data::Rows;
use crate::screen::Screen;
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{RANGE_NOTE, count, duration, estimate, is_range, or_dash, percent};

/// The cell of `row` under the heading `column`.
fn cell(row: &Row, column: &str) -> String {
    match column {
        "calls" if row.removed || row.late || (row.counted > 0 && row.count_is_lower_bound) => {
            format!("≥{}", count(row.count))
        }
        "calls" => count(row.count),
        "total" if row.removed || row.late => format!("≥{}", duration(row.total_ns as f64)),
        "total" => estimate(row.total_ns as f64, row.raw_total_ns as f64),
        "self" => estimate(row.self_ns as f64, row.raw_self_ns as f64),
        "cpu" => row.cpu_ns.map(|ns| duration(ns as f64)).unwrap_or_default(),
        "samples" if row.muted => or_dash(row.sample_share, percent),
        "min" => Statistic::Min.format(&row.timing),
        "mean" => Statistic::Mean.format(&row.timing),
        "stddev" => or_dash(row.timing.corrected(), |spread| duration(spread.stddev)),
        "p50" => Statistic::P50.format(&row.timing),
        "p99" => Statistic::P99.format(&row.timing),
        "max" => Statistic::Max.format(&row.timing),
        "coverage" if row.muted => percent(row.coverage),
        _ => String::new(),
    }
}

/// A symbol before a function's name that qualifies its figures.
struct Mark {
    symbol: char,
    applies: fn(&Row) -> bool,
    meaning: &'static str,
}

const MARKS: [Mark; 7] = [
    Mark {
        symbol: '*',
        applies: |row| row.muted,
        meaning: "muted: its figures are of the calls seen, in the share of the run under \"coverage\". Samples cover the whole run",
    },
    Mark {
        symbol: '#',
        applies: |row| row.counted > 0,
        meaning: "\"calls\" also has the calls that were counted, and not timed, while it was muted",
    },
    Mark {
        symbol: '^',
        applies: |row| row.removed,
        meaning: "its patch was removed, so its calls and total are lower bounds. Its later time is in its callers' self time",
    },
    Mark {
        symbol: '>',
        applies: |row| row.late,
        meaning: "it was patched only once its library or process had proved busy. --keep or --calls all times it from the start",
    },
    Mark {
        symbol: '+',
        applies: |row| row.calls_muted,
        meaning: "its self time includes muted functions that it called",
    },
    Mark {
        symbol: '~',
        applies: |row| row.too_short,
        meaning: "too short to measure: its hooks take longer than it does",
    },
    Mark {
        symbol: '!',
        applies: |row| row.inferred > 0,
        meaning: "a jump or an exception left some calls, whose ends are inferred",
    },
];

/// Prints the named columns of `rows`.
pub(super) fn table(
    screen: &mut Screen,
    rows: &[&Row],
    columns: &[&'static str],
) -> io::Result<()> {
    let mut rows_by_name: HashMap<&str, usize> = HashMap::new();
    for row in rows {
        *rows_by_name.entry(&row.name).or_default() += 1;
    }
    let mut table = Table::new(
        &[columns, &["coverage", "samples", "", "function"]].concat(),
        &["stddev", "min", "p50", "mean", "cpu", "max"],
    );
    for row in rows {
        let marks = MARKS
            .iter()
            .filter(|mark| (mark.applies)(row))
            .map(|mark| mark.symbol)
            .collect();
        let name = match row.kind {
            NameKind::Span => format!("{} (span)", row.name),
            NameKind::Uprobed => format!("{} (probed)", row.name),
            _ if rows_by_name[row.name.as_str()] > 1 => format!("{} ({})", row.name, location(row)),
            _ => row.name.clone(),
        };
        table.row(
            columns
                .iter()
                .chain(&["coverage", "samples"])
                .map(|column| cell(row, column))
                .chain([marks, name]),
        );
    }
    table.print(screen)
}

/// The module and the source file, which tell functions of the same name apart.
fn location(row: &Row) -> String {
    let mut parts = Vec::from_iter(row.module.as_deref());
    if let Some(source) = &row.source {
        parts.extend(source.rsplit('/').next());
    }
    parts.join(", ")
}

/// Explains the marks and ranges that `rows` have.
pub(super) fn legend(screen: &mut Screen, rows: &[&Row]) -> io::Result<()> {
    for mark in &MARKS {
        if rows.iter().any(|row| (mark.applies)(row)) {
            screen.note(&format!("  {} {}", mark.symbol, mark.meaning))?;
        }
    }
    if rows
        .iter()
        .any(|row| is_range(row.self_ns as f64, row.raw_self_ns as f64))
    {
        screen.note(&format!("  {RANGE_NOTE}"))?;
    }
    Ok(())
}

pub fn print(screen: &mut Screen, calls: &Calls) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&calls.rows, &calls.trust, &());
    }
    let rows: Vec<_> = calls.rows.iter().collect();
    if rows.is_empty() {
        screen.line("No calls.")?;
    } else {
        table(
            screen,
            &rows,
            &[
                "calls", "total", "cpu", "self", "min", "mean", "stddev", "p50", "p99", "max",
            ],
        )?;
        screen.line("")?;
        legend(screen, &rows)?;
    }
    if let Some(ns) = calls.hook_ns {
        screen.note(&format!(
            "  Hooks cost {} a call, which is subtracted.",
            duration(ns)
        ))?;
    }
    screen.warnings(&calls.trust)
}
