//! Prints the default view of `taillight report`, on one screen: the findings, where the time went, the
//! waits, how far to trust all that, and what to run next.

mod facts;
mod next;
mod sections;

use std::cmp::Reverse;
use std::io;

use serde::Serialize;
use taillight_analysis::summary::{Summary, busy};
use taillight_analysis::{calls, samples};
use unicode_width::UnicodeWidthStr;

pub use self::facts::{facts, title};
use super::footer::{print_next, top_rows};
use crate::data::Rows;
use crate::fact::Shown;
use crate::findings::{Finding, findings};
use crate::screen::{Screen, printable};
use crate::table::cut;
use crate::units::counted;

const MAX_LINES: usize = 40;
/// The width where there is no terminal.
const DEFAULT_WIDTH: usize = 100;
/// How many rows each list in the JSON has, unless the user says.
const JSON_ROWS: usize = 6;

/// How much each part of the screen may show.
#[derive(Clone, Copy)]
struct Limits {
    findings: usize,
    functions: usize,
    /// The rows of each other section.
    rows: usize,
    facts: Shown,
    commands: usize,
    warnings: usize,
}

impl Limits {
    const ROOMY: Self = Self {
        findings: usize::MAX,
        functions: 8,
        rows: 4,
        facts: Shown::IfThereIsRoom,
        commands: usize::MAX,
        warnings: usize::MAX,
    };

    /// The limits with one more thing left out, the least important first. `None` if nothing more can go.
    /// `warnings` is how many the recording has. They are the last to be left out.
    fn tighter(mut self, warnings: usize) -> Option<Self> {
        if self.functions > 5 {
            self.functions -= 1;
        } else if self.rows > 2 {
            self.rows -= 1;
        } else if self.facts > Shown::Always {
            self.facts = Shown::Always;
        } else if self.commands > 1 {
            self.commands = self.commands.min(3) - 1;
        } else if self.rows > 1 {
            self.rows = 1;
        } else if self.functions > 3 {
            self.functions -= 1;
        } else if self.commands > 0 {
            self.commands = 0;
        } else if self.rows > 0 {
            self.rows = 0;
        } else if self.findings > 1 {
            self.findings = self.findings.min(3) - 1;
        } else {
            self.warnings = self.warnings.min(warnings).min(MAX_LINES).checked_sub(1)?;
        }
        Some(self)
    }
}

/// The fields that JSON has beside its rows.
#[derive(Serialize)]
struct JsonExtras<'a> {
    findings: &'a [Finding],
    busy: &'a [busy::Row],
    #[serde(flatten)]
    summary: &'a Summary,
    samples: &'a [samples::Row],
    next: &'a [String],
}

/// `files` are the arguments that name the recordings, for the suggested commands.
pub fn print(
    screen: &mut Screen,
    summary: &Summary,
    files: &[String],
    top: Option<usize>,
) -> io::Result<()> {
    let findings = findings(summary);
    let next = next::next_commands(summary, files);
    if let Some(rows) = Rows::begin(screen) {
        let most = top.unwrap_or(JSON_ROWS);
        let sampled = top_rows(&summary.samples, Some(most));
        let extras = JsonExtras {
            findings: &findings,
            busy: top_rows(&summary.busy, Some(top.unwrap_or(Limits::ROOMY.functions))),
            summary,
            samples: &sampled[..sampled.iter().take_while(|row| row.own > 0).count()],
            next: &next,
        };
        return rows.all(json_rows(summary, most), &summary.calls.trust, &extras);
    }

    let mut limits = match top {
        None => Limits::ROOMY,
        Some(top) => Limits {
            functions: top,
            rows: top,
            facts: Shown::OnRequest,
            ..Limits::ROOMY
        },
    };
    loop {
        let mut text = Vec::new();
        let mut draft = Screen {
            out: &mut text,
            width: screen.width.or(Some(DEFAULT_WIDTH)),
            ..*screen
        };
        print_text(&mut draft, summary, &findings, &next, limits)?;
        let lines = text.iter().filter(|&&byte| byte == b'\n').count();
        match limits.tighter(summary.calls.trust.warnings.len()) {
            Some(tighter) if top.is_none() && lines > MAX_LINES => limits = tighter,
            _ => return screen.out.write_all(&text),
        }
    }
}

/// The timed functions with the most self time, and then the muted ones with the most time.
fn json_rows(summary: &Summary, most: usize) -> Vec<&calls::Row> {
    let (mut muted, mut timed): (Vec<_>, Vec<_>) =
        summary.calls.rows.iter().partition(|row| row.muted);
    timed.sort_by_key(|row| Reverse(row.self_ns));
    timed.truncate(most);
    muted.sort_by_key(|row| Reverse(row.raw_total_ns));
    muted.truncate(most);
    [timed, muted].concat()
}

fn print_text(
    screen: &mut Screen,
    summary: &Summary,
    findings: &[Finding],
    next: &[String],
    limits: Limits,
) -> io::Result<()> {
    let width = screen.width.unwrap_or(usize::MAX);
    screen.heading(&cut(&printable(&title(&summary.run)), width))?;
    for (number, finding) in (1..).zip(findings).take(limits.findings) {
        screen.paragraph(&format!("  {number}. "), &finding.text)?;
    }
    if findings.is_empty() {
        screen.paragraph("  ", "Nothing stands out.")?;
    }
    let has_rows = limits.rows > 0;
    if has_rows {
        sections::print_last_stacks(screen, summary, limits.rows)?;
        sections::print_latencies(screen, summary, limits.rows)?;
    }
    sections::print_busy(screen, summary, limits.functions)?;
    if has_rows {
        sections::print_waits(screen, summary, limits.rows)?;
        if let Some(snapshots) = &summary.saved {
            sections::print_snapshots(screen, snapshots, limits.rows)?;
        }
    }
    print_trust(screen, summary, limits)?;
    // A command that is cut or wrapped cannot be pasted.
    let fitting = next.iter().filter(|command| command.width() + 2 <= width);
    print_next(
        screen,
        &Vec::from_iter(fitting.take(limits.commands).cloned()),
    )
}

fn print_trust(screen: &mut Screen, summary: &Summary, limits: Limits) -> io::Result<()> {
    screen.section("How far to trust it")?;
    for fact in facts(summary) {
        if fact.shown <= limits.facts {
            screen.paragraph(&format!("  {:<9}", fact.label), &fact.text)?;
        }
    }
    let warnings = &summary.calls.trust.warnings;
    for warning in warnings.iter().take(limits.warnings) {
        screen.warning("  warning: ", warning)?;
    }
    if warnings.len() > limits.warnings {
        let more = counted(
            (warnings.len() - limits.warnings) as u64,
            "more warning",
            "more warnings",
        );
        screen.warning("  ", &format!("--top 10 shows {more}."))?;
    }
    Ok(())
}
