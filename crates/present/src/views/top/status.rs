//! The lines of `taillight top` that say what is shown, what that costs, and what is missing.

use taillight_analysis::live::Overview;

use super::{Usage, lines};
use crate::screen::printable;
use crate::units::{bytes, counted, duration, moment, percent};
use crate::views::footer::shell_words;

/// The screen's first two lines: the time range and the command, and then `top`'s cost and the events lost.
pub fn header(overview: &Overview, usage: Usage) -> [String; 2] {
    let latest = &overview.latest;
    let title = format!(
        "The last {}, at {}, of {}",
        duration(overview.time.length() as f64),
        moment(overview.time.to, 1),
        shell_words(latest.command.iter().map(String::as_str))
    );
    let mut cost = format!("Cost: {} of a core", percent(usage.cpu_share));
    if let Some(memory) = usage.memory_bytes {
        cost += &format!(", {}", bytes(memory));
    }
    if let Some(share) = latest.worst_share {
        cost += &format!(", {} of a busy thread", percent(share));
    }
    let lost = match overview.lost_events {
        0 if latest.trust.complete => "nothing".into(),
        0 => "see the warnings".into(),
        events => counted(events, "event", "events"),
    };
    [printable(&title).into(), format!("{cost}. Lost: {lost}")]
}

/// The latest interval's warnings, and then a hint at the flags that would trace functions too.
pub fn notes(overview: &Overview) -> Vec<String> {
    let latest = &overview.latest;
    let warnings = latest.trust.warnings.iter();
    let mut notes = Vec::from_iter(warnings.map(|text| format!("warning: {}", printable(text))));
    if latest.patches_system_calls && !latest.patches_functions {
        notes.push(
            "--keep NAME also times a function. --calls auto times all, for finer causes".into(),
        );
    }
    notes
}

/// A title, and then all the [`notes`] in full.
pub fn notes_page(overview: &Overview, width: usize) -> Vec<String> {
    lines(width, |screen| {
        screen.heading("Warnings and hints")?;
        for note in notes(overview) {
            screen.line("")?;
            screen.paragraph("  ", &note)?;
        }
        Ok(())
    })
}
