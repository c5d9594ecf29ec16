//! Builds the tables on the page of `taillight view`.

use serde_json::{Value, json};

use taillight_analysis::Timing;
use taillight_analysis::page::data::PageData;

use super::data::Unit::{self, Count, Ns, Share, Text};
use super::data::{Table, shortened};
use crate::statistic::Statistic;
use crate::units::{RANGE_NOTE, is_range};

const MAX_ROWS: usize = 5000;
/// The columns that [`timing_cells`] fills.
const TIMING_COLUMNS: [(&str, Unit); 4] = [("mean", Ns), ("p50", Ns), ("p99", Ns), ("max", Ns)];

/// A cell with a duration, or with a range where the hooks' cost matters.
fn estimate(corrected: f64, raw: f64) -> Value {
    if is_range(corrected, raw) {
        json!([corrected.round(), raw.round()])
    } else {
        json!(corrected.round())
    }
}

fn timing_cells(timing: &Timing) -> [Option<Value>; 4] {
    [
        Statistic::Mean,
        Statistic::P50,
        Statistic::P99,
        Statistic::Max,
    ]
    .map(|statistic| {
        let corrected = timing.corrected()?;
        let raw = timing.raw()?;
        Some(estimate(statistic.of(&corrected), statistic.of(&raw)))
    })
}

/// A table with a row for each of `rows`, whose cells `row` gives as an array.
pub fn table<T>(
    title: &str,
    note: &'static str,
    columns: &[(&'static str, Unit)],
    rows: &[T],
    row: impl Fn(&T) -> Value,
) -> Table {
    let title = if rows.len() > MAX_ROWS {
        format!("{title} (the top {MAX_ROWS})")
    } else {
        title.into()
    };
    Table {
        title,
        note,
        columns: columns.into(),
        rows: rows.iter().take(MAX_ROWS).map(row).collect(),
    }
}

/// Every table that has rows.
pub fn tables(data: &PageData) -> Vec<Table> {
    let mut tables = vec![
        ranks(data),
        requests(data),
        calls(data),
        samples(data),
        syscalls(data),
        waits(data),
        threads(data),
    ];
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn ranks(data: &PageData) -> Table {
    let job = &data.ranks;
    let unit = if job.sample_ns.is_some() { Ns } else { Count };
    let scaled = |samples: f64| (samples * job.sample_ns.unwrap_or(1.0)).round();
    let columns = [
        ("function", Text),
        ("min", unit),
        ("mean", unit),
        ("max", unit),
        ("imbalance", Unit::Ratio),
        ("max on rank", Count),
    ];
    let note = "Self time on a rank. The imbalance is the maximum over the mean.";
    let rows = if job.ranks.len() > 1 {
        job.rows.as_slice()
    } else {
        &[]
    };
    table("Ranks", note, &columns, rows, |row| {
        let [min, mean, max] = [row.min as f64, row.mean, row.max as f64].map(scaled);
        let name = shortened(&row.name);
        json!([name, min, mean, max, row.imbalance, row.max_rank])
    })
}

fn requests(data: &PageData) -> Table {
    let mut columns = vec![
        ("request", Text),
        ("count", Count),
        ("unfinished", Count),
        ("a second", Count),
    ];
    columns.extend(TIMING_COLUMNS);
    table("Requests", "", &columns, &data.summary.requests, |row| {
        let name = shortened(&row.name);
        let rate = row.rate_per_s.round();
        let [mean, p50, p99, max] = timing_cells(&row.timing);
        json!([name, row.count, row.unfinished, rate, mean, p50, p99, max])
    })
}

fn calls(data: &PageData) -> Table {
    let mut columns = vec![
        ("function", Text),
        ("calls", Count),
        ("coverage", Share),
        ("total", Ns),
        ("self", Ns),
    ];
    columns.extend(TIMING_COLUMNS);
    let rows = &data.summary.calls.rows;
    table("Calls", RANGE_NOTE, &columns, rows, |row| {
        let mut name = shortened(&row.name);
        if row.removed {
            name += " (muted, then unpatched: calls and total are lower bounds)";
        } else if row.late {
            name += " (patched once busy: calls and total are lower bounds)";
        } else if row.counted > 0 && row.count_is_lower_bound {
            name += " (muted, and partly counted: calls is a lower bound)";
        } else if row.counted > 0 {
            name += " (muted, but every call is counted)";
        } else if row.muted {
            name += " (muted)";
        }
        let total = estimate(row.total_ns as f64, row.raw_total_ns as f64);
        let own = estimate(row.self_ns as f64, row.raw_self_ns as f64);
        let [mean, p50, p99, max] = timing_cells(&row.timing);
        json!([
            name,
            row.count,
            row.coverage,
            total,
            own,
            mean,
            p50,
            p99,
            max
        ])
    })
}

fn samples(data: &PageData) -> Table {
    let columns = [
        ("function", Text),
        ("in", Text),
        ("self", Share),
        ("total", Share),
        ("samples", Count),
    ];
    table("Samples", "", &columns, &data.summary.samples, |row| {
        let name = shortened(&row.name);
        let module = row.module.as_deref().map(shortened);
        json!([name, module, row.self_share, row.total_share, row.own])
    })
}

fn waits(data: &PageData) -> Table {
    let columns = [
        ("place", Text),
        ("kind", Text),
        ("held up by", Text),
        ("total", Ns),
        ("waits", Count),
        ("p50", Ns),
        ("max", Ns),
    ];
    let note = "Where threads slept. An idle wait is one for the next piece of work.";
    table("Waits", note, &columns, &data.waits, |row| {
        let kind = match row.idle {
            _ if !row.has_place() => "",
            true => "idle",
            false => "in work",
        };
        let holder = row
            .by
            .first()
            .map(|holder| format!("{}: {}", holder.thread, holder.place));
        let place = crate::views::waits::describe(row);
        json!([
            shortened(&place),
            kind,
            shortened(&holder.unwrap_or_default()),
            row.total_ns,
            row.count,
            row.p50_ns,
            row.max_ns
        ])
    })
}

fn syscalls(data: &PageData) -> Table {
    let columns = [
        ("system call", Text),
        ("mostly from", Text),
        ("share", Share),
        ("CPU time", Ns),
        ("samples", Count),
    ];
    let note = "This is CPU time, from samples.";
    let rows = &data.summary.syscalls;
    table("System calls", note, &columns, rows, |row| {
        let caller = row.callers.first().map(|caller| shortened(&caller.name));
        json!([row.name, caller, row.share, row.cpu_ns, row.samples])
    })
}

fn threads(data: &PageData) -> Table {
    let columns = [
        ("thread", Text),
        ("running", Ns),
        ("preempted", Ns),
        ("blocked", Ns),
        ("page faults", Count),
        ("samples", Count),
    ];
    table("Threads", "", &columns, &data.threads, |row| {
        json!([
            shortened(&row.thread.to_string()),
            row.cpu_ns,
            row.preempted_ns,
            row.blocked_ns,
            row.page_faults,
            row.samples
        ])
    })
}
