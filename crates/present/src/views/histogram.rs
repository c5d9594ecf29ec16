//! A function's durations, and the paths behind them.

use std::io;

use serde::Serialize;
use taillight_analysis::histogram::{Group, Histogram, Row};
use taillight_analysis::{Bucket, NameKind};

use super::RANGE_NOTE;
use super::calls::figure;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, counted, is_range, percent, span};
use crate::{Format, Screen};

const BAR_WIDTH: f64 = 30.0;
/// Paths that get a letter, and a column in the plot.
const LETTERED: usize = 4;
const PATHS_LISTED: usize = 12;
const CALLEES_LISTED: usize = 8;

#[derive(Serialize)]
struct CsvRow<'a> {
    name: &'a str,
    group: Group,
    callees: &'a Option<Vec<String>>,
    #[serde(flatten)]
    bucket: &'a Bucket,
}

pub fn print(screen: &mut Screen, histogram: &Histogram) -> io::Result<()> {
    let is_csv = screen.format == Format::Csv;
    match Rows::begin(screen) {
        Some(rows) if is_csv => {
            let flat = histogram.rows.iter().flat_map(|row| {
                row.buckets.iter().map(|bucket| CsvRow {
                    name: &row.name,
                    group: row.group,
                    callees: &row.callees,
                    bucket,
                })
            });
            return rows.all(flat, &histogram.trust, &());
        }
        Some(rows) => return rows.all(&histogram.rows, &histogram.trust, &()),
        None => {}
    }
    if histogram.rows.is_empty() {
        screen.line("Nothing of that name was seen from start to end.")?;
    }
    for function in histogram.rows.chunk_by(|_, next| next.group != Group::All) {
        let (all, groups) = (&function[0], &function[1..]);
        let noun = match all.kind {
            NameKind::Request => "requests",
            NameKind::Span => "spans",
            _ => "calls",
        };
        screen.heading(&format!(
            "{}: {}",
            all.name,
            counted(all.count, noun.trim_end_matches('s'), noun)
        ))?;
        let [p50, p99, max] = percentiles(all);
        screen.line(&format!("  p50 {p50}   p99 {p99}   max {max}"))?;
        screen.line("")?;
        plot(screen, all, groups, noun)?;
        screen.line("")?;
        if all.kind.is_code() && !groups.is_empty() || groups.len() > 1 {
            paths(screen, all, groups)?;
            screen.line("")?;
        }
    }
    if histogram
        .rows
        .iter()
        .filter_map(|row| row.timing.0)
        .any(|(corrected, raw)| is_range(corrected.p50 as f64, raw.p50 as f64))
    {
        screen.note(&format!("  {RANGE_NOTE}"))?;
        screen.note("  The buckets are of the time without the hooks' cost.")?;
    }
    screen.warnings(&histogram.trust)
}

fn percentiles(row: &Row) -> [String; 3] {
    [
        figure(&row.timing, |it| it.p50 as f64),
        figure(&row.timing, |it| it.p99 as f64),
        figure(&row.timing, |it| it.max as f64),
    ]
}

const LETTERS: [&str; LETTERED] = ["A", "B", "C", "D"];

fn plot(screen: &mut Screen, all: &Row, groups: &[Row], noun: &str) -> io::Result<()> {
    let lettered: Vec<_> = groups
        .iter()
        .filter(|row| row.group == Group::Path && groups.len() > 1)
        .take(LETTERED)
        .collect();
    let mut table = Table::new(
        &[&["duration", noun], &LETTERS[..lettered.len()], &[""]].concat(),
        &["D", "C", "B", "A"],
    );
    let most = all
        .buckets
        .iter()
        .map(|bucket| bucket.count)
        .max()
        .unwrap_or(1);
    for bucket in &all.buckets {
        let part = |row: &&Row| {
            row.buckets
                .iter()
                .find(|it| it.from_ns == bucket.from_ns)
                .map_or_else(String::new, |it| count(it.count))
        };
        let bar = match (BAR_WIDTH * bucket.count as f64 / most as f64).round() as usize {
            0 => "▏".into(),
            length => "█".repeat(length),
        };
        let front = [
            span(bucket.from_ns as f64, bucket.to_ns as f64),
            count(bucket.count),
        ];
        table.row(
            front
                .into_iter()
                .chain(lettered.iter().map(part))
                .chain([bar]),
        );
    }
    table.print(screen)
}

fn paths(screen: &mut Screen, all: &Row, groups: &[Row]) -> io::Result<()> {
    let known: Vec<&Vec<String>> = groups
        .iter()
        .filter_map(|row| row.callees.as_ref())
        .collect();
    let common: Vec<&String> = known.first().map_or(Vec::new(), |first| {
        first
            .iter()
            .filter(|name| known.iter().all(|it| it.contains(name)))
            .collect()
    });
    match (known.len(), groups.len()) {
        (1, 1) => {
            return screen.line(&format!(
                "  Every call took the same path. It called {}.",
                list(&common)
            ));
        }
        (1, _) => screen.line(&format!(
            "  Every call whose callees were all traced took the same path. It called {}.",
            list(&common)
        ))?,
        _ if !common.is_empty() => {
            screen.line(&format!("  Every path called {}.", list(&common)))?
        }
        _ => {}
    }
    let heading = if common.is_empty() {
        "called"
    } else {
        "also called"
    };
    let mut table = Table::new(
        &["path", "calls", "share", "p50", "p99", "max", heading],
        &["max", "p99"],
    );
    let listed = groups
        .iter()
        .enumerate()
        .filter(|(index, row)| *index < PATHS_LISTED || row.group != Group::Path);
    for (index, row) in listed {
        let (letter, called) = match (&row.callees, row.group) {
            (Some(callees), _) => (
                LETTERS.get(index).copied(),
                list(
                    &callees
                        .iter()
                        .filter(|name| !common.contains(name))
                        .collect::<Vec<_>>(),
                ),
            ),
            (None, Group::Unknown) => (None, "not measured: some functions were muted".into()),
            (None, _) => (None, "many other paths".into()),
        };
        let front = [
            letter.unwrap_or_default().into(),
            count(row.count),
            percent(row.count as f64 / all.count as f64),
        ];
        table.row(front.into_iter().chain(percentiles(row)).chain([called]));
    }
    table.print(screen)?;
    match known.len().saturating_sub(PATHS_LISTED) {
        0 => Ok(()),
        more => screen.note(&format!(
            "  --json has {} more.",
            counted(more as u64, "path", "paths")
        )),
    }
}

fn list(names: &[&String]) -> String {
    let first = names
        .iter()
        .take(CALLEES_LISTED)
        .map(|name| name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    match names.len() {
        0 => "nothing".into(),
        1..=CALLEES_LISTED => first,
        all => format!("{first} and {} more", all - CALLEES_LISTED),
    }
}
