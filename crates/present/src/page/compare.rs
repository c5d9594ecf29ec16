//! The page of `taillight diff` and `taillight compare`.

use std::io::{self, Write};

use serde_json::json;
use taillight_analysis::compare::{Comparison, Side, shapes};

use super::data::Unit::{self, Ratio, Text};
use super::data::{Histogram, MOST_NODES, Names, Page, Series, Tree, shortened};
use super::tables::table;
use crate::printable;
use crate::units::counted;
use crate::views::compare::{NOTE, amount, interval, sentences, verdict, what};

fn tree(sides: [&Side; 2], names: &mut Names) -> Tree {
    let branches = shapes::branches(sides);
    let weight = |branch: &shapes::Branch| branch.totals[0].max(branch.totals[1]) as u64;
    let mut weights: Vec<_> = branches.iter().map(weight).collect();
    weights.sort_unstable_by(|a, b| b.cmp(a));
    let heavy = branches.iter().filter(|branch| {
        weights
            .get(MOST_NODES)
            .is_none_or(|&least| weight(branch) > least)
    });
    let node = |it: &shapes::Branch| {
        (
            it.path.len() - 1,
            names.index(&it.path[it.path.len() - 1]),
            0,
            it.totals[1] as u64,
            0,
            Some(it.totals[0] as u64),
        )
    };
    let unit = if sides[0].has_times {
        Unit::Ns
    } else {
        Unit::Count
    };
    Tree {
        title: shortened(&sides[1].label),
        unit,
        counted: "samples",
        nodes: heavy.map(node).collect(),
    }
}

pub fn write(out: &mut dyn Write, comparison: &Comparison) -> io::Result<()> {
    let (first, labels) = (
        &comparison.sides[0],
        comparison.sides.iter().map(|side| side.label.as_str()),
    );
    let mut page = Page {
        title: shortened(&labels.collect::<Vec<_>>().join("  →  ")),
        subtitle: "Each later side is set against the first.".into(),
        trust: comparison.trust.clone(),
        ..Page::default()
    };
    for (index, side) in comparison.sides.iter().enumerate() {
        let runs = counted(side.runs() as u64, "run", "runs");
        page.facts.push((
            if index == 0 { "Before" } else { "After" },
            format!("{runs} of {}", shortened(&side.label)),
        ));
    }
    for rows in comparison.by_side() {
        let sides = [first, &comparison.sides[rows[0].side]];
        page.findings.extend(
            sentences(comparison, rows)
                .iter()
                .map(|text| printable(text).into()),
        );
        let columns = [
            ("what", Text),
            ("before", Unit::Count),
            ("after", Unit::Count),
            ("ratio", Ratio),
            ("95% interval", Text),
            ("verdict", Text),
        ];
        page.tables.push(table(
            &shortened(&sides[1].label),
            NOTE,
            &columns,
            rows,
            |row| {
                let [before, after] =
                    [row.before, row.after].map(|value| json!([value, amount(row, value)]));
                json!([
                    shortened(&what(row)),
                    before,
                    after,
                    row.ratio,
                    interval(row),
                    verdict(row)
                ])
            },
        ));
        let tree = tree(sides, &mut page.names);
        page.trees.extend(
            Some(tree)
                .filter(|tree| !tree.nodes.is_empty() && sides[0].has_times == sides[1].has_times),
        );
        page.histograms
            .extend(shapes::durations(sides).iter().map(|(name, buckets)| {
                Histogram {
                    name: shortened(&if comparison.sides.len() > 2 {
                        format!("{name}, {}", sides[1].label)
                    } else {
                        name.to_string()
                    }),
                    series: sides
                        .iter()
                        .zip(buckets)
                        .map(|(side, buckets)| Series::new(&side.label, buckets))
                        .collect(),
                }
            }));
    }
    super::write(out, &page)
}
