//! Prints `report --view waits`: where threads slept, on what, and who held them up.

use std::io;

use taillight_analysis::waits::{Holder, Row, Waits};
use taillight_analysis::why::Kind;

use super::footer::{print_left_out, top_rows};
use crate::causes::label;
use crate::data::Rows;
use crate::screen::Screen;
use crate::table::Table;
use crate::units::{count, duration, percent};

/// How many rows each table has, unless the user says.
const DEFAULT_ROWS: usize = 15;
/// A holder is listed from this [`holder_share`] up.
const MIN_HOLDER_SHARE: f64 = 0.05;
const CHIEF_HOLDER_SHARE: f64 = 0.3;

/// As "lookup, on the mutex `table`".
pub(crate) fn describe(row: &Row) -> String {
    match (&row.object, &row.system_call) {
        (Some(object), _) => format!("{}, on {object}", row.name),
        (None, Some(call)) => format!("{}, in {call}", row.name),
        (None, None) => row.name.clone(),
    }
}

/// As "janitor (pid 7), which was running compact".
pub(crate) fn holder_words(holder: &Holder) -> String {
    let place = &holder.place;
    let activity = match holder.kind {
        Kind::Code => format!("running {place}"),
        Kind::PageFaults => format!("taking page faults in {place}"),
        Kind::Preempted => "waiting for a CPU".into(),
        Kind::Recorder => format!("held by the recorder ({place})"),
        Kind::Unexplained if place.starts_with("after ") => "gone".into(),
        Kind::Unexplained => format!("in {place}, for no reason that was recorded"),
        Kind::Blocked | Kind::Queued | Kind::Awaiting | Kind::Executor => {
            format!("{} in {place}", label(holder.kind))
        }
    };
    format!("{}, which was {activity}", holder.thread)
}

/// The holder's share of the waits whose holders were looked for. Those may be only the row's longest.
pub(crate) fn holder_share(holder: &Holder, row: &Row) -> f64 {
    holder.ns as f64 / row.followed_ns as f64
}

/// The row's largest holder, if its share is large enough to name it without the others.
pub(crate) fn chief_holder(row: &Row) -> Option<&Holder> {
    let holder = row.by.first()?;
    (holder_share(holder, row) >= CHIEF_HOLDER_SHARE).then_some(holder)
}

/// As "94% held up by janitor (pid 7), which was running compact".
pub(super) fn describe_holder(holder: &Holder, row: &Row) -> String {
    let probably = if holder.inferred { "probably " } else { "" };
    let share = percent(holder_share(holder, row));
    format!("{share} {probably}held up by {}", holder_words(holder))
}

fn print_table(screen: &mut Screen, title: &str, rows: &[&Row], top: usize) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    screen.section(title)?;
    let mut table = Table::new(&["total", "waits", "p50", "max", "place"], &["p50"]);
    for row in rows.iter().take(top) {
        let [total, p50, max] =
            [row.total_ns, row.p50_ns, row.max_ns].map(|ns| duration(ns as f64));
        table.row([total, count(row.count), p50, max, describe(row)]);
        for holder in &row.by {
            if holder_share(holder, row) >= MIN_HOLDER_SHARE {
                let line = format!("  {}", describe_holder(holder, row));
                table.row(std::iter::repeat_n(String::new(), 4).chain([line]));
            }
        }
    }
    table.print(screen)?;
    print_left_out(screen, rows.len().saturating_sub(top))
}

pub fn print(screen: &mut Screen, waits: &Waits, top: Option<usize>) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(top_rows(&waits.rows, top), &waits.trust, &());
    }
    let (placed, unplaced): (Vec<_>, Vec<_>) = waits.rows.iter().partition(|row| row.has_place());
    let (idle, in_work): (Vec<_>, Vec<_>) = placed.into_iter().partition(|row| row.idle);
    let total =
        |rows: &[&Row]| duration(rows.iter().fold(0.0, |sum, row| sum + row.total_ns as f64));
    screen.heading(&format!(
        "Threads slept for {} in the middle of work, and for {} idle",
        total(&in_work),
        total(&idle)
    ))?;
    let top = top.unwrap_or(DEFAULT_ROWS);
    print_table(screen, "In the middle of work", &in_work, top)?;
    print_table(screen, "Idle, waiting for work", &idle, top)?;
    screen.line("")?;
    if !unplaced.is_empty() {
        screen.note(&format!(
            "  They slept for {} more outside the system calls that were traced.",
            total(&unplaced)
        ))?;
    }
    if in_work
        .iter()
        .any(|row| !row.by.is_empty() && row.followed_ns < row.total_ns)
    {
        screen.note("  The holders' shares are of each row's longest waits.")?;
    }
    screen.warnings(&waits.trust)
}
