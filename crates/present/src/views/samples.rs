//! Samples by function.

use std::io;

use taillight_analysis::Sampling;
use taillight_analysis::samples::{Part, Row, Samples};

use super::left_out;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, counted, percent};

/// Functions that get their callers, callees and lines, and how many of each.
const DETAILED: usize = 5;
const PARTS: usize = 10;

pub(super) fn described(sampling: &Sampling) -> String {
    let event = sampling
        .event
        .as_ref()
        .filter(|it| *it != "samples")
        .map(|event| format!(" of {event}"))
        .unwrap_or_default();
    let stacks = sampling
        .complete_stacks
        .map(|share| format!(", {} with complete stacks", percent(share)));
    format!(
        "{}{event}{}",
        counted(sampling.samples, "sample", "samples"),
        stacks.unwrap_or_default()
    )
}

pub(super) fn table(screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
    let mut table = Table::new(
        &["self", "total", "samples", "in", "function"],
        &["in", "samples"],
    );
    for row in rows {
        let samples = format!("{}{}", if row.estimated { "~" } else { "" }, count(row.own));
        let module = crate::table::cut(row.module.as_deref().unwrap_or_default(), 24);
        table.row([
            percent(row.self_share),
            percent(row.total_share),
            samples,
            module,
            row.name.clone(),
        ]);
    }
    table.print(screen)?;
    if rows.iter().any(|row| row.estimated) {
        screen.note(
            "  ~ CPU time without samples: in the kernel, which this user may not sample, or taken by a hypervisor",
        )?;
    }
    Ok(())
}

fn parts(screen: &mut Screen, heading: &str, parts: &[Part], whole: &Row) -> io::Result<()> {
    let mut table = Table::new(&["share", "samples", heading], &[]);
    for part in parts.iter().take(PARTS) {
        table.row([
            percent(part.share / whole.total_share),
            count(part.samples),
            part.name.clone(),
        ]);
    }
    if parts.is_empty() {
        Ok(())
    } else {
        table.print(screen)
    }
}

pub fn print(screen: &mut Screen, samples: &Samples, top: Option<usize>) -> io::Result<()> {
    let shown = &samples.rows[..samples.rows.len().min(top.unwrap_or(usize::MAX))];
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(shown, &samples.trust, &());
    }
    if !shown.is_empty() {
        table(screen, shown)?;
    }
    for (row, detail) in shown
        .iter()
        .take(DETAILED)
        .filter_map(|row| Some((row, row.detail.as_ref()?)))
    {
        screen.section(&format!(
            "{}: {}",
            row.name,
            counted(row.total, "sample", "samples")
        ))?;
        for (heading, list) in [
            ("called by", &detail.callers),
            ("calls", &detail.callees),
            ("at line", &detail.lines),
        ] {
            parts(screen, heading, list, row)?;
        }
    }
    screen.line("")?;
    left_out(screen, samples.rows.len() - shown.len())?;
    samples
        .trust
        .sampling
        .iter()
        .try_for_each(|sampling| screen.note(&format!("  {}", described(sampling))))?;
    screen.warnings(&samples.trust)
}
