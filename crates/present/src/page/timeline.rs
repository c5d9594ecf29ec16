//! Builds the page's timeline. Its JSON is declared in `page/data.d.ts`.

use serde_json::{Value, json};
use taillight_analysis::page::chart::{Chart, Content, Lane, MAX_ROWS_PER_LANE, Segment};
use taillight_analysis::page::data::PageData;
use taillight_analysis::{Catalog, Symbol, counters};

use super::data::{Unit, thread_key};
use super::names::{Names, shortened};
use crate::units::counted;

const MAX_COUNTER_GRAPHS: usize = 24;

/// `None` if nothing has a time.
pub fn timeline(data: &PageData, names: &mut Names) -> Option<Value> {
    let chart = &data.chart;
    if chart.lanes.is_empty() || chart.time_range.length() == 0 {
        return None;
    }
    let mut lanes = Vec::new();
    for lane in &chart.lanes {
        let encode = |row: &Vec<Segment>| encode(&data.dataset.catalog, lane.content, row, names);
        let rows = Vec::from_iter(lane.rows.iter().map(encode));
        lanes.push(json!({
            "content": lane.content,
            "thread": thread_key(&lane.thread),
            "title": shortened(&title(lane)),
            "rows": rows,
        }));
    }
    let has_values = |row: &&counters::Row| row.values.iter().flatten().any(|&value| value != 0.0);
    let counters = Vec::from_iter(data.counters.rows.iter().filter(has_values));
    let graphs = counters.iter().take(MAX_COUNTER_GRAPHS);
    Some(json!({
        "from": chart.time_range.from,
        "to": chart.time_range.to,
        "lanes": lanes,
        "graphs": Vec::from_iter(graphs.map(|row| counter_graph(row))),
        "notes": left_out(chart, counters.len().saturating_sub(MAX_COUNTER_GRAPHS)),
    }))
}

fn title(lane: &Lane) -> String {
    match lane.content {
        Content::Requests => format!("{} requests (pid {})", lane.thread.thread, lane.thread.pid),
        _ => lane.thread.to_string(),
    }
}

/// A sentence for each thing that the timeline lacks.
fn left_out(chart: &Chart, graphs: usize) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |number: u64, singular, plural, rest: &str| {
        if number > 0 {
            notes.push(format!("{} {rest}", counted(number, singular, plural)));
        }
    };
    note(
        chart.threads_left_out as u64,
        "less busy thread is",
        "less busy threads are",
        "left out. `view --thread` shows any.",
    );
    note(
        chart.requests_left_out,
        "request is",
        "requests are",
        "left out, since the rows for requests were full. A slow one is drawn when it is chosen.",
    );
    note(
        chart.too_deep,
        "call or frame is",
        "calls and frames are",
        &format!("left out, for lying over {MAX_ROWS_PER_LANE} deep."),
    );
    note(
        graphs as u64,
        "counter is",
        "counters are",
        "left out. `report --view counters` has them.",
    );
    notes
}

/// Four numbers for each segment: the time since the previous one began, its length, its name and
/// its count. The count is 0 for a single segment that is partial.
fn encode(catalog: &Catalog, content: Content, row: &[Segment], names: &mut Names) -> Vec<u64> {
    let mut numbers = Vec::new();
    let mut previous_from = 0;
    for segment in row {
        let name = match content {
            // Here the "name" is a code that the script knows.
            Content::States | Content::Gaps => segment.name.into(),
            _ => names.index(catalog.name(Symbol(segment.name))) as u64,
        };
        let count = match segment.count {
            1 if segment.is_partial => 0,
            count => count,
        };
        let length = segment.to.saturating_sub(segment.from);
        numbers.extend([segment.from - previous_from, length, name, count]);
        previous_from = segment.from;
    }
    numbers
}

fn counter_graph(row: &counters::Row) -> Value {
    let unit = if row.unit == counters::Unit::Ns {
        Unit::Ns
    } else {
        Unit::Count
    };
    json!({
        "name": shortened(&row.name),
        "unit": unit,
        "are_peaks": row.unit == counters::Unit::Value,
        "from": row.from_ns,
        "interval": row.interval_ns,
        "values": row.values,
    })
}
