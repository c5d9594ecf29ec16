//! Why the slow ones were slow.

use std::io;

use serde::Serialize;
use taillight_analysis::why::{Cause, Kind, Of, Row, Subject, Tail, Why};

use super::calls::figure;
use super::{command, next};
use crate::data::Rows;
use crate::table::Table;
use crate::units::{change, count, counted, duration, moment};
use crate::{Format, Screen};

/// A cause is shown if it has this share of the excess, or five times that of the time.
const SHOWN_SHARE: f64 = 0.02;
const TAIL_PARTS: usize = 5;

#[derive(Serialize)]
struct CsvRow<'a> {
    name: &'a str,
    id: Option<u64>,
    time_ns: u64,
    duration_ns: u64,
    typical_ns: u64,
    #[serde(flatten)]
    cause: &'a Cause,
}

#[derive(Serialize)]
struct More<'a> {
    #[serde(flatten)]
    why: &'a Why,
    next: &'a [String],
}

pub fn label(kind: Kind) -> &'static str {
    match kind {
        Kind::Code => "code",
        Kind::Blocked => "blocked",
        Kind::Preempted => "preempted",
        Kind::PageFaults => "page faults",
        Kind::Queued => "queued",
        Kind::Recorder => "recorder",
        Kind::Unexplained => "unexplained",
    }
}

/// Where it was, and what else is known of it.
pub fn described(cause: &Cause) -> String {
    let Cause {
        place, by, detail, ..
    } = cause;
    let number = cause.count.unwrap_or(0);
    let times = (number > 1).then(|| format!("{} times", count(number)));
    let by = |words: &str| by.as_ref().map(|by| format!("{words} {by}"));
    let (lead, more) = match cause.kind {
        Kind::Blocked => ("in ", [times, by("woken by")]),
        Kind::Preempted if place == "waking up" => ("while ", [times, None]),
        Kind::Preempted => ("by ", [times, None]),
        Kind::PageFaults => (
            "in ",
            [
                (number > 0).then(|| counted(number, "fault", "faults")),
                None,
            ],
        ),
        Kind::Queued => (
            "in ",
            [
                by("behind"),
                (number > 0).then(|| format!("with {} ahead", count(number))),
            ],
        ),
        Kind::Recorder => ("", [None, None]),
        Kind::Code | Kind::Unexplained => ("in ", [None, None]),
    };
    let more: Vec<_> = detail
        .iter()
        .cloned()
        .chain(more.into_iter().flatten())
        .collect();
    if more.is_empty() {
        format!("{lead}{place}")
    } else {
        format!("{lead}{place} ({})", more.join(", "))
    }
}

pub fn headline(row: &Row) -> String {
    let took = duration(row.duration_ns as f64);
    let when = moment(row.time_ns, 6);
    match (
        row.typical_ns,
        row.id.map(|id| format!(" {id}")).unwrap_or_default(),
    ) {
        (0, _) if row.name == row.thread.thread => {
            format!("{} stalled for {took} at {when}", row.thread)
        }
        (usual, id) => format!(
            "{}{id} took {took}, not the usual {}, at {when} on {}",
            row.name,
            duration(usual as f64),
            row.thread
        ),
    }
}

pub(super) fn causes(screen: &mut Screen, row: &Row) -> io::Result<()> {
    let (whole, excess) = (
        row.duration_ns as f64,
        row.duration_ns.saturating_sub(row.typical_ns) as f64,
    );
    let matters = |cause: &&Cause| {
        cause.excess_ns.abs() as f64 >= SHOWN_SHARE * excess
            || cause.ns as f64 >= 5.0 * SHOWN_SHARE * whole
    };
    let (shown, rest): (Vec<_>, Vec<_>) = row.causes.iter().partition(matters);
    let mut table = Table::new(&["time", "excess", "cause"], &[]);
    for cause in shown {
        table.row([
            duration(cause.ns as f64),
            change(cause.excess_ns as f64),
            format!("{} {}", label(cause.kind), described(cause)),
        ]);
    }
    if !rest.is_empty() {
        let sum = |figure: fn(&Cause) -> f64| rest.iter().copied().map(figure).sum();
        table.row([
            duration(sum(|it| it.ns as f64)),
            change(sum(|it| it.excess_ns as f64)),
            "all else".into(),
        ]);
    }
    table.print(screen)
}

/// Code is named by its function. Other causes are taken together by kind.
fn parts(tail: &Tail) -> String {
    let mut parts: Vec<(String, i64)> = Vec::new();
    for cause in &tail.causes {
        let name = match cause.kind {
            Kind::Code => format!("in {}", cause.place),
            Kind::PageFaults => "in page faults".into(),
            Kind::Recorder => "from the recorder".into(),
            kind => label(kind).into(),
        };
        match parts.iter_mut().find(|part| part.0 == name) {
            Some(part) => part.1 += cause.excess_ns,
            None => parts.push((name, cause.excess_ns)),
        }
    }
    parts.sort_by_key(|part| -part.1);
    let least = SHOWN_SHARE * parts.iter().map(|part| part.1.max(0) as f64).sum::<f64>();
    let large = parts
        .iter()
        .take(TAIL_PARTS)
        .filter(|part| part.1 as f64 > least);
    large
        .map(|(name, ns)| format!("{} {name}", duration(*ns as f64)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// What the whole tail has in common, as sentences.
pub fn tail(subject: &Subject, tail: &Tail) -> Vec<String> {
    let excess = duration(
        tail.causes
            .iter()
            .map(|cause| cause.excess_ns)
            .sum::<i64>()
            .max(0) as f64,
    );
    let lead = match subject.of {
        Of::Stalls => format!("The mean stall is {excess}"),
        _ => format!(
            "From p{} up, the mean is {excess} over the median",
            tail.percentile
        ),
    };
    let parts = Some(parts(tail))
        .filter(|parts| !parts.is_empty())
        .map(|parts| format!(": {parts}"));
    [
        Some(format!("{lead}{}.", parts.unwrap_or_default())),
        tail.period_ns.map(|ns| {
            format!(
                "The outliers are periodic, and come every {}.",
                duration(ns as f64)
            )
        }),
        tail.warm_up_until_ns.map(|ns| {
            format!(
                "The worst outliers are all in warm-up, before {}.",
                moment(ns, 3)
            )
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub fn title(subject: &Subject) -> String {
    let [p50, p99, max] = [
        figure(&subject.timing, |it| it.p50 as f64),
        figure(&subject.timing, |it| it.p99 as f64),
        figure(&subject.timing, |it| it.max as f64),
    ];
    let noun = match subject.of {
        Of::Calls => "call",
        Of::Spans => "span",
        Of::Requests => "request",
        Of::Stalls => "stall",
    };
    let name = subject
        .name
        .as_deref()
        .unwrap_or("With no calls or requests to go by");
    format!(
        "{name}: {}, p50 {p50}, p99 {p99}, max {max}",
        counted(subject.count, noun, &format!("{noun}s"))
    )
}

fn next_commands(why: &Why, files: &[String]) -> Vec<String> {
    let around = why.rows.first().map(|row| {
        let (from, to) = (
            moment(row.time_ns, 6),
            moment(row.time_ns + row.duration_ns + 1000, 6),
        );
        command(
            "report",
            files,
            &[
                "--view",
                "events",
                "--pid",
                &row.thread.pid.to_string(),
                "--from",
                &from,
                "--to",
                &to,
            ],
        )
    });
    let warm = why.tail.as_ref().and_then(|tail| tail.warm_up_until_ns);
    let steady = warm.map(|ns| command("why", files, &["--from", &moment(ns + 1_000_000, 3)]));
    steady
        .into_iter()
        .chain(around)
        .chain(
            why.others
                .iter()
                .map(|name| command("why", files, &["--name", name])),
        )
        .collect()
}

/// `files` names the same recordings again, as words.
pub fn print(screen: &mut Screen, why: &Why, files: &[String]) -> io::Result<()> {
    let (is_csv, commands) = (screen.format == Format::Csv, next_commands(why, files));
    match Rows::begin(screen) {
        Some(rows) if is_csv => {
            let flat = why.rows.iter().flat_map(
                |row @ &Row {
                     id,
                     time_ns,
                     duration_ns,
                     typical_ns,
                     ..
                 }| {
                    row.causes.iter().map(move |cause| CsvRow {
                        name: &row.name,
                        id,
                        time_ns,
                        duration_ns,
                        typical_ns,
                        cause,
                    })
                },
            );
            return rows.all(flat, &why.trust, &());
        }
        Some(rows) => {
            return rows.all(
                &why.rows,
                &why.trust,
                &More {
                    why,
                    next: &commands,
                },
            );
        }
        None => {}
    }
    let Some(subject) = &why.subject else {
        screen
            .line("Nothing to explain: no call, span or request was seen from start to end, and no thread stalled.")?;
        screen.note(
            "A function that only samples show has no durations. Trace it, mark it as a span, or use `record --probe`.",
        )?;
        return screen.warnings(&why.trust);
    };
    screen.heading(&title(subject))?;
    why.tail
        .iter()
        .flat_map(|it| tail(subject, it))
        .try_for_each(|sentence| screen.line(&format!("  {sentence}")))?;
    for row in &why.rows {
        screen.section(&headline(row))?;
        causes(screen, row)?;
    }
    if !why.rows.is_empty() && subject.of != Of::Stalls {
        screen.line("")?;
        screen.note(
            "  The times add up to the duration. An excess is the time beyond that cause's mean in typical ones.",
        )?;
    }
    screen.warnings(&why.trust)?;
    next(screen, &commands)
}
