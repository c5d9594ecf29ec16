//! The raw sequence of events.

use std::io;
use std::ops::ControlFlow;

use taillight_analysis::events::{Row, events};
use taillight_analysis::{Dataset, Trust};

use crate::data::Rows;
use crate::units::{counted, duration, moment};
use crate::{Screen, printable};

const INDENTS: usize = 40;

/// With `top`, only the first that many.
pub fn print(screen: &mut Screen, dataset: &Dataset, top: Option<usize>) -> io::Result<()> {
    if let Some(mut rows) = Rows::begin(screen) {
        let trust = stream(dataset, top, |row| rows.push(row))?;
        return rows.finish(&trust, &());
    }
    screen.note(&format!(
        "{:>14} {:>8} {:>8}  {:<15} {:>3}  {:<13} {:>9}  function < caller",
        "time", "pid", "tid", "thread", "cpu", "event", "raw time"
    ))?;
    let trust = stream(dataset, top, |row| screen.line(&line(row)))?;
    screen.warnings(&trust)
}

fn stream(
    dataset: &Dataset,
    top: Option<usize>,
    mut each: impl FnMut(&Row) -> io::Result<()>,
) -> io::Result<Trust> {
    let (mut result, mut left) = (Ok(()), top.unwrap_or(usize::MAX));
    let trust = events(dataset, |row| {
        (result, left) = (each(row), left.saturating_sub(1));
        if result.is_ok() && left > 0 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
    result.map(|()| trust)
}

fn line(row: &Row) -> String {
    let what = match (row.name, row.caller, row.lost_events) {
        (Some(name), ..) if row.id.is_some() || row.value.is_some() => {
            let parts = [
                row.id.map(|id| format!(" {id}")),
                row.stage.map(|stage| format!(": {stage}")),
                row.value.map(|value| format!(" = {value}")),
            ];
            format!("{name}{}", parts.into_iter().flatten().collect::<String>())
        }
        (Some(name), ..) if row.fields.is_some() => {
            format!("{name}: {}", row.fields.unwrap_or_default())
        }
        (Some(name), Some(caller), _) => format!("{name} < {caller}"),
        (Some(name), None, _) => name.into(),
        (None, _, Some(events)) => counted(events, "event", "events"),
        (None, _, None) => String::new(),
    };
    let (time, length) = (
        moment(row.time_ns, 9),
        row.raw_ns.map(|ns| duration(ns as f64)).unwrap_or_default(),
    );
    let (
        Row {
            pid, tid, event, ..
        },
        thread,
        indent,
    ) = (row, printable(row.thread), 2 * row.depth.min(INDENTS));
    let cpu = row.cpu.map(|cpu| cpu.to_string()).unwrap_or_default();
    format!("{time:>14} {pid:>8} {tid:>8}  {thread:<15} {cpu:>3}  {event:<13} {length:>9}  {:indent$}{what}", "")
        .trim_end()
        .into()
}
