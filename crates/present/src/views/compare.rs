//! Whether a change helped, as text or Markdown.

use std::io::{self, Write};

use serde_json::json;
use taillight_analysis::compare::{Comparison, Metric, Of, Row, Verdict};

use super::left_out;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{change, count, counted, duration, rate};
use crate::{Screen, printable};

const PARTS: usize = 8;
const HEADINGS: [&str; 6] = [
    "before",
    "after",
    "ratio",
    "95% interval",
    "verdict",
    "what",
];
pub(crate) const NOTE: &str = "A figure is the trimmed mean of a side's runs. The intervals allow for how many rows there are.";

pub(crate) fn amount(row: &Row, value: f64) -> String {
    match row.metric {
        Metric::RatePerS => rate(value),
        Metric::Samples | Metric::Count if value < 100.0 => format!("{value:.2}"),
        Metric::Samples | Metric::Count => count(value.round() as u64),
        _ => duration(value),
    }
}

pub(crate) fn what(
    Row {
        name, of, metric, ..
    }: &Row,
) -> String {
    let figure = match metric {
        Metric::WallNs => "wall time",
        Metric::CpuNs => "CPU time",
        Metric::Samples => "samples",
        Metric::SelfNs => "traced self time",
        Metric::RatePerS => "throughput",
        Metric::P50Ns => "p50",
        Metric::P99Ns => "p99",
        Metric::P999Ns => "p99.9",
        Metric::Count => return name.clone(),
    };
    match of {
        Of::Run => figure.into(),
        Of::Syscall if !name.starts_with('[') => format!("{name} (system call)"),
        Of::Function | Of::Syscall if *metric != Metric::SelfNs => name.clone(),
        _ => format!("{name}, {figure}"),
    }
}

pub(crate) fn verdict(row: &Row) -> &'static str {
    match (row.verdict, row.of) {
        (Verdict::Faster, Of::Counter) => "lower",
        (Verdict::Slower, Of::Counter) => "higher",
        (Verdict::Faster, _) => "faster",
        (Verdict::Slower, _) => "slower",
        (Verdict::Same, _) => "same",
        (Verdict::Inconclusive, _) => "inconclusive",
    }
}

fn times(ratio: f64) -> String {
    format!("{ratio:.*}", if ratio < 10.0 { 3 } else { 0 })
}

pub(crate) fn interval(row: &Row) -> String {
    row.ci.map_or_else(String::new, |(low, high)| {
        format!("{}–{}", times(low), high.map_or("∞".into(), times))
    })
}

fn cells(row: &Row) -> [String; 6] {
    let ratio = row.ratio.map_or("new".into(), |ratio| times(ratio) + "×");
    [
        amount(row, row.before),
        amount(row, row.after),
        ratio,
        interval(row),
        verdict(row).into(),
        what(row),
    ]
}

fn is_part(row: &Row) -> bool {
    matches!(row.of, Of::Function | Of::Syscall)
}

/// The verdict, and then what else to know of one side.
pub(crate) fn sentences(comparison: &Comparison, rows: &[Row]) -> Vec<String> {
    let (row, percent) = (&rows[0], |ratio: f64| {
        format!("{:+.1}%", 100.0 * (ratio - 1.0))
    });
    let [before, after] = [0, row.side].map(|side| &comparison.sides[side]);
    let lead = match row.verdict {
        _ if row.of != Of::Run => {
            format!(
                "No figure of the whole run is known of both {} and {}",
                after.label, before.label
            )
        }
        Verdict::Faster | Verdict::Slower => {
            format!("{} is {} than {}", after.label, verdict(row), before.label)
        }
        Verdict::Same => {
            format!(
                "{} is the same as {}, within {}%",
                after.label,
                before.label,
                100.0 * comparison.threshold
            )
        }
        Verdict::Inconclusive => {
            format!("{} against {} is inconclusive", after.label, before.label)
        }
    };
    let range = row
        .ci
        .map(|(low, high)| {
            format!(
                " ({} to {})",
                percent(low),
                high.map_or("any more".into(), percent)
            )
        })
        .unwrap_or_default();
    let runs = if before.runs() == after.runs() {
        counted(before.runs() as u64, "run", "runs") + " each"
    } else {
        format!("{} and {} runs", before.runs(), after.runs())
    };
    let figure = row
        .ratio
        .map(|ratio| format!("{} {}{range}, over {runs}.", what(row), percent(ratio)));
    let needed = row
        .runs_needed
        .map(|runs| format!("About {} runs each would settle it.", count(runs)));
    let cause = rows
        .iter()
        .find(|row| is_part(row) && row.has_changed() && row.metric != Metric::Samples);
    let cause = cause.map(|row| {
        format!(
            "The largest change is {} in {}.",
            change(row.after - row.before),
            what(row)
        )
    });
    let latencies = rows.iter().filter(|row| {
        row.of == Of::Request && row.metric != Metric::RatePerS && row.verdict == Verdict::Slower
    });
    let cost = latencies.max_by(|a, b| {
        a.ci.unwrap_or_default()
            .0
            .total_cmp(&b.ci.unwrap_or_default().0)
    });
    let cost = cost.map(|row| {
        format!(
            "Latency rose: {} went from {} to {}.",
            what(row),
            amount(row, row.before),
            amount(row, row.after)
        )
    });
    let capital = |text: String| text[..1].to_uppercase() + &text[1..];
    [
        Some(lead),
        figure.filter(|_| row.of == Of::Run).map(capital),
        needed,
        cause,
        cost,
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The rows to print, and how many are left out.
fn shown(rows: &[Row], top: Option<usize>) -> (Vec<&Row>, usize) {
    let mut parts = 0;
    let fits = |row: &&Row| {
        parts += usize::from(is_part(row));
        !is_part(row) || parts <= top.unwrap_or(PARTS)
    };
    let shown: Vec<_> = rows.iter().filter(fits).collect();
    let hidden = rows.len() - shown.len();
    (shown, hidden)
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
        let (sentences, (rows, hidden)) = (sentences(comparison, rows), shown(rows, top));
        screen.heading(&sentences[0])?;
        sentences[1..]
            .iter()
            .try_for_each(|sentence| screen.line(&format!("  {sentence}")))?;
        let mut table = Table::new(&HEADINGS, &["95% interval"]);
        for (index, group) in rows
            .chunk_by(|a, b| a.of == b.of || (is_part(a) && is_part(b)))
            .enumerate()
        {
            (0..index.min(1)).for_each(|_| table.row(HEADINGS.map(|_| String::new())));
            group.iter().for_each(|row| table.row(cells(row)));
        }
        screen.line("")?;
        table.print(screen)?;
        left_out(screen, hidden)?;
        screen.line("")?;
    }
    screen.note(&format!("  {NOTE}"))?;
    screen.warnings(&comparison.trust)
}

fn escaped(text: &str) -> String {
    let escape = |it: char| {
        "\\`*_[]<>|&~#@$!"
            .contains(it)
            .then_some('\\')
            .into_iter()
            .chain([it])
    };
    printable(text).chars().flat_map(escape).collect()
}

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
            escaped(&sentences[0]),
            escaped(&sentences[1..].join(" "))
        )?;
        writeln!(
            out,
            "| what | {} |\n| --- | --: | --: | --: | --: | --- |",
            HEADINGS[..5].join(" | ")
        )?;
        for row in shown(rows, top).0 {
            writeln!(
                out,
                "| {} | {} |",
                escaped(&what(row)),
                cells(row)[..5].join(" | ")
            )?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{NOTE}")?;
    comparison
        .trust
        .warnings
        .iter()
        .try_for_each(|warning| writeln!(out, "\n> Warning: {}", escaped(warning)))
}
