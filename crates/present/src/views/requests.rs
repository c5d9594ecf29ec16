//! Each request's latency, stages, throughput and load.

use std::io;

use taillight_analysis::requests::{Requests, Row};

use super::calls::figure;
use super::left_out;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, duration, moment, percent, rate, sparkline};

pub(super) fn table(screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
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
        "request",
    ];
    let mut table = Table::new(&headings, &["min", "p90", "mean", "rate"]);
    for row in rows {
        let unless_zero = |value| {
            if value > 0 {
                count(value)
            } else {
                String::new()
            }
        };
        let timing = &row.timing;
        table.row([
            count(row.count),
            unless_zero(row.unfinished),
            unless_zero(row.unmatched),
            rate(row.rate_per_s),
            figure(timing, |it| it.min as f64),
            figure(timing, |it| it.mean),
            figure(timing, |it| it.p50 as f64),
            figure(timing, |it| it.p90 as f64),
            figure(timing, |it| it.p99 as f64),
            figure(timing, |it| it.p999 as f64),
            figure(timing, |it| it.max as f64),
            row.name.clone(),
        ]);
    }
    table.print(screen)
}

fn detail(screen: &mut Screen, row: &Row) -> io::Result<()> {
    screen.section(&row.name)?;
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
    const DETAILED: usize = 8;
    let shown = &requests.rows[..requests.rows.len().min(top.unwrap_or(usize::MAX))];
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &requests.trust, &());
    }
    if shown.is_empty() {
        screen.line("No requests. Mark them with TL_REQUEST_BEGIN and TL_REQUEST_END, from `taillight header`.")?;
    } else {
        table(screen, shown)?;
    }
    left_out(screen, requests.rows.len() - shown.len())?;
    shown
        .iter()
        .take(DETAILED)
        .try_for_each(|row| detail(screen, row))?;
    screen.warnings(&requests.trust)
}
