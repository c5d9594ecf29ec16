//! Exports a dataset as four Parquet tables, for SQL engines and data frames.

mod table;

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use parquet::errors::Result;
use taillight_analysis::{Dataset, Trust, calls, events, requests, tree};

use self::table::Column::{Float, Signed, Text, Unsigned};
use self::table::{Cell, Column, Table};

/// Writes `events`, `calls`, `stacks` and `requests` into `folder`. Only the table of events is
/// limited by `max_events`, which must not be 0.
pub fn export(dataset: &Dataset, max_events: u64, folder: &Path) -> io::Result<Trust> {
    taillight_builder::links::create_folder(folder)?;
    let trust = write_events(dataset, max_events, folder).map_err(io::Error::other)?;
    write_calls(dataset, folder).map_err(io::Error::other)?;
    write_stacks(dataset, folder).map_err(io::Error::other)?;
    write_requests(dataset, folder).map_err(io::Error::other)?;
    Ok(trust)
}

/// A row for each event.
fn write_events(dataset: &Dataset, max_events: u64, folder: &Path) -> Result<Trust> {
    const COLUMNS: &[Column] = &[
        Signed("time_ns"),
        Signed("pid"),
        Signed("tid"),
        Text("thread"),
        Signed("cpu"),
        Text("event"),
        Text("name"),
        Text("caller"),
        Signed("depth"),
        Signed("raw_ns"),
        Signed("lost_events"),
        Unsigned("id"),
        Text("stage"),
        Signed("value"),
        Text("fields"),
        Text("what"),
        Text("text"),
    ];
    let mut table = Table::create(folder, "events", COLUMNS)?;
    let mut events_left = max_events;
    let mut trust = events::events(dataset, |row| {
        table.push(&[
            Cell::integer(row.time_ns),
            Cell::integer(u64::from(row.pid)),
            Cell::integer(u64::from(row.tid)),
            Cell::text(row.thread),
            Cell::integer(row.cpu.map(u64::from)),
            Cell::text(row.event),
            Cell::text(row.name),
            Cell::text(row.caller),
            Cell::integer(row.depth as u64),
            Cell::integer(row.raw_ns),
            Cell::integer(row.lost_events),
            Cell::integer(row.id),
            Cell::text(row.stage),
            Cell::Integer(row.value),
            Cell::text(row.fields),
            Cell::text(row.what),
            Cell::text(row.text),
        ]);
        events_left -= 1;
        if events_left == 0 || table.has_failed() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    if events_left == 0 {
        trust.warnings.push(format!(
            "the table of events stops at --max-events, which is {max_events}"
        ));
    }
    table.finish()?;
    Ok(trust)
}

/// A row for each traced function.
fn write_calls(dataset: &Dataset, folder: &Path) -> Result<()> {
    const COLUMNS: &[Column] = &[
        Text("name"),
        Text("module"),
        Signed("count"),
        Signed("total_ns"),
        Signed("self_ns"),
        Signed("raw_total_ns"),
        Float("mean_ns"),
        Signed("p50_ns"),
        Signed("p99_ns"),
        Signed("max_ns"),
        Float("coverage"),
        Text("traced_by"),
        Signed("counted"),
        Signed("count_is_lower_bound"),
        Signed("removed"),
    ];
    let mut table = Table::create(folder, "calls", COLUMNS)?;
    for row in calls::calls(dataset).rows {
        let corrected = row.timing.corrected();
        table.push(&[
            Cell::text(row.name.as_str()),
            Cell::text(row.module.as_deref()),
            Cell::integer(row.count),
            Cell::integer(row.total_ns),
            Cell::integer(row.self_ns),
            Cell::integer(row.raw_total_ns),
            Cell::Float(corrected.map(|spread| spread.mean)),
            Cell::integer(corrected.map(|spread| spread.p50)),
            Cell::integer(corrected.map(|spread| spread.p99)),
            Cell::integer(corrected.map(|spread| spread.max)),
            Cell::Float(Some(row.coverage)),
            Cell::text(row.traced_by.map(calls::TracedBy::name)),
            Cell::integer(row.counted),
            Cell::integer(u64::from(row.count_is_lower_bound)),
            Cell::integer(u64::from(row.removed)),
        ]);
    }
    table.finish()
}

/// A row for each distinct sampled stack of each thread.
fn write_stacks(dataset: &Dataset, folder: &Path) -> Result<()> {
    const COLUMNS: &[Column] = &[
        Signed("pid"),
        Signed("tid"),
        Text("name"),
        Text("stack"),
        Signed("samples"),
        Signed("cpu_ns"),
    ];
    let mut table = Table::create(folder, "stacks", COLUMNS)?;
    let by_thread = true;
    tree::of_samples(dataset, by_thread).walk(|row| -> Result<()> {
        if let Some(thread) = row.thread
            && row.own_count > 0
        {
            table.push(&[
                Cell::integer(u64::from(thread.pid)),
                Cell::integer(u64::from(thread.tid)),
                Cell::text(row.path.last().copied()),
                Cell::text(row.path.join(";").as_str()),
                Cell::integer(row.own_count),
                Cell::integer(row.self_ns),
            ]);
        }
        Ok(())
    })?;
    table.finish()
}

/// A row for each finished request.
fn write_requests(dataset: &Dataset, folder: &Path) -> Result<()> {
    const COLUMNS: &[Column] = &[
        Signed("pid"),
        Text("name"),
        Unsigned("id"),
        Signed("time_ns"),
        Signed("duration_ns"),
    ];
    let mut table = Table::create(folder, "requests", COLUMNS)?;
    requests::each(dataset, |request| {
        table.push(&[
            Cell::integer(u64::from(request.pid)),
            Cell::text(request.name),
            Cell::integer(request.id),
            Cell::integer(request.began_ns),
            Cell::integer(request.ended_ns - request.began_ns),
        ])
    });
    table.finish()
}
