//! Builds the HTML page of `taillight diff` and `taillight compare`. A *side* is a set of runs, and each
//! later side is compared with the first.

use std::io::{self, Write};

use taillight_analysis::compare::{Category, Comparison, Row, Side, overlay};

use super::data::{Finding, Histogram, MAX_NODES, Node, Page, Series, Table, Tree, Unit};
use super::names::{Names, shortened};
use crate::fact::Fact;
use crate::figure::Figure;
use crate::screen::printable;
use crate::sheet::{Line, Sheet};
use crate::units::{count, counted};
use crate::views::compare::{NOTE, amount, interval, row_label, sentences, verdict};

const TREE_NOTE: &str = "A frame is the plain mean of a side's runs, with its callees. The table has trimmed means of self time, so the two differ.";
const HISTOGRAM_NOTE: &str = "All runs of a side are pooled here. The table has the trimmed mean of each run's own percentile, so the two differ.";
const HISTOGRAMS_LEFT_OUT: &str =
    "Only requests, and the functions with the most time on both sides, have durations here.";

/// The heaviest call paths of both sides, for a differential flame graph.
fn tree(before: &Side, after: &Side, names: &mut Names) -> Tree {
    let pairs = overlay::paths(before, after);
    let weight = |pair: &overlay::PathPair| pair.before.max(pair.after) as u64;
    let mut weights: Vec<_> = pairs.iter().map(weight).collect();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let heaviest_left_out = weights.get(MAX_NODES);

    let figure = |weight: f64| match before.has_times {
        true => Figure::duration(weight),
        false => Figure::count(weight.round() as u64),
    };
    let mut nodes = Vec::new();
    for pair in &pairs {
        if heaviest_left_out.is_some_and(|&limit| weight(pair) <= limit) {
            continue;
        }
        let depth = pair.path.len() - 1;
        nodes.push(Node {
            depth,
            name: names.index(&pair.path[depth]),
            weight: pair.after as f32,
            weight_before: Some(pair.before as f32),
            marks: String::new(),
            figures: Vec::from([pair.before, pair.after].map(|weight| figure(weight).to_string())),
        });
    }
    let mut notes = vec![TREE_NOTE.into()];
    let left_out = pairs.len() - nodes.len();
    if left_out > 0 {
        let paths = counted(left_out as u64, "lighter path is", "lighter paths are");
        notes.push(format!("{paths} left out."));
    }
    let outermost = || pairs.iter().filter(|pair| pair.path.len() == 1);
    Tree {
        title: shortened(&after.label),
        headings: vec!["before", "after"],
        unit: if before.has_times {
            Unit::Ns
        } else {
            Unit::Count
        },
        whole: outermost().map(|pair| pair.after).sum(),
        whole_before: Some(outermost().map(|pair| pair.before).sum()),
        nodes,
        lacks_paths: left_out > 0,
        remarks: Default::default(),
        notes,
    }
}

fn table_of_changes(after: &Side, rows: &[Row], names: &mut Names) -> Table {
    let line = |row: &Row| {
        let figure = |value: f64| Figure::new(value, amount(row, value));
        let ratio = match row.ratio {
            Some(ratio) => Figure::new(ratio, format!("{ratio:.3}×")),
            None => Figure::words("new"),
        };
        let figures = [
            figure(row.before),
            figure(row.after),
            ratio,
            Figure::words(interval(row)),
            Figure::words(verdict(row)),
        ];
        Line::new(row_label(row), figures)
    };
    let headings = ["before", "after", "ratio", "95% interval", "verdict"];
    let mut sheet = Sheet::new("what", &headings, rows.iter().map(line));
    sheet.caveats.push(NOTE.into());
    let mut table = Table::new(&shortened(&after.label), sheet, names);
    for (shown, row) in table.rows.iter_mut().zip(rows) {
        let is_named = row.category.is_part_of_run() || row.category == Category::Request;
        shown.function = is_named.then(|| names.index(&row.name));
    }
    table
}

fn series(side: &Side, durations: &overlay::PooledDurations) -> Series {
    let timed = durations.buckets.iter().map(|bucket| bucket.count).sum();
    let label = format!("{}: {} timed", side.label, count(timed));
    Series::new(&label, &durations.buckets, &durations.fine_buckets)
}

/// Writes the page as HTML.
pub fn write(out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    let sides = &comparison.sides;
    let labels: Vec<_> = sides.iter().map(|side| side.label.as_str()).collect();
    let mut page = Page {
        title: shortened(&labels.join("  →  ")),
        subtitle: "Each later side is set against the first.".into(),
        trust: comparison.trust.clone(),
        histograms_left_out: Some(HISTOGRAMS_LEFT_OUT.into()),
        ..Page::default()
    };
    for (index, side) in sides.iter().enumerate() {
        let label = if index == 0 { "Before" } else { "After" };
        let runs = counted(side.runs() as u64, "run", "runs");
        let text = format!("{runs} of {}", shortened(&side.label));
        page.facts.push(Fact::new(label, text));
    }
    let before = &sides[0];
    for rows in comparison.by_side() {
        let after = &sides[rows[0].side];
        for sentence in sentences(comparison, rows) {
            page.findings.push(Finding {
                text: printable(&sentence).into(),
                function: None,
                time: None,
            });
        }
        page.tables
            .push(table_of_changes(after, rows, &mut page.names));
        let tree = tree(before, after, &mut page.names);
        if !tree.nodes.is_empty() && before.has_times == after.has_times {
            page.trees.push(tree);
        }
        for pair in overlay::histograms(before, after) {
            page.histograms.push(Histogram {
                name: page.names.index(pair.name),
                qualifier: (sides.len() > 2).then(|| shortened(&after.label)),
                summary: String::new(),
                is_split: false,
                series: vec![series(before, &pair.before), series(after, &pair.after)],
                in_common: None,
                paths: None,
                notes: vec![page.names.index(HISTOGRAM_NOTE)],
            });
        }
    }
    super::write(out, &page)
}
