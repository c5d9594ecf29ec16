//! Prints `report --view histogram`: the distribution of a function's durations, split by *path*.
//! A path is the set of functions that one call called.

use std::io;

use serde::Serialize;
use taillight_analysis::histogram::{Group, Histogram, Row};
use taillight_analysis::{Bucket, NameKind};

use crate::data::Rows;
use crate::figure::Figure;
use crate::screen::{Format, Screen};
use crate::sheet::{Line, Sheet};
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{RANGE_NOTE, count, counted, duration_range};

const BAR_WIDTH: f64 = 30.0;
/// The labels of the most common paths, each of which gets a column beside the bars.
pub(crate) const LETTERS: [&str; 4] = ["A", "B", "C", "D"];
const PATHS_LISTED: usize = 12;
const CALLEES_LISTED: usize = 8;
pub(crate) const BUCKETS_NOTE: &str = "The buckets are of the time without the hooks' cost.";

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
        screen.heading(&format!("{}: {}", all.name, how_many(all)))?;
        let [p50, p99, max] = percentiles(all);
        screen.line(&format!("  p50 {p50}   p99 {p99}   max {max}"))?;
        screen.line("")?;
        print_bars(screen, all, groups)?;
        screen.line("")?;
        if let Some(paths) = paths(all, groups) {
            screen.indented_lines(paths.in_common.as_slice())?;
            if let Some(sheet) = paths.sheet {
                sheet.print_table(screen)?;
                for caveat in &sheet.caveats {
                    screen.note(&format!("  {caveat}"))?;
                }
            }
            screen.line("")?;
        }
    }
    let mut figures = histogram.rows.iter().flat_map(percentiles);
    if figures.any(|figure| figure.is_range()) {
        screen.note(&format!("  {RANGE_NOTE}"))?;
        screen.note(&format!("  {BUCKETS_NOTE}"))?;
    }
    screen.warnings(&histogram.trust)
}

/// What the row counts, in the plural.
pub(crate) fn noun(row: &Row) -> &'static str {
    match row.kind {
        NameKind::Request => "requests",
        NameKind::Span => "spans",
        _ => "calls",
    }
}

/// As "120 calls".
pub(crate) fn how_many(row: &Row) -> String {
    counted(row.count, noun(row).trim_end_matches('s'), noun(row))
}

/// The p50, the p99 and the maximum.
pub(crate) fn percentiles(row: &Row) -> [Figure; 3] {
    [Statistic::P50, Statistic::P99, Statistic::Max].map(|statistic| statistic.figure(&row.timing))
}

/// The groups that [`LETTERS`] label, in the same order.
pub(crate) fn lettered(groups: &[Row]) -> Vec<&Row> {
    groups
        .iter()
        .filter(|row| row.group == Group::Path && groups.len() > 1)
        .take(LETTERS.len())
        .collect()
}

/// Prints a bar for each bucket of `all`.
fn print_bars(screen: &mut Screen, all: &Row, groups: &[Row]) -> io::Result<()> {
    let lettered = lettered(groups);
    let mut table = Table::new(
        &[&["duration", noun(all)], &LETTERS[..lettered.len()], &[""]].concat(),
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

/// How one function's calls divide by what they called.
pub(crate) struct Paths {
    /// A sentence on the functions that every path called.
    pub in_common: Option<String>,
    /// What else each path called. `None` if every call took one path.
    pub sheet: Option<Sheet>,
}

/// `None` if the `groups` say nothing.
pub(crate) fn paths(all: &Row, groups: &[Row]) -> Option<Paths> {
    if groups.is_empty() || (groups.len() == 1 && !all.kind.is_code()) {
        return None;
    }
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
    let common_names = name_list(&common);
    let in_common = match (known_paths.len(), groups.len()) {
        (1, 1) => {
            let sentence = format!("Every call took the same path. It called {common_names}.");
            return Some(Paths {
                in_common: Some(sentence),
                sheet: None,
            });
        }
        (1, _) => Some(format!(
            "Every call whose callees were all traced took the same path. It called {common_names}."
        )),
        _ if !common.is_empty() => Some(format!("Every path called {common_names}.")),
        _ => None,
    };
    let subject = if common.is_empty() {
        "called"
    } else {
        "also called"
    };
    let headings = ["path", "calls", "share", "p50", "p99", "max"];
    let mut sheet = Sheet::new(subject, &headings, []);
    sheet.optional = &["max", "p99"];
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
            Figure::words(letter),
            Figure::count(row.count),
            Figure::share(row.count as f64 / all.count as f64),
        ];
        let figures = front.into_iter().chain(percentiles(row));
        sheet.lines.push(Line::new(called, figures));
    }
    if let more @ 1.. = known_paths.len().saturating_sub(PATHS_LISTED) {
        let paths = counted(more as u64, "path", "paths");
        let caveat = format!("`--view histogram --json` has {paths} more.");
        sheet.caveats.push(caveat);
    }
    Some(Paths {
        in_common,
        sheet: Some(sheet),
    })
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
