//! Statistics for each function.

use std::collections::HashMap;
use std::io;

use taillight_analysis::calls::{Calls, Row, Timing};
use taillight_analysis::{NameKind, Spread};

use super::{RANGE_NOTE, measured};
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, duration, estimate, is_range, percent};

/// One figure of a function's whole calls.
pub(super) fn figure(timing: &Timing, pick: fn(&Spread) -> f64) -> String {
    measured(timing.0, |(corrected, raw)| {
        estimate(pick(&corrected), pick(&raw))
    })
}

fn cell(row: &Row, column: &str) -> String {
    match column {
        "calls" => count(row.count),
        "total" => estimate(row.total_ns as f64, row.raw_total_ns as f64),
        "self" => estimate(row.self_ns as f64, row.raw_self_ns as f64),
        "cpu" => row.cpu_ns.map(|ns| duration(ns as f64)).unwrap_or_default(),
        "samples" if row.muted => measured(row.sample_share, percent),
        "min" => figure(&row.timing, |it| it.min as f64),
        "mean" => figure(&row.timing, |it| it.mean),
        "stddev" => measured(row.timing.0, |it| duration(it.0.stddev)),
        "p50" => figure(&row.timing, |it| it.p50 as f64),
        "p99" => figure(&row.timing, |it| it.p99 as f64),
        "max" => figure(&row.timing, |it| it.max as f64),
        "coverage" if row.muted => percent(row.coverage),
        _ => String::new(),
    }
}

type Mark = (char, fn(&Row) -> bool, &'static str);

/// The marks that go before a name, with what each means.
const MARKS: [Mark; 4] = [
    (
        '*',
        |row| row.muted,
        "muted: its figures are of the calls seen, in the share of the run under \"coverage\". Samples cover the whole run",
    ),
    (
        '+',
        |row| row.calls_muted,
        "its self time includes muted functions that it called",
    ),
    (
        '~',
        |row| row.too_short,
        "too short to measure: its hooks take longer than it does",
    ),
    (
        '!',
        |row| row.inferred > 0,
        "a jump or an exception left some calls, whose ends are inferred",
    ),
];

/// Prints the named columns of `rows`.
pub(super) fn table(
    screen: &mut Screen,
    rows: &[&Row],
    columns: &[&'static str],
) -> io::Result<()> {
    let mut namesakes: HashMap<&str, usize> = HashMap::new();
    rows.iter()
        .for_each(|row| *namesakes.entry(&row.name).or_default() += 1);
    let mut table = Table::new(
        &[columns, &["coverage", "samples", "", "function"]].concat(),
        &["stddev", "min", "p50", "mean", "cpu", "max"],
    );
    for row in rows {
        let marks = MARKS
            .iter()
            .filter(|mark| mark.1(row))
            .map(|mark| mark.0)
            .collect();
        let place = [
            row.module.as_deref(),
            row.source
                .as_deref()
                .and_then(|source| source.rsplit('/').next()),
        ];
        let name = match namesakes[row.name.as_str()] {
            _ if row.kind == NameKind::Span => format!("{} (span)", row.name),
            _ if row.kind == NameKind::Uprobed => format!("{} (probed)", row.name),
            1 => row.name.clone(),
            _ => format!(
                "{} ({})",
                row.name,
                place.into_iter().flatten().collect::<Vec<_>>().join(", ")
            ),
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

/// Explains the marks and ranges that `rows` have.
pub(super) fn legend(screen: &mut Screen, rows: &[&Row]) -> io::Result<()> {
    for (mark, _, meaning) in MARKS
        .iter()
        .filter(|mark| rows.iter().any(|row| mark.1(row)))
    {
        screen.note(&format!("  {mark} {meaning}"))?;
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
