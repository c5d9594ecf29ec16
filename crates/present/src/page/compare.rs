//! Builds the HTML page of `taillight diff` and `taillight compare`. A *side* is a set of runs, and each
//! later side is compared with the first.

use std::io::{self, Write};

use serde_json::json;
use taillight_analysis::compare::{Comparison, Row, Side, overlay};

use super::data::Unit::{self, Ratio, Text};
use super::data::{Histogram, MAX_NODES, Names, Node, Page, Series, Table, Tree, shortened};
use super::tables::table;
use crate::fact::Fact;
use crate::screen::printable;
use crate::units::counted;
use crate::views::compare::{NOTE, amount, interval, row_label, sentences, verdict};

/// The heaviest call paths of both sides, for a differential flame graph.
fn tree(before: &Side, after: &Side, names: &mut Names) -> Tree {
    let pairs = overlay::paths(before, after);
    let weight = |pair: &overlay::PathPair| pair.before.max(pair.after) as u64;
    let mut weights: Vec<_> = pairs.iter().map(weight).collect();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let heaviest_left_out = weights.get(MAX_NODES);

    let mut nodes = Vec::new();
    for pair in &pairs {
        if heaviest_left_out.is_some_and(|&limit| weight(pair) <= limit) {
            continue;
        }
        let depth = pair.path.len() - 1;
        nodes.push(Node {
            depth,
            name: names.index(&pair.path[depth]),
            count: 0,
            total_weight: pair.after as u64,
            self_weight: 0,
            total_weight_before: Some(pair.before as u64),
        });
    }
    Tree {
        title: shortened(&after.label),
        unit: if before.has_times {
            Unit::Ns
        } else {
            Unit::Count
        },
        counted: "samples",
        nodes,
    }
}

fn table_of_changes(after: &Side, rows: &[Row]) -> Table {
    let columns = [
        ("what", Text),
        ("before", Unit::Count),
        ("after", Unit::Count),
        ("ratio", Ratio),
        ("95% interval", Text),
        ("verdict", Text),
    ];
    table(&shortened(&after.label), NOTE, &columns, rows, |row| {
        // Rows differ in their units, so a cell has both its number and its text.
        let cell = |value: f64| json!([value, amount(row, value)]);
        json!([
            shortened(&row_label(row)),
            cell(row.before),
            cell(row.after),
            row.ratio,
            interval(row),
            verdict(row)
        ])
    })
}

/// Writes the page as HTML.
pub fn write(out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    let sides = &comparison.sides;
    let labels: Vec<_> = sides.iter().map(|side| side.label.as_str()).collect();
    let mut page = Page {
        title: shortened(&labels.join("  →  ")),
        subtitle: "Each later side is set against the first.".into(),
        trust: comparison.trust.clone(),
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
            page.findings.push(printable(&sentence).into());
        }
        page.tables.push(table_of_changes(after, rows));
        let tree = tree(before, after, &mut page.names);
        if !tree.nodes.is_empty() && before.has_times == after.has_times {
            page.trees.push(tree);
        }
        for pair in overlay::histograms(before, after) {
            let mut name = pair.name.to_string();
            if sides.len() > 2 {
                name += &format!(", {}", after.label);
            }
            page.histograms.push(Histogram {
                name: shortened(&name),
                series: vec![
                    Series::new(&before.label, &pair.before),
                    Series::new(&after.label, &pair.after),
                ],
            });
        }
    }
    super::write(out, &page)
}
