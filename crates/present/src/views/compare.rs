//! Prints `taillight diff` and `taillight compare`, as text or Markdown: whether a change helped.
//!
//! A *side* is a set of runs. Each later side is compared with the first.

use std::io::{self, Write};

use serde_json::json;
use taillight_analysis::compare::{Category, Comparison, Metric, Row, Verdict};

use super::footer::print_left_out;
use crate::data::Rows;
use crate::screen::{Screen, printable};
use crate::table::Table;
use crate::units::{change, count, counted, duration, rate};

/// How many functions and system calls are shown without `--top`.
const DEFAULT_FUNCTIONS: usize = 8;
const HEADINGS: [&str; 6] = [
    "before",
    "after",
    "ratio",
    "95% interval",
    "verdict",
    "what",
];
pub(crate) const NOTE: &str = "A figure is the trimmed mean of a side's runs. The intervals allow for how many rows there are.";

/// Formats `value` in the unit of the row's metric.
pub(crate) fn amount(row: &Row, value: f64) -> String {
    match row.metric {
        Metric::RatePerS => rate(value),
        Metric::Samples | Metric::Count if value < 100.0 => format!("{value:.2}"),
        Metric::Samples | Metric::Count => count(value.round() as u64),
        _ => duration(value),
    }
}

/// What a row measures, as "wall time" or "parse, p99".
pub(crate) fn row_label(
    Row {
        name,
        category,
        metric,
        ..
    }: &Row,
) -> String {
    let figure = match metric {
        Metric::WallNs => "wall time",
        Metric::CpuNs => "CPU time",
        Metric::Samples => "samples",
        Metric::SelfNs => "traced self time",
        Metric::BlockedNs => "time blocked",
        Metric::RatePerS => "throughput",
        Metric::P50Ns => "p50",
        Metric::P99Ns => "p99",
        Metric::P999Ns => "p99.9",
        Metric::Count => return name.clone(),
    };
    match category {
        Category::Run => figure.into(),
        Category::Syscall if !name.starts_with('[') => format!("{name} (system call)"),
        Category::Function | Category::Syscall if *metric != Metric::SelfNs => name.clone(),
        _ => format!("{name}, {figure}"),
    }
}

pub(crate) fn verdict(row: &Row) -> &'static str {
    match (row.verdict, row.category) {
        (Verdict::Faster, Category::Counter) => "lower",
        (Verdict::Slower, Category::Counter) => "higher",
        (Verdict::Faster, _) => "faster",
        (Verdict::Slower, _) => "slower",
        (Verdict::Same, _) => "same",
        (Verdict::Inconclusive, _) => "inconclusive",
    }
}

fn format_ratio(ratio: f64) -> String {
    format!("{ratio:.*}", if ratio < 10.0 { 3 } else { 0 })
}

/// The 95% confidence interval of the row's ratio.
pub(crate) fn interval(row: &Row) -> String {
    row.ci.map_or_else(String::new, |interval| {
        format!(
            "{}–{}",
            format_ratio(interval.low),
            interval.finite_high().map_or("∞".into(), format_ratio)
        )
    })
}

fn cells(row: &Row) -> [String; 6] {
    let ratio = row
        .ratio
        .map_or("new".into(), |ratio| format_ratio(ratio) + "×");
    [
        amount(row, row.before),
        amount(row, row.after),
        ratio,
        interval(row),
        verdict(row).into(),
        row_label(row),
    ]
}

/// The findings for the `rows` of one side, of which the first row is the main figure. The first
/// sentence is the verdict, without a full stop.
pub(crate) fn sentences(comparison: &Comparison, rows: &[Row]) -> Vec<String> {
    let main = &rows[0];
    let mut sentences = vec![verdict_sentence(comparison, main)];
    if main.category == Category::Run
        && let Some(ratio) = main.ratio
    {
        sentences.push(ratio_sentence(comparison, main, ratio));
    }
    if let Some(runs) = main.runs_needed {
        sentences.push(format!("About {} runs each would settle it.", count(runs)));
    }
    let largest_change = rows.iter().find(|row| {
        row.category.is_part_of_run() && row.has_changed() && row.metric != Metric::Samples
    });
    if let Some(row) = largest_change {
        sentences.push(format!(
            "The largest change is {} in {}.",
            change(row.after - row.before),
            row_label(row)
        ));
    }
    if let Some(row) = worst_latency_rise(rows) {
        sentences.push(format!(
            "Latency rose: {} went from {} to {}.",
            row_label(row),
            amount(row, row.before),
            amount(row, row.after)
        ));
    }
    sentences
}

fn verdict_sentence(comparison: &Comparison, row: &Row) -> String {
    let before = &comparison.sides[0].label;
    let after = &comparison.sides[row.side].label;
    if row.category != Category::Run {
        return format!("No figure of the whole run is known of both {after} and {before}");
    }
    match row.verdict {
        Verdict::Faster | Verdict::Slower => format!("{after} is {} than {before}", verdict(row)),
        Verdict::Same => format!(
            "{after} is the same as {before}, within {}%",
            100.0 * comparison.threshold
        ),
        Verdict::Inconclusive => format!("{after} against {before} is inconclusive"),
    }
}

/// As "Wall time +5.0% (+3.1% to +6.9%), over 10 runs each."
fn ratio_sentence(comparison: &Comparison, row: &Row, ratio: f64) -> String {
    let percent_change = |ratio: f64| format!("{:+.1}%", 100.0 * (ratio - 1.0));
    let mut text = format!("{} {}", row_label(row), percent_change(ratio));
    text[..1].make_ascii_uppercase();
    if let Some(interval) = row.ci {
        let high = interval
            .finite_high()
            .map_or("any more".into(), percent_change);
        text += &format!(" ({} to {high})", percent_change(interval.low));
    }
    let runs_before = comparison.sides[0].runs();
    let runs_after = comparison.sides[row.side].runs();
    if runs_before == runs_after {
        format!(
            "{text}, over {} each.",
            counted(runs_before as u64, "run", "runs")
        )
    } else {
        format!("{text}, over {runs_before} and {runs_after} runs.")
    }
}

/// Of the request latencies that got slower, the one whose interval has the highest lower bound.
fn worst_latency_rise(rows: &[Row]) -> Option<&Row> {
    let lower_bound = |row: &Row| row.ci.map_or(0.0, |interval| interval.low);
    rows.iter()
        .filter(|row| row.category == Category::Request && row.metric != Metric::RatePerS)
        .filter(|row| row.verdict == Verdict::Slower)
        .max_by(|a, b| lower_bound(a).total_cmp(&lower_bound(b)))
}

/// The rows to print. `top` limits only the functions and system calls.
fn shown_rows(rows: &[Row], top: Option<usize>) -> Vec<&Row> {
    let mut functions_left = top.unwrap_or(DEFAULT_FUNCTIONS);
    let mut shown = Vec::new();
    for row in rows {
        if !row.category.is_part_of_run() {
            shown.push(row);
        } else if functions_left > 0 {
            functions_left -= 1;
            shown.push(row);
        }
    }
    shown
}

pub fn print(screen: &mut Screen, comparison: &Comparison, top: Option<usize>) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        let sides: Vec<_> = comparison
            .sides
            .iter()
            .map(|side| json!({"label": side.label, "runs": side.runs()}))
            .collect();
        return rows.all(
            &comparison.rows,
            &comparison.trust,
            &json!({"sides": sides}),
        );
    }
    for rows in comparison.by_side() {
        let sentences = sentences(comparison, rows);
        let shown = shown_rows(rows, top);
        screen.heading(&sentences[0])?;
        screen.indented_lines(&sentences[1..])?;
        let mut table = Table::new(&HEADINGS, &["95% interval"]);
        for (index, group) in shown
            .chunk_by(|a, b| {
                a.category == b.category
                    || (a.category.is_part_of_run() && b.category.is_part_of_run())
            })
            .enumerate()
        {
            if index > 0 {
                table.row(HEADINGS.map(|_| String::new()));
            }
            for row in group {
                table.row(cells(row));
            }
        }
        screen.line("")?;
        table.print(screen)?;
        print_left_out(screen, rows.len() - shown.len())?;
        screen.line("")?;
    }
    screen.note(&format!("  {NOTE}"))?;
    screen.warnings(&comparison.trust)
}

fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        if "\\`*_[]<>|&~#@$!".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Writes the comparison for a pull request. Its table has the label first, and then the five figures.
pub fn markdown(
    out: &mut dyn Write,
    comparison: &Comparison,
    top: Option<usize>,
) -> io::Result<()> {
    for rows in comparison.by_side() {
        let sentences = sentences(comparison, rows);
        writeln!(
            out,
            "**{}.** {}\n",
            escape_markdown(&sentences[0]),
            escape_markdown(&sentences[1..].join(" "))
        )?;
        writeln!(
            out,
            "| what | {} |\n| --- | --: | --: | --: | --: | --- |",
            HEADINGS[..5].join(" | ")
        )?;
        for row in shown_rows(rows, top) {
            writeln!(
                out,
                "| {} | {} |",
                escape_markdown(&row_label(row)),
                cells(row)[..5].join(" | ")
            )?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{NOTE}")?;
    for warning in &comparison.trust.warnings {
        writeln!(out, "\n> Warning: {}", escape_markdown(warning))?;
    }
    Ok(())
}
