//! The tables of a recording's page.

use serde_json::{Value, json};
use taillight_analysis::Spread;
use taillight_analysis::Timing;
use taillight_analysis::page::data::PageData;

use super::data::Unit::{self, Count, Ns, Share, Text};
use super::data::{Table, shortened};
use crate::units::is_range;
use crate::views::RANGE_NOTE;

const MOST_ROWS: usize = 5000;

fn estimate(corrected: f64, raw: f64) -> Value {
    if is_range(corrected, raw) {
        json!([corrected.round(), raw.round()])
    } else {
        json!(corrected.round())
    }
}

fn spread(timing: &Timing) -> [Option<Value>; 4] {
    let picks: [fn(&Spread) -> f64; 4] = [
        |it| it.mean,
        |it| it.p50 as f64,
        |it| it.p99 as f64,
        |it| it.max as f64,
    ];
    picks.map(|pick| {
        timing
            .0
            .map(|(corrected, raw)| estimate(pick(&corrected), pick(&raw)))
    })
}

pub fn table<T>(
    title: &str,
    note: &'static str,
    columns: &[(&'static str, Unit)],
    rows: &[T],
    row: impl Fn(&T) -> Value,
) -> Table {
    let title = if rows.len() > MOST_ROWS {
        format!("{title} (the top {MOST_ROWS})")
    } else {
        title.into()
    };
    Table {
        title,
        note,
        columns: columns.into(),
        rows: rows.iter().take(MOST_ROWS).map(row).collect(),
    }
}

pub fn tables(
    PageData {
        summary,
        threads,
        ranks,
        ..
    }: &PageData,
) -> Vec<Table> {
    let timed = |front: &[(&'static str, Unit)]| {
        [
            front,
            &[("mean", Ns), ("p50", Ns), ("p99", Ns), ("max", Ns)],
        ]
        .concat()
    };
    let requests = table(
        "Requests",
        "",
        &timed(&[
            ("request", Text),
            ("count", Count),
            ("unfinished", Count),
            ("a second", Count),
        ]),
        &summary.requests,
        |it| {
            let [mean, p50, p99, max] = spread(&it.timing);
            json!([
                shortened(&it.name),
                it.count,
                it.unfinished,
                it.rate_per_s.round(),
                mean,
                p50,
                p99,
                max
            ])
        },
    );
    let columns = timed(&[
        ("function", Text),
        ("calls", Count),
        ("coverage", Share),
        ("total", Ns),
        ("self", Ns),
    ]);
    let calls = table("Calls", RANGE_NOTE, &columns, &summary.calls.rows, |it| {
        let [mean, p50, p99, max] = spread(&it.timing);
        let (total, own) = (
            estimate(it.total_ns as f64, it.raw_total_ns as f64),
            estimate(it.self_ns as f64, it.raw_self_ns as f64),
        );
        let name = format!(
            "{}{}",
            shortened(&it.name),
            if it.muted { " (muted)" } else { "" }
        );
        json!([name, it.count, it.coverage, total, own, mean, p50, p99, max])
    });
    let columns = [
        ("function", Text),
        ("in", Text),
        ("self", Share),
        ("total", Share),
        ("samples", Count),
    ];
    let samples = table("Samples", "", &columns, &summary.samples, |it| {
        json!([
            shortened(&it.name),
            it.module.as_deref().map(shortened),
            it.self_share,
            it.total_share,
            it.own
        ])
    });
    let columns = [
        ("system call", Text),
        ("mostly from", Text),
        ("share", Share),
        ("CPU time", Ns),
        ("samples", Count),
    ];
    let syscalls = table(
        "System calls",
        "This is CPU time, from samples.",
        &columns,
        &summary.syscalls,
        |it| {
            json!([
                it.name,
                it.callers.first().map(|caller| shortened(&caller.name)),
                it.share,
                it.cpu_ns,
                it.samples
            ])
        },
    );
    let columns = [
        ("thread", Text),
        ("running", Ns),
        ("preempted", Ns),
        ("blocked", Ns),
        ("page faults", Count),
        ("samples", Count),
    ];
    let threads = table("Threads", "", &columns, threads, |it| {
        json!([
            shortened(&it.thread.to_string()),
            it.cpu_ns,
            it.preempted_ns,
            it.blocked_ns,
            it.page_faults,
            it.samples
        ])
    });
    let (scale, unit) = ranks.sample_ns.map_or((1.0, Count), |ns| (ns, Ns));
    let columns = [
        ("function", Text),
        ("min", unit),
        ("mean", unit),
        ("max", unit),
        ("imbalance", Unit::Ratio),
        ("max on rank", Count),
    ];
    let ranks = table(
        "Ranks",
        "Self time on a rank. The imbalance is the maximum over the mean.",
        &columns,
        if ranks.ranks.len() > 1 {
            &ranks.rows
        } else {
            &[]
        },
        |it| {
            let [min, mean, max] =
                [it.min as f64, it.mean, it.max as f64].map(|samples| (samples * scale).round());
            json!([
                shortened(&it.name),
                min,
                mean,
                max,
                it.imbalance,
                it.max_rank
            ])
        },
    );
    [ranks, requests, calls, samples, syscalls, threads]
        .into_iter()
        .filter(|table| !table.rows.is_empty())
        .collect()
}
