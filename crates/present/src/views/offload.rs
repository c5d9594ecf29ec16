//! What offload costs, and from which size it pays.

use std::io;

use taillight_analysis::Trust;
use taillight_offload::results::{Answer, Case, Listing, Op, Outcome, Row};

use super::calls::figure;
use super::measured;
use crate::Screen;
use crate::data::Rows;
use crate::table::Table;
use crate::units::{count, duration, percent};

/// As `--size` reads it.
fn size(bytes: usize) -> String {
    let unit = [(1 << 20, "M"), (1 << 10, "k")]
        .into_iter()
        .find(|unit| bytes.is_multiple_of(unit.0));
    unit.map_or(bytes.to_string(), |(scale, name)| {
        format!("{}{name}", bytes / scale)
    })
}

fn settings(op: Op, depth: usize, batch: usize, level: u32) -> String {
    let parts = [
        (op == Op::Decompress).then(|| "decompress".into()),
        (depth > 1).then(|| format!("depth {depth}")),
        (batch > 1).then(|| format!("batch {batch}")),
        (level > 1).then(|| format!("level {level}")),
    ];
    parts
        .into_iter()
        .flatten()
        .map(|part| format!(", {part}"))
        .collect()
}

/// What tells a row from the others of its sweep.
pub fn name(case: &Case) -> String {
    format!(
        "{} {}{}",
        case.engine,
        size(case.size),
        settings(case.op, case.depth, case.batch, case.level)
    )
}

fn table(
    screen: &mut Screen,
    heading: &str,
    columns: &[&str],
    rows: &[&Row],
    cells: impl Fn(&Row) -> Vec<String>,
) -> io::Result<()> {
    screen.heading(heading)?;
    let mut table = Table::new(
        &[columns, &["engine"]].concat(),
        &["requests", "max", "p99.9", "cycles"],
    );
    rows.iter()
        .for_each(|row| table.row(cells(row).into_iter().chain([name(&row.case)])));
    table.print(screen)?;
    screen.line("")
}

fn sentence(it: &Answer) -> String {
    let from = |least: Option<usize>| match (least, &it.sizes[..]) {
        (None, [only]) => format!("not at {}", size(*only)),
        (None, sizes) => format!("at no size up to {}", size(sizes[sizes.len() - 1])),
        (Some(least), [_]) => format!("at {}", size(least)),
        (Some(least), sizes) if least == sizes[0] => {
            format!("from {}, the smallest tried", size(least))
        }
        (Some(least), _) => format!("from {}", size(least)),
    };
    format!(
        "{}{} beats {} in latency {}, and in the caller's CPU time {}.",
        it.engine,
        settings(it.op, it.depth, it.batch, it.level),
        it.baseline,
        from(it.latency_from_size),
        from(it.cpu_from_size)
    )
}

pub fn print(screen: &mut Screen, outcome: &Outcome) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&outcome.rows, &outcome.trust, outcome);
    }
    let rows: Vec<_> = outcome.rows.iter().chain(&outcome.baseline).collect();
    let unless_zero = |value: u64| {
        if value > 0 {
            count(value)
        } else {
            String::new()
        }
    };
    table(
        screen,
        "Throughput, and latency from the first attempt",
        &["requests", "verified", "Gb/s", "ratio", "p50", "p99", "max"],
        &rows,
        |row| {
            let latency = [
                figure(&row.timing, |it| it.p50 as f64),
                figure(&row.timing, |it| it.p99 as f64),
                figure(&row.timing, |it| it.max as f64),
            ];
            [
                count(row.requests),
                count(row.verified),
                format!("{:.3}", row.gbit_per_s),
                measured(row.ratio, percent),
            ]
            .into_iter()
            .chain(latency)
            .collect()
        },
    )?;
    table(
        screen,
        "A request's mean time in each stage",
        &["for room", "submit", "in engine", "until polled"],
        &rows,
        |row| {
            [
                row.waiting_ns,
                row.submitting_ns,
                row.in_engine_ns,
                row.until_polled_ns,
            ]
            .map(duration)
            .into()
        },
    )?;
    let columns = [
        "submit",
        "useful polls",
        "retries",
        "cycles",
        "empty polls",
        "refusals",
        "overflows",
        "unverified",
    ];
    table(
        screen,
        "What a request costs the calling thread",
        &columns,
        &rows,
        |row| {
            let cycles = [row.submit_cycles, row.poll_cycles, row.retry_cycles]
                .into_iter()
                .sum::<Option<f64>>();
            let costs = [
                duration(row.submit_ns),
                duration(row.poll_ns),
                duration(row.retry_ns),
                measured(cycles, |it| count(it as u64)),
                duration(row.empty_poll_ns),
            ];
            costs
                .into_iter()
                .chain([row.retries, row.overflows, row.verify_failures].map(unless_zero))
                .collect()
        },
    )?;
    screen.note(&format!("  The timer's own {} is subtracted. CPU time and cycles leave out empty polls, which other work could replace.", duration(outcome.timer_ns)))?;
    let longest = |phase: fn(&Row) -> u64| {
        duration(rows.iter().map(|row| phase(row)).max().unwrap_or(0) as f64)
    };
    screen.note(&format!(
        "  Set-up took at most {} to start an engine, {} for a session and {} for buffers.",
        longest(|it| it.instances_ns),
        longest(|it| it.session_ns),
        longest(|it| it.buffers_ns)
    ))?;
    let mut inside: Vec<_> = outcome
        .rows
        .iter()
        .filter(|row| row.works_in_submit)
        .map(|row| row.case.engine.as_str())
        .collect();
    inside.dedup();
    inside.iter().try_for_each(|engine| {
        screen.line(&format!(
            "  {engine} does its work inside submit, so nothing is offloaded."
        ))
    })?;
    screen.warnings(&outcome.trust)?;
    if !outcome.answers.is_empty() {
        screen.section("Is it worth it?")?;
    }
    outcome
        .answers
        .iter()
        .try_for_each(|answer| screen.line(&format!("  {}", sentence(answer))))
}

pub fn list(screen: &mut Screen, all: &[Listing]) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(
            all,
            &Trust {
                complete: true,
                ..Trust::default()
            },
            &(),
        );
    }
    for instances in all.chunk_by(|a, b| a.engine == b.engine) {
        let Listing {
            engine,
            usable,
            note,
            ..
        } = &instances[0];
        screen.line(&format!(
            "{:<3}{engine:<7} {note}",
            if *usable { "ok" } else { "!" }
        ))?;
        for it in instances.iter().filter(|it| it.usable) {
            let node = it
                .numa_node
                .map_or("any NUMA node".into(), |node| format!("NUMA node {node}"));
            screen.note(&format!(
                "{:11}{}: {node}, {}",
                "",
                it.instance.as_deref().unwrap_or_default(),
                if it.polled == Some(true) {
                    "polled"
                } else {
                    "not polled"
                }
            ))?;
        }
    }
    Ok(())
}
