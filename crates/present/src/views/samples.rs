//! Prints `report --view samples`: the share of samples in each function, and the callers, callees and
//! source lines of the hottest.

use std::io;

use taillight_analysis::samples::{Part, Row, Samples};
use taillight_analysis::{Sampling, Trust};

use super::footer::{print_left_out, top_rows};
use crate::data::Rows;
use crate::figure::Figure;
use crate::screen::Screen;
use crate::sheet::{Line, Sheet};
use crate::table::{Table, cut};
use crate::units::{count, counted, percent};

/// This many functions get lists of their callers, callees and source lines.
const DETAILED_FUNCTIONS: usize = 5;
/// The length of each such list.
const MAX_PARTS: usize = 10;
const MAX_MODULE_WIDTH: usize = 24;

/// As "120 samples of cycles, 98.0% with complete stacks".
pub(crate) fn describe_sampling(sampling: &Sampling) -> String {
    let mut text = counted(sampling.samples, "sample", "samples");
    // Imports that do not name their event call it "samples".
    if let Some(event) = &sampling.event
        && event != "samples"
    {
        text += &format!(" of {event}");
    }
    if let Some(share) = sampling.complete_stacks {
        text += &format!(", {} with complete stacks", percent(share));
    }
    text
}

/// Prints how many samples a view rests on, if it rests on samples.
pub(super) fn print_sampling(screen: &mut Screen, trust: &Trust) -> io::Result<()> {
    if let Some(sampling) = &trust.sampling {
        screen.note(&format!("  {}", describe_sampling(sampling)))?;
    }
    Ok(())
}

pub(crate) fn sheet(rows: &[Row]) -> Sheet {
    let line = |row: &Row| {
        let mut samples = Figure::count(row.own);
        if row.estimated {
            samples = samples.about();
        }
        let module = cut(row.module.as_deref().unwrap_or_default(), MAX_MODULE_WIDTH);
        let figures = [
            Figure::share(row.self_share),
            Figure::share(row.total_share),
            samples,
            Figure::words(module),
        ];
        Line::new(&row.name, figures)
    };
    let headings = ["self", "total", "samples", "in"];
    let mut sheet = Sheet::new("function", &headings, rows.iter().map(line));
    sheet.optional = &["in", "samples"];
    if rows.iter().any(|row| row.estimated) {
        sheet.caveats.push(
            "~ CPU time without samples: in the kernel, which this user may not sample, or taken by a hypervisor".into(),
        );
    }
    sheet
}

fn table(screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
    let sheet = sheet(rows);
    sheet.print_table(screen)?;
    sheet.print_notes(screen)
}

/// Prints how the samples of `whole` divide among its callers, callees or lines.
fn print_parts(screen: &mut Screen, heading: &str, parts: &[Part], whole: &Row) -> io::Result<()> {
    if parts.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(&["share", "samples", heading], &[]);
    for part in parts.iter().take(MAX_PARTS) {
        table.row([
            percent(part.share / whole.total_share),
            count(part.samples),
            part.name.clone(),
        ]);
    }
    table.print(screen)
}

pub fn print(screen: &mut Screen, samples: &Samples, top: Option<usize>) -> io::Result<()> {
    let shown = top_rows(&samples.rows, top);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &samples.trust, &());
    }
    if !shown.is_empty() {
        table(screen, shown)?;
    }
    for row in shown.iter().take(DETAILED_FUNCTIONS) {
        let Some(detail) = &row.detail else {
            continue;
        };
        screen.section(&format!(
            "{}: {}",
            row.name,
            counted(row.total, "sample", "samples")
        ))?;
        print_parts(screen, "called by", &detail.callers, row)?;
        print_parts(screen, "calls", &detail.callees, row)?;
        print_parts(screen, "at line", &detail.lines, row)?;
    }
    screen.line("")?;
    print_left_out(screen, samples.rows.len() - shown.len())?;
    print_sampling(screen, &samples.trust)?;
    screen.warnings(&samples.trust)
}
