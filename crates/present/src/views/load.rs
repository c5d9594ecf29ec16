//! What became of a load's messages.

use std::io;

use serde::Serialize;
use taillight_analysis::Trust;
use taillight_load::results::{Outcome, Row};

use super::calls::figure;
use super::measured;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{bytes, count, counted, duration, rate};

fn offered(row: &Row) -> String {
    row.offered_per_s.map_or("max".into(), rate)
}

/// The total, and the reasons that have a part in it.
fn reasons(total: u64, parts: [(u64, &str); 4]) -> String {
    let parts: Vec<_> = parts
        .iter()
        .filter(|part| part.0 > 0)
        .map(|(number, why)| format!("{} {why}", count(*number)))
        .collect();
    if parts.is_empty() {
        count(total)
    } else {
        format!("{} ({})", count(total), parts.join(", "))
    }
}

fn facts(row: &Row) -> Vec<(&'static str, String)> {
    let ns = |ns: Option<u64>| measured(ns, |ns| duration(ns as f64));
    let unsent = [
        (row.unsent_connecting, "connecting"),
        (row.unsent_no_stream_credit, "no stream credit"),
        (row.unsent_socket_full, "socket full"),
        (row.unsent_sender_behind, "sender behind"),
    ];
    let lost = [
        (row.lost_timed_out, "timed out"),
        (row.lost_disconnected, "disconnected"),
        (row.lost_refused, "refused"),
        (row.lost_interrupted, "interrupted"),
    ];
    let completed = row.completed.map_or(
        "not measured: one-way UDP has no reply. --mode echo has".into(),
        |completed| {
            format!(
                "{}, with {} and {} out of order",
                count(completed),
                counted(row.duplicates.unwrap_or(0), "duplicate", "duplicates"),
                count(row.reordered.unwrap_or(0))
            )
        },
    );
    let latency = row.timing.0.map_or("not measured".into(), |(it, _)| {
        format!(
            "p50 {}, p99 {}, p99.9 {}, max {}, from when each was due",
            ns(Some(it.p50)),
            ns(Some(it.p99)),
            ns(Some(it.p999)),
            ns(Some(it.max))
        )
    });
    let facts = [
        (
            "Scheduled",
            Some(format!("{} at {}", count(row.scheduled), offered(row))),
        ),
        (
            "Sent",
            Some(format!(
                "{} at {}, {} in {}",
                count(row.sent),
                rate(row.rate_per_s),
                bytes(row.bytes),
                ns(Some(row.duration_ns))
            )),
        ),
        ("Unsent", Some(reasons(row.unsent, unsent))),
        ("Completed", Some(completed)),
        (
            "Lost",
            Some(row.lost.map_or("not measured".into(), |total| {
                reasons(total, lost.map(|it| (it.0.unwrap_or(0), it.1)))
            })),
        ),
        ("Latency", Some(latency)),
        (
            "Lateness",
            row.lateness_p50_ns.map(|p50| {
                format!(
                    "p50 {}, p99 {}, max {}, of the sender's own",
                    ns(Some(p50)),
                    ns(row.lateness_p99_ns),
                    ns(row.lateness_max_ns)
                )
            }),
        ),
        (
            "QUIC",
            row.packets_sent.map(|sent| {
                format!(
                    "handshake {}, round trip {}, {} of {} packets lost",
                    ns(row.handshake_ns),
                    ns(row.rtt_ns),
                    count(row.packets_lost.unwrap_or(0)),
                    count(sent)
                )
            }),
        ),
        (
            "Outage",
            row.outage_ns.filter(|&it| it > 0).map(|outage| {
                format!(
                    "{}, and {}",
                    ns(Some(outage)),
                    counted(row.reconnects.unwrap_or(0), "reconnection", "reconnections")
                )
            }),
        ),
    ];
    facts
        .into_iter()
        .filter_map(|(label, text)| Some((label, text?)))
        .collect()
}

fn sweep(screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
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
            measured(row.lost, count),
            figure(&row.timing, |it| it.p50 as f64),
            figure(&row.timing, |it| it.p99 as f64),
            figure(&row.timing, |it| it.p999 as f64),
            figure(&row.timing, |it| it.max as f64),
            measured(row.lateness_p99_ns, |ns| duration(ns as f64)),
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

/// `objective` is as it was typed.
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
        [row] => facts(row)
            .iter()
            .try_for_each(|(label, text)| screen.line(&format!("  {label:<10} {text}")))?,
        rows => sweep(screen, rows)?,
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

/// What a sink counted.
pub fn sunk(screen: &mut Screen, counts: &impl Serialize, sentence: &str) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(
            [counts],
            &Trust {
                complete: true,
                ..Trust::default()
            },
            &(),
        );
    }
    screen.line(sentence)
}
