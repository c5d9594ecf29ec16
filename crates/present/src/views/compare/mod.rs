//! Prints `taillight diff` and `taillight compare`, as text or Markdown: whether a change helped.
//!
//! A *side* is a set of runs. Each later side is compared with the first.

mod gates;
mod headline;

use std::io::{self, Write};

use serde_json::json;
use taillight_analysis::compare::{Category, Comparison, Metric, Row, Verdict};

pub(crate) use self::headline::sentences;
use super::footer::print_left_out;
use crate::data::Rows;
use crate::screen::{Screen, printable};
use crate::table::Table;
use crate::units::{count, duration, rate};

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
pub(crate) const NOTE: &str = "Figures are trimmed means over the runs. A ratio is after ÷ before, and its interval is widened for the number of rows.";

/// Formats `value` in the unit of the row's metric.
pub(crate) fn amount(row: &Row, value: f64) -> String {
    metric_amount(row.metric, value)
}

fn metric_amount(metric: Metric, value: f64) -> String {
    match metric {
        Metric::RatePerS => rate(value),
        _ if metric.is_time() => duration(value),
        _ if value < 100.0 && value.fract() != 0.0 => format!("{value:.2}"),
        _ => count(value.round() as u64),
    }
}

/// A share of the figure before, as "+5.0%".
fn percent_change(share: f64) -> String {
    if share.is_finite() {
        format!("{:+.1}%", 100.0 * share)
    } else {
        "+∞".into()
    }
}

/// What a row measures, as "wall time" or "parse, p99".
pub(crate) fn row_label(row: &Row) -> String {
    figure_label(row.category, &row.name, row.metric)
}

fn figure_label(category: Category, name: &str, metric: Metric) -> String {
    let is_sampled = matches!(metric, Metric::CpuNs | Metric::Samples);
    match category {
        Category::Run => metric_label(metric).into(),
        Category::Counter => name.into(),
        Category::Syscall if !name.starts_with('[') => format!("{name} (system call)"),
        Category::Function | Category::Syscall if is_sampled => name.into(),
        _ => format!("{name}, {}", metric_label(metric)),
    }
}

fn metric_label(metric: Metric) -> &'static str {
    match metric {
        Metric::WallNs => "wall time",
        Metric::CpuNs => "CPU time",
        Metric::TotalCpuNs => "CPU time with callees",
        Metric::TotalSamples => "samples with callees",
        Metric::SelfNs => "traced self time",
        Metric::TotalNs => "traced total time",
        Metric::BlockedNs => "time blocked",
        Metric::RatePerS => "throughput",
        Metric::Samples
        | Metric::MeanNs
        | Metric::P50Ns
        | Metric::P90Ns
        | Metric::P99Ns
        | Metric::P999Ns
        | Metric::MaxNs
        | Metric::Count => metric.name(),
    }
}

pub(crate) fn verdict(row: &Row) -> &'static str {
    match (row.verdict, row.metric) {
        (Verdict::Faster, Metric::Count) => "lower",
        (Verdict::Slower, Metric::Count) => "higher",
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
            &json!({"sides": sides, "gates": comparison.gates}),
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
        writeln!(out, "**{}.**\n", escape_markdown(&sentences[0]))?;
        for sentence in &sentences[1..] {
            writeln!(out, "- {}", escape_markdown(sentence))?;
        }
        writeln!(out)?;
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
