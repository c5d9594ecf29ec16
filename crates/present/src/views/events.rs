//! Prints `report --view events`: every event on a line of its own, as the events are read.

use std::io;
use std::ops::ControlFlow;

use taillight_analysis::events::{Row, events};
use taillight_analysis::{Dataset, Trust};

use crate::data::Rows;
use crate::screen::{Screen, printable};
use crate::units::{counted, duration, moment};

/// Calls deeper than this are not indented further.
const MAX_INDENT_LEVELS: usize = 40;

/// With `top`, prints only that many events from the start.
pub fn print(screen: &mut Screen, dataset: &Dataset, top: Option<usize>) -> io::Result<()> {
    if let Some(mut rows) = Rows::begin(screen) {
        let trust = write_rows(dataset, top, |row| rows.push(row))?;
        return rows.finish(&trust, &());
    }
    screen.note(&format!(
        "{:>14} {:>8} {:>8}  {:<15} {:>3}  {:<13} {:>9}  function < caller",
        "time", "pid", "tid", "thread", "cpu", "event", "raw time"
    ))?;
    let trust = write_rows(dataset, top, |row| screen.line(&line(row)))?;
    screen.warnings(&trust)
}

/// Calls `write_row` for each event, until `top` is reached or a write fails.
fn write_rows(
    dataset: &Dataset,
    top: Option<usize>,
    mut write_row: impl FnMut(&Row) -> io::Result<()>,
) -> io::Result<Trust> {
    let mut result = Ok(());
    let mut rows_left = top.unwrap_or(usize::MAX);
    let trust = events(dataset, |row| {
        result = write_row(row);
        rows_left = rows_left.saturating_sub(1);
        if result.is_ok() && rows_left > 0 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    result.map(|()| trust)
}

fn line(row: &Row) -> String {
    let Row {
        pid, tid, event, ..
    } = row;
    let time = moment(row.time_ns, 9);
    let thread = printable(row.thread);
    let cpu = row.cpu.map(|cpu| cpu.to_string()).unwrap_or_default();
    let length = row.raw_ns.map(|ns| duration(ns as f64)).unwrap_or_default();
    let indent = 2 * row.depth.min(MAX_INDENT_LEVELS);
    let subject = subject(row);
    let line = format!(
        "{time:>14} {pid:>8} {tid:>8}  {thread:<15} {cpu:>3}  {event:<13} {length:>9}  {:indent$}{subject}",
        ""
    );
    line.trim_end().into()
}

/// The last column: the function, request, counter or tracepoint, or else how many events were lost.
fn subject(row: &Row) -> String {
    let Some(name) = row.name else {
        return match row.lost_events {
            Some(events) => counted(events, "event", "events"),
            None => String::new(),
        };
    };
    let mut text = name.to_string();
    if let (Some(what), Some(value)) = (row.what, row.text) {
        text += &format!(": {what} = {value}");
    } else if row.id.is_some() || row.value.is_some() {
        if let Some(id) = row.id {
            text += &format!(" {id}");
        }
        if let Some(stage) = row.stage {
            text += &format!(": {stage}");
        }
        if let Some(value) = row.value {
            text += &format!(" = {value}");
        }
    } else if let Some(fields) = row.fields {
        text.extend([": ", fields]);
    } else if let Some(caller) = row.caller {
        text.extend([" < ", caller]);
    }
    text
}
