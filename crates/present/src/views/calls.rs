//! Prints `report --view calls`: counts and durations for each traced function.

use std::collections::HashMap;
use std::io;

use taillight_analysis::NameKind;
use taillight_analysis::calls::{Calls, Row};

use crate::data::Rows;
use crate::figure::{Figure, Mark};
use crate::screen::Screen;
use crate::sheet::{Line, Sheet};
use crate::statistic::Statistic;
use crate::units::duration;

/// The figure of `row` under the heading `column`.
pub(crate) fn figure(row: &Row, column: &str) -> Figure {
    match column {
        "calls" if row.removed || row.count_is_lower_bound => Figure::count(row.count).at_least(),
        "calls" => Figure::count(row.count),
        "total" if row.removed || row.late => Figure::whole_ns(row.total_ns).at_least(),
        "total" => Figure::estimate(row.total_ns as f64, row.raw_total_ns as f64),
        "self" => Figure::estimate(row.self_ns as f64, row.raw_self_ns as f64),
        "cpu" => row.cpu_ns.map(Figure::whole_ns).unwrap_or_default(),
        "samples" if row.muted => Figure::measured(row.sample_share, Figure::share),
        "min" => Statistic::Min.figure(&row.timing),
        "mean" => Statistic::Mean.figure(&row.timing),
        "stddev" => Figure::measured(row.timing.corrected(), |spread| {
            Figure::duration(spread.stddev)
        }),
        "p50" => Statistic::P50.figure(&row.timing),
        "p99" => Statistic::P99.figure(&row.timing),
        "max" => Statistic::Max.figure(&row.timing),
        "coverage" if row.muted => Figure::share(row.coverage),
        _ => Figure::blank(),
    }
}

/// The marks that qualify the row's figures.
fn marks(row: &Row) -> Vec<Mark> {
    let mut marks = Vec::new();
    let mut mark_if = |applies: bool, symbol, meaning| {
        if applies {
            marks.push(Mark { symbol, meaning });
        }
    };
    mark_if(
        row.muted,
        '*',
        "muted: its figures are of the calls seen, in the share of the run under \"coverage\". Samples cover the whole run",
    );
    mark_if(
        row.counted > 0,
        '#',
        "\"calls\" also has the calls that were counted, and not timed, while it was muted",
    );
    mark_if(
        row.removed,
        '^',
        "its patch was removed, so its calls and total are lower bounds. Its later time is in its callers' self time",
    );
    mark_if(
        row.late,
        '>',
        "it was patched only once its library or process had proved busy. --keep or --calls all times it from the start",
    );
    mark_if(
        row.calls_muted,
        '+',
        "its self time includes muted functions that it called",
    );
    mark_if(
        row.too_short,
        '~',
        "too short to measure: its hooks take longer than it does",
    );
    mark_if(
        row.inferred > 0,
        '!',
        "a jump or an exception left some calls, whose ends are inferred",
    );
    marks
}

/// The whole view.
pub(crate) fn sheet(calls: &Calls) -> Sheet {
    let rows = &calls.rows;
    let mut rows_by_name: HashMap<&str, usize> = HashMap::new();
    for row in rows {
        *rows_by_name.entry(&row.name).or_default() += 1;
    }
    let headings = [
        "calls", "total", "cpu", "self", "min", "mean", "stddev", "p50", "p99", "max", "coverage",
        "samples",
    ];
    let line = |row: &Row| Line {
        name: row.name.clone(),
        qualifier: match row.kind {
            NameKind::Span => Some("span".into()),
            NameKind::Uprobed => Some("probed".into()),
            _ if rows_by_name[row.name.as_str()] > 1 => Some(location(row)),
            _ => None,
        },
        marks: marks(row),
        figures: headings.iter().map(|column| figure(row, column)).collect(),
    };
    Sheet {
        optional: &["stddev", "min", "p50", "mean", "cpu", "max"],
        caveats: Vec::from_iter(hook_caveat(calls)),
        ..Sheet::new("function", &headings, rows.iter().map(line))
    }
}

/// Says what was subtracted from the durations of calls. `None` if no hook ran.
pub(crate) fn hook_caveat(calls: &Calls) -> Option<String> {
    let cost = duration(calls.hook_ns?);
    Some(format!("Hooks cost {cost} a call, which is subtracted."))
}

/// The module and the source file, which tell functions of the same name apart.
fn location(row: &Row) -> String {
    let mut parts = Vec::from_iter(row.module.as_deref());
    if let Some(source) = &row.source {
        parts.extend(source.rsplit('/').next());
    }
    parts.join(", ")
}

pub fn print(screen: &mut Screen, calls: &Calls) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&calls.rows, &calls.trust, &());
    }
    let sheet = sheet(calls);
    if sheet.lines.is_empty() {
        screen.line("No calls.")?;
    } else {
        sheet.print_table(screen)?;
        screen.line("")?;
    }
    sheet.print_notes(screen)?;
    screen.warnings(&calls.trust)
}
