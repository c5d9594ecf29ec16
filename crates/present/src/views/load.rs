//! Prints the results of `taillight load`: how many messages were sent and answered, and how fast.

use std::io;

use serde::Serialize;
use taillight_load::results::{Outcome, Row};

use crate::data::Rows;
use crate::fact::Fact;
use crate::screen::Screen;
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{bytes, count, counted, duration, or_dash, rate};

/// The rate that the user asked for.
fn offered(row: &Row) -> String {
    row.offered_per_s.map_or("max".into(), rate)
}

/// As "12 (10 timed out, 2 refused)". Reasons with a count of 0 are left out.
fn total_with_reasons(total: u64, reasons: &[(u64, &str)]) -> String {
    let mut parts = Vec::new();
    for &(messages, reason) in reasons {
        if messages > 0 {
            parts.push(format!("{} {reason}", count(messages)));
        }
    }
    if parts.is_empty() {
        count(total)
    } else {
        format!("{} ({})", count(total), parts.join(", "))
    }
}

fn time(ns: u64) -> String {
    duration(ns as f64)
}

fn unsent(row: &Row) -> String {
    let reasons = [
        (row.unsent_connecting, "connecting"),
        (row.unsent_no_stream_credit, "no stream credit"),
        (row.unsent_socket_full, "socket full"),
        (row.unsent_sender_behind, "sender behind"),
        (row.unsent_no_route, "no route"),
    ];
    total_with_reasons(row.unsent, &reasons)
}

fn completed(row: &Row) -> String {
    let Some(completed) = row.completed else {
        return "not measured: one-way UDP has no reply. --mode echo has".into();
    };
    format!(
        "{}, with {} and {} out of order",
        count(completed),
        counted(row.duplicates.unwrap_or(0), "duplicate", "duplicates"),
        count(row.reordered.unwrap_or(0))
    )
}

fn lost(row: &Row) -> String {
    let Some(total) = row.lost else {
        return "not measured".into();
    };
    let reasons = [
        (row.lost_timed_out.unwrap_or(0), "timed out"),
        (row.lost_disconnected.unwrap_or(0), "disconnected"),
        (row.lost_refused.unwrap_or(0), "refused"),
        (row.lost_interrupted.unwrap_or(0), "interrupted"),
    ];
    total_with_reasons(total, &reasons)
}

fn latency(row: &Row) -> String {
    let Some(spread) = row.timing.corrected() else {
        return "not measured".into();
    };
    format!(
        "p50 {}, p99 {}, p99.9 {}, max {}, from when each was due",
        time(spread.p50),
        time(spread.p99),
        time(spread.p999),
        time(spread.max)
    )
}

/// The report on a run at one rate.
fn facts(row: &Row) -> Vec<Fact> {
    let sent = format!(
        "{} at {}, {} in {}",
        count(row.sent),
        rate(row.rate_per_s),
        bytes(row.bytes),
        time(row.duration_ns)
    );
    let mut facts = vec![
        Fact::new(
            "Scheduled",
            format!("{} at {}", count(row.scheduled), offered(row)),
        ),
        Fact::new("Sent", sent),
        Fact::new("Unsent", unsent(row)),
        Fact::new("Completed", completed(row)),
        Fact::new("Lost", lost(row)),
        Fact::new("Latency", latency(row)),
    ];
    if let Some(p50) = row.lateness_p50_ns {
        let text = format!(
            "p50 {}, p99 {}, max {}, of the sender's own",
            time(p50),
            or_dash(row.lateness_p99_ns, time),
            or_dash(row.lateness_max_ns, time)
        );
        facts.push(Fact::new("Lateness", text));
    }
    if let Some(packets) = row.packets_sent {
        let text = format!(
            "handshake {}, round trip {}, {} of {} packets lost",
            or_dash(row.handshake_ns, time),
            or_dash(row.rtt_ns, time),
            count(row.packets_lost.unwrap_or(0)),
            count(packets)
        );
        facts.push(Fact::new("QUIC", text));
    }
    if let Some(outage_ns) = row.outage_ns
        && outage_ns > 0
    {
        let reconnections = counted(row.reconnects.unwrap_or(0), "reconnection", "reconnections");
        facts.push(Fact::new(
            "Outage",
            format!("{}, and {reconnections}", time(outage_ns)),
        ));
    }
    facts
}

/// Prints a row for each of several rates.
fn print_sweep(screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
    let mut table = Table::new(
        &[
            "offered", "sent", "unsent", "lost", "p50", "p99", "p99.9", "max", "late p99", "",
        ],
        &["p99.9", "max", "late p99"],
    );
    for row in rows {
        let notes = [
            row.met_slo.map(|met| if met { "met" } else { "missed" }),
            row.sender_limited.then_some("sender was the limit"),
        ];
        table.row([
            offered(row),
            rate(row.rate_per_s),
            count(row.unsent),
            or_dash(row.lost, count),
            Statistic::P50.format(&row.timing),
            Statistic::P99.format(&row.timing),
            Statistic::P999.format(&row.timing),
            Statistic::Max.format(&row.timing),
            or_dash(row.lateness_p99_ns, |ns| duration(ns as f64)),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]);
    }
    table.print(screen)?;
    if rows[0].completed.is_none() {
        screen.note("  A dash means not measured: one-way UDP has no reply.")
    } else {
        Ok(())
    }
}

/// `objective` is the latency objective as the user typed it.
pub fn print(
    screen: &mut Screen,
    outcome: &Outcome,
    title: &str,
    objective: Option<&str>,
) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&outcome.rows, &outcome.trust, outcome);
    }
    screen.heading(title)?;
    match &outcome.rows[..] {
        [row] => {
            for Fact { label, text, .. } in facts(row) {
                screen.line(&format!("  {label:<10} {text}"))?;
            }
        }
        rows => print_sweep(screen, rows)?,
    }
    screen.warnings(&outcome.trust)?;
    match (objective, outcome.highest_rate_per_s) {
        (Some(objective), Some(highest)) => screen.section(&format!(
            "The highest rate that met {objective} is {}",
            rate(highest)
        )),
        (Some(objective), None) => screen.section(&format!("No rate met {objective}")),
        (None, _) => Ok(()),
    }
}

/// Prints what a sink received: `counts` as JSON or CSV, or else `sentence`.
pub fn print_sink_counts(
    screen: &mut Screen,
    counts: &impl Serialize,
    sentence: &str,
) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all_complete([counts]);
    }
    screen.line(sentence)
}
