//! Prints the results of `taillight offload`: what each compression engine costs, and from which
//! request size it beats the baseline.

use std::io;

use taillight_offload::results::{Answer, Case, Listing, Op, Outcome, Row};

use crate::data::Rows;
use crate::screen::Screen;
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{count, count_or_blank, duration, or_dash, percent};

/// A request size, in a form that `--size` reads.
fn size(bytes: usize) -> String {
    const KIB: usize = 1 << 10;
    const MIB: usize = 1 << 20;
    if bytes.is_multiple_of(MIB) {
        format!("{}M", bytes / MIB)
    } else if bytes.is_multiple_of(KIB) {
        format!("{}k", bytes / KIB)
    } else {
        bytes.to_string()
    }
}

/// The settings that differ from the defaults, each after a comma.
fn settings(op: Op, depth: usize, batch: usize, level: u32) -> String {
    let mut text = String::new();
    if op == Op::Decompress {
        text += ", decompress";
    }
    if depth > 1 {
        text += &format!(", depth {depth}");
    }
    if batch > 1 {
        text += &format!(", batch {batch}");
    }
    if level > 1 {
        text += &format!(", level {level}");
    }
    text
}

/// The label of one case of a sweep: its engine, size and settings.
pub fn name(case: &Case) -> String {
    format!(
        "{} {}{}",
        case.engine,
        size(case.size),
        settings(case.op, case.depth, case.batch, case.level)
    )
}

/// Prints a table under `heading`. `cells` gives a row's figures, and the case's name follows them.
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
    for row in rows {
        table.row(cells(row).into_iter().chain([name(&row.case)]));
    }
    table.print(screen)?;
    screen.line("")
}

/// Says from which size an engine beats the baseline.
fn sentence(answer: &Answer) -> String {
    let verdict = |winning_size: Option<usize>| match (winning_size, &answer.sizes[..]) {
        (None, [only]) => format!("no, at {}", size(*only)),
        (None, sizes) => format!("no, at any size up to {}", size(sizes[sizes.len() - 1])),
        (Some(winning_size), [_]) => format!("yes, at {}", size(winning_size)),
        (Some(winning_size), sizes) if winning_size == sizes[0] => {
            format!("yes, from {}, the smallest tried", size(winning_size))
        }
        (Some(winning_size), _) => format!("yes, from {}", size(winning_size)),
    };
    format!(
        "{}{} against {}. Lower latency: {}. Less CPU time for the caller: {}.",
        answer.engine,
        settings(answer.op, answer.depth, answer.batch, answer.level),
        answer.baseline,
        verdict(answer.latency_from_size),
        verdict(answer.cpu_from_size)
    )
}

pub fn print(screen: &mut Screen, outcome: &Outcome) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(&outcome.rows, &outcome.trust, outcome);
    }
    let rows: Vec<_> = outcome.rows.iter().chain(&outcome.baseline).collect();
    print_throughput(screen, &rows)?;
    print_stages(screen, &rows)?;
    print_caller_costs(screen, &rows)?;
    screen.note(&format!("  The timer's own {} is subtracted. CPU time and cycles leave out empty polls, which other work could replace.", duration(outcome.timer_ns)))?;
    print_setup_times(screen, &rows)?;
    let mut synchronous_engines: Vec<_> = outcome
        .rows
        .iter()
        .filter(|row| row.works_in_submit)
        .map(|row| row.case.engine.as_str())
        .collect();
    synchronous_engines.dedup();
    for engine in synchronous_engines {
        screen.line(&format!(
            "  {engine} does its work inside submit, so nothing is offloaded."
        ))?;
    }
    screen.warnings(&outcome.trust)?;
    if !outcome.answers.is_empty() {
        screen.section("Is it worth it?")?;
    }
    for answer in &outcome.answers {
        screen.line(&format!("  {}", sentence(answer)))?;
    }
    Ok(())
}

fn print_throughput(screen: &mut Screen, rows: &[&Row]) -> io::Result<()> {
    let heading = "Throughput, and latency from the first attempt";
    let columns = ["requests", "verified", "Gb/s", "ratio", "p50", "p99", "max"];
    table(screen, heading, &columns, rows, |row| {
        vec![
            count(row.requests),
            count(row.verified),
            format!("{:.3}", row.gbit_per_s),
            or_dash(row.ratio, percent),
            Statistic::P50.format(&row.timing),
            Statistic::P99.format(&row.timing),
            Statistic::Max.format(&row.timing),
        ]
    })
}

fn print_stages(screen: &mut Screen, rows: &[&Row]) -> io::Result<()> {
    let heading = "A request's mean time in each stage";
    let columns = ["for room", "submit", "in engine", "until polled"];
    table(screen, heading, &columns, rows, |row| {
        vec![
            duration(row.waiting_ns),
            duration(row.submitting_ns),
            duration(row.in_engine_ns),
            duration(row.until_polled_ns),
        ]
    })
}

fn print_caller_costs(screen: &mut Screen, rows: &[&Row]) -> io::Result<()> {
    let heading = "What a request costs the calling thread";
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
    table(screen, heading, &columns, rows, |row| {
        let cycles: Option<f64> = [row.submit_cycles, row.poll_cycles, row.retry_cycles]
            .into_iter()
            .sum();
        vec![
            duration(row.submit_ns),
            duration(row.poll_ns),
            duration(row.retry_ns),
            or_dash(cycles, |cycles| count(cycles as u64)),
            duration(row.empty_poll_ns),
            count_or_blank(row.retries),
            count_or_blank(row.overflows),
            count_or_blank(row.verify_failures),
        ]
    })
}

fn print_setup_times(screen: &mut Screen, rows: &[&Row]) -> io::Result<()> {
    let longest = |phase_ns: fn(&Row) -> u64| {
        duration(rows.iter().map(|row| phase_ns(row)).max().unwrap_or(0) as f64)
    };
    screen.note(&format!(
        "  Set-up took at most {} to start an engine, {} for a session and {} for buffers.",
        longest(|row| row.instances_ns),
        longest(|row| row.session_ns),
        longest(|row| row.buffers_ns)
    ))
}

/// Prints each engine, whether it is usable here, and its instances.
pub fn list(screen: &mut Screen, all: &[Listing]) -> io::Result<()> {
    if let Some(rows) = Rows::begin(screen) {
        return rows.all_complete(all);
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
        for listing in instances.iter().filter(|listing| listing.usable) {
            let node = listing
                .numa_node
                .map_or("any NUMA node".into(), |node| format!("NUMA node {node}"));
            screen.note(&format!(
                "{:11}{}: {node}, {}",
                "",
                listing.instance.as_deref().unwrap_or_default(),
                if listing.polled == Some(true) {
                    "polled"
                } else {
                    "not polled"
                }
            ))?;
        }
    }
    Ok(())
}
