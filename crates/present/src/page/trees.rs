//! Builds the call trees on the page of `taillight view`, from the lines of `--view tree`.

use std::collections::BTreeMap;
use std::convert::Infallible;

use taillight_analysis::page::data::PageData;
use taillight_analysis::{calls, tree};

use super::data::{MAX_NODES, Node, Tree, Unit};
use super::names::Names;
use crate::figure::Figure;
use crate::units::counted;
use crate::views;

/// The trees that have any path. The one that says most of where the time went comes first.
pub fn trees(data: &PageData, names: &mut Names) -> Vec<Tree> {
    let mut sources = Vec::from_iter(&data.trees);
    if data.summary.run.muted_functions > 0 {
        sources.reverse();
    }
    sources.extend(&data.wall_time);
    let mut trees = Vec::new();
    for source in sources {
        let mut tree = heaviest_paths(source, names);
        if !source.is_of_samples {
            tree.remarks = muted_remarks(&data.summary.calls.rows, names);
            (tree.notes).extend(views::calls::hook_caveat(&data.summary.calls));
        }
        // The page has the summary's warnings at its top.
        let known = &data.summary.calls.trust.warnings;
        let own_warnings = (source.trust.warnings.iter()).filter(|text| !known.contains(text));
        (tree.notes).extend(own_warnings.map(|text| format!("Warning: {text}.")));
        if !tree.nodes.is_empty() {
            trees.push(tree);
        }
    }
    trees
}

/// Sets each muted function's share of samples beside its share of traced time, which is far too small.
fn muted_remarks(rows: &[calls::Row], names: &Names) -> BTreeMap<usize, String> {
    let mut remarks = BTreeMap::new();
    for row in rows.iter().filter(|row| row.muted) {
        let Some(name) = names.find(&row.name) else {
            continue;
        };
        let coverage = views::calls::figure(row, "coverage");
        let mut remark = format!("It was muted, and traced for {coverage} of the run.");
        if row.sample_share.is_some() {
            let share = views::calls::figure(row, "samples");
            remark += &format!(" It has {share} of the samples.");
        }
        remarks.entry(name).or_insert(remark);
    }
    remarks
}

/// The part of a call tree that fits a page.
fn heaviest_paths(tree: &tree::Tree, names: &mut Names) -> Tree {
    let min_weight = tree.least_weight(MAX_NODES);
    let mut sheet = views::tree::empty_sheet(tree);
    let mut nodes = Vec::new();
    let mut left_out = 0;
    let Ok(()) = tree.walk(|row| {
        // Many paths may tie at the lowest weight, so there is a hard limit too.
        if row.weight >= min_weight && nodes.len() < 2 * MAX_NODES {
            let line = views::tree::line(row);
            nodes.push(Node {
                depth: row.path.len() - 1,
                name: names.index(&line.name),
                weight: row.share as f32,
                weight_before: None,
                marks: line.marks.iter().map(|mark| mark.symbol).collect(),
                figures: line.figures.iter().map(Figure::to_string).collect(),
            });
            sheet.lines.push(line);
        } else {
            left_out += 1;
        }
        Ok::<_, Infallible>(())
    });
    if left_out > 0 {
        let paths = counted(left_out, "lighter path is", "lighter paths are");
        (sheet.caveats).push(format!("{paths} left out. `report --view tree` has them."));
    }
    let title = if tree.is_of_wall_time {
        "Wall time"
    } else if tree.is_of_samples {
        "From samples"
    } else {
        "From calls"
    };
    Tree {
        title: title.into(),
        notes: sheet.notes(),
        headings: sheet.headings,
        unit: Unit::Share,
        whole: 1.0,
        whole_before: None,
        nodes,
        lacks_paths: left_out > 0,
        remarks: BTreeMap::new(),
    }
}
