//! Prints `report --view requests`: the latency of each kind of request, its stages, and its throughput
//! over time.

use std::io;

use taillight_analysis::requests::{Requests, Row, full_name};

use super::footer::{print_left_out, top_rows};
use crate::data::Rows;
use crate::figure::Figure;
use crate::screen::Screen;
use crate::sheet::{Line, Sheet};
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{count_or_blank, duration, moment, percent, rate, sparkline};

/// This many kinds of request get a section of their own.
const DETAILED_REQUESTS: usize = 8;

pub(crate) fn sheet(rows: &[Row]) -> Sheet {
    let headings = [
        "count",
        "unfinished",
        "unmatched",
        "rate",
        "min",
        "mean",
        "p50",
        "p90",
        "p99",
        "p99.9",
        "max",
    ];
    let unless_zero = |count| Figure::new(count as f64, count_or_blank(count));
    let line = |row: &Row| {
        let timing = &row.timing;
        let figures = [
            Figure::count(row.count),
            unless_zero(row.unfinished),
            unless_zero(row.unmatched),
            Figure::new(row.rate_per_s, rate(row.rate_per_s)),
            Statistic::Min.figure(timing),
            Statistic::Mean.figure(timing),
            Statistic::P50.figure(timing),
            Statistic::P90.figure(timing),
            Statistic::P99.figure(timing),
            Statistic::P999.figure(timing),
            Statistic::Max.figure(timing),
        ];
        Line::new(full_name(&row.name, row.label.as_deref()), figures)
    };
    Sheet {
        optional: &["min", "p90", "mean", "rate"],
        ..Sheet::new("request", &headings, rows.iter().map(line))
    }
}

/// Prints a request's stages, and graphs of its throughput and its concurrency.
fn print_detail(screen: &mut Screen, row: &Row) -> io::Result<()> {
    screen.section(&full_name(&row.name, row.label.as_deref()))?;
    if row.stages.len() > 1 {
        let whole: f64 = row.stages.iter().map(|stage| stage.mean_ns).sum();
        let mut table = Table::new(&["mean", "share", "stage"], &[]);
        for stage in &row.stages {
            let name = format!(
                "{}{}",
                stage.name,
                if stage.waiting { " (waiting)" } else { "" }
            );
            table.row([
                duration(stage.mean_ns),
                percent(stage.mean_ns / whole.max(1e-9)),
                name,
            ]);
        }
        table.print(screen)?;
    }
    let peak = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    for (label, values, peak) in [
        ("ended", &row.throughput, rate(peak(&row.throughput))),
        (
            "in flight",
            &row.in_flight,
            format!("{:.2}", peak(&row.in_flight)),
        ),
    ] {
        let line = sparkline(&values.iter().copied().map(Some).collect::<Vec<_>>());
        screen.line(&format!("  {label:<9} {line}  up to {peak}"))?;
    }
    screen.note(&format!(
        "  {:<9} from {}, in steps of {}",
        "",
        moment(row.from_ns, 3),
        duration(row.interval_ns as f64)
    ))
}

pub fn print(screen: &mut Screen, requests: &Requests, top: Option<usize>) -> io::Result<()> {
    let shown = top_rows(&requests.rows, top);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &requests.trust, &());
    }
    if shown.is_empty() {
        screen.line("No requests. Mark them with TL_REQUEST_BEGIN and TL_REQUEST_END, from `taillight header`, or add the layer of taillight-tracing.")?;
    } else {
        sheet(shown).print_table(screen)?;
    }
    print_left_out(screen, requests.rows.len() - shown.len())?;
    for row in shown.iter().take(DETAILED_REQUESTS) {
        print_detail(screen, row)?;
    }
    screen.warnings(&requests.trust)
}
