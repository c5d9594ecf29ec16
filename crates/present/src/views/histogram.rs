//! Prints `report --view histogram`: the distribution of a function's durations, split by *path*.
//! A path is the set of functions that one call called.

use std::io;

use serde::Serialize;
use taillight_analysis::histogram::{Group, Histogram, Row};
use taillight_analysis::{Bucket, NameKind};

use crate::data::Rows;
use crate::screen::{Format, Screen};
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{RANGE_NOTE, count, counted, duration_range, is_range, percent};

const BAR_WIDTH: f64 = 30.0;
/// The labels of the largest_count common paths, each of which gets a column beside the bars.
const LETTERS: [&str; 4] = ["A", "B", "C", "D"];
const PATHS_LISTED: usize = 12;
const CALLEES_LISTED: usize = 8;

/// CSV has a row for each bucket, where JSON nests the buckets.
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
    // Each function has a row for all its calls, and then one for each group of calls.
    for function in histogram.rows.chunk_by(|_, next| next.group != Group::All) {
        let all = &function[0];
        let groups = &function[1..];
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
        print_bars(screen, all, groups, noun)?;
        screen.line("")?;
        if (all.kind.is_code() && !groups.is_empty()) || groups.len() > 1 {
            print_paths(screen, all, groups)?;
            screen.line("")?;
        }
    }
    if histogram
        .rows
        .iter()
        .filter_map(|row| row.timing.corrected().zip(row.timing.raw()))
        .any(|(corrected, raw)| is_range(corrected.p50 as f64, raw.p50 as f64))
    {
        screen.note(&format!("  {RANGE_NOTE}"))?;
        screen.note("  The buckets are of the time without the hooks' cost.")?;
    }
    screen.warnings(&histogram.trust)
}

/// The p50, the p99 and the maximum.
fn percentiles(row: &Row) -> [String; 3] {
    [
        Statistic::P50.format(&row.timing),
        Statistic::P99.format(&row.timing),
        Statistic::Max.format(&row.timing),
    ]
}

/// Prints a bar for each bucket of `all`.
fn print_bars(screen: &mut Screen, all: &Row, groups: &[Row], noun: &str) -> io::Result<()> {
    let lettered: Vec<_> = groups
        .iter()
        .filter(|row| row.group == Group::Path && groups.len() > 1)
        .take(LETTERS.len())
        .collect();
    let mut table = Table::new(
        &[&["duration", noun], &LETTERS[..lettered.len()], &[""]].concat(),
        &["D", "C", "B", "A"],
    );
    let largest_count = all
        .buckets
        .iter()
        .map(|bucket| bucket.count)
        .max()
        .unwrap_or(1);
    for bucket in &all.buckets {
        let count_in_path = |row: &&Row| {
            row.buckets
                .iter()
                .find(|own| own.from_ns == bucket.from_ns)
                .map_or_else(String::new, |own| count(own.count))
        };
        let bar = match (BAR_WIDTH * bucket.count as f64 / largest_count as f64).round() as usize {
            0 => "▏".into(),
            length => "█".repeat(length),
        };
        let front = [
            duration_range(bucket.from_ns as f64, bucket.to_ns as f64),
            count(bucket.count),
        ];
        table.row(
            front
                .into_iter()
                .chain(lettered.iter().map(count_in_path))
                .chain([bar]),
        );
    }
    table.print(screen)
}

/// Prints the functions that every path called, and a table of what else each path called.
fn print_paths(screen: &mut Screen, all: &Row, groups: &[Row]) -> io::Result<()> {
    let known_paths: Vec<&Vec<String>> = groups
        .iter()
        .filter_map(|row| row.callees.as_ref())
        .collect();
    let common: Vec<&String> = known_paths.first().map_or(Vec::new(), |first| {
        first
            .iter()
            .filter(|name| known_paths.iter().all(|callees| callees.contains(name)))
            .collect()
    });
    match (known_paths.len(), groups.len()) {
        (1, 1) => {
            return screen.line(&format!(
                "  Every call took the same path. It called {}.",
                name_list(&common)
            ));
        }
        (1, _) => screen.line(&format!(
            "  Every call whose callees were all traced took the same path. It called {}.",
            name_list(&common)
        ))?,
        _ if !common.is_empty() => {
            screen.line(&format!("  Every path called {}.", name_list(&common)))?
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
        let mut letter = "";
        let called = match &row.callees {
            Some(callees) => {
                letter = LETTERS.get(index).copied().unwrap_or_default();
                let own: Vec<_> = callees
                    .iter()
                    .filter(|name| !common.contains(name))
                    .collect();
                name_list(&own)
            }
            None if row.group == Group::Unknown => "not measured: some functions were muted".into(),
            None => "many other paths".into(),
        };
        let front = [
            letter.into(),
            count(row.count),
            percent(row.count as f64 / all.count as f64),
        ];
        table.row(front.into_iter().chain(percentiles(row)).chain([called]));
    }
    table.print(screen)?;
    match known_paths.len().saturating_sub(PATHS_LISTED) {
        0 => Ok(()),
        more => screen.note(&format!(
            "  --json has {} more.",
            counted(more as u64, "path", "paths")
        )),
    }
}

/// As "a, b and 3 more".
fn name_list(names: &[&String]) -> String {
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
