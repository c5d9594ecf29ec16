//! Builds the tables on the page of `taillight view`, from the sheets that `report` prints.

use taillight_analysis::page::data::PageData;
use taillight_analysis::{syscalls, waits};

use super::data::Table;
use super::names::{Names, shortened};
use crate::figure::Figure;
use crate::sheet::{Line, Sheet};
use crate::views::{calls, ranks, requests, samples, threads};

/// Every table that has rows.
pub fn tables(data: &PageData, names: &mut Names) -> Vec<Table> {
    let summary = &data.summary;
    let mut table = |title, sheet| Table::new(title, sheet, names);
    let mut tables = Vec::new();
    if data.ranks.ranks.len() > 1 {
        let rows = ranks::rows_with_self_time(&data.ranks);
        tables.push(table("Ranks", ranks::sheet(&data.ranks, rows)).of_functions());
    }
    let mut sampled = samples::sheet(&summary.samples);
    (sampled.caveats).push(samples::describe_sampling(&summary.sampling));
    tables.extend([
        table("Requests", requests::sheet(&summary.requests)).of_functions(),
        table("Calls", calls::sheet(&summary.calls)).of_functions(),
        table("Samples", sampled).of_functions(),
        table("System calls", syscall_sheet(&summary.syscalls)),
        table("Waits", wait_sheet(&data.waits)),
        table("Threads", threads::sheet(&data.threads)),
    ]);
    tables.retain(|table| !table.rows.is_empty());
    tables
}

/// The text gives holders lines of their own. A table that is sorted needs one line for each wait.
fn wait_sheet(rows: &[waits::Row]) -> Sheet {
    let line = |row: &waits::Row| {
        let kind = match row.idle {
            _ if !row.has_place() => "",
            true => "idle",
            false => "in work",
        };
        let holder = row.by.first().map(|holder| {
            let mark = if holder.inferred { " (inferred)" } else { "" };
            shortened(&format!("{}{mark}: {}", holder.thread, holder.place))
        });
        let figures = [
            Figure::words(kind),
            Figure::whole_ns(row.total_ns),
            Figure::count(row.count),
            Figure::whole_ns(row.p50_ns),
            Figure::whole_ns(row.max_ns),
            Figure::words(holder.unwrap_or_default()),
        ];
        Line::new(crate::views::waits::describe(row), figures)
    };
    let headings = ["kind", "total", "waits", "p50", "max", "held up most by"];
    let caveat = "Where threads slept. An idle wait is one for the next piece of work.";
    Sheet {
        caveats: vec![caveat.into()],
        ..Sheet::new("place", &headings, rows.iter().map(line))
    }
}

/// As for waits, only the main caller is named.
fn syscall_sheet(rows: &[syscalls::Row]) -> Sheet {
    let line = |row: &syscalls::Row| {
        let caller = row.callers.first().map(|caller| shortened(&caller.name));
        let figures = [
            Figure::share(row.share),
            row.cpu_ns.map(Figure::whole_ns).unwrap_or_default(),
            Figure::count(row.samples),
            Figure::words(caller.unwrap_or_default()),
        ];
        Line::new(row.name.to_string(), figures)
    };
    let headings = ["share", "cpu", "samples", "mostly from"];
    Sheet {
        caveats: vec!["This is CPU time, from samples.".into()],
        ..Sheet::new("system call", &headings, rows.iter().map(line))
    }
}
