//! Prints the sections of the first screen that have rows. Each takes the `most` rows that it may print.

use std::io;

use taillight_analysis::summary::{Summary, busy};
use taillight_analysis::{Snapshot, SnapshotReason, Timing, calls};

use crate::findings::{parenthesized_remark, sampled_quantity};
use crate::names::{brief, fit};
use crate::screen::Screen;
use crate::statistic::Statistic;
use crate::table::Table;
use crate::units::{count, counted, duration, estimate, moment, percent};
use crate::views::calls::figure;
use crate::views::{waits, why};

/// A function is listed from this share of the samples.
const MIN_SHARE: f64 = 0.01;
/// A wait is listed from this share of the CPU time, or of the longest wait.
const MIN_WAIT_SHARE: f64 = 0.05;
const MAX_FRAMES: usize = 8;

fn fitted_line(screen: &mut Screen, text: &str) -> io::Result<()> {
    screen.line(&fit(text, screen.width.unwrap_or(usize::MAX)))
}

fn print_more(screen: &mut Screen, all: usize, shown: usize) -> io::Result<()> {
    match all.saturating_sub(shown) {
        0 => Ok(()),
        more => screen.note(&format!("  --json has {more} more.")),
    }
}

/// One row of the table of latencies.
struct Timed<'a> {
    name: String,
    count: String,
    timing: &'a Timing,
}

/// The units of work: requests, spans and named functions, or else busy periods.
pub fn print_latencies(screen: &mut Screen, summary: &Summary, most: usize) -> io::Result<()> {
    let mut rows = Vec::new();
    for row in &summary.requests {
        let unfinished = match row.unfinished {
            0 => String::new(),
            unfinished => format!(" (and {} unfinished)", count(unfinished)),
        };
        rows.push(Timed {
            name: format!("{}{unfinished}", row.name),
            count: count(row.count),
            timing: &row.timing,
        });
    }
    for &index in &summary.marked {
        let row = &summary.calls.rows[index];
        rows.push(Timed {
            name: brief(&row.name),
            count: call_count(row),
            timing: &row.timing,
        });
    }
    for group in summary.subject.iter().flat_map(|subject| &subject.groups) {
        rows.push(Timed {
            name: why::describe_group(group),
            count: count(group.count),
            timing: &group.timing,
        });
    }
    if rows.is_empty() {
        return Ok(());
    }
    screen.section(&with_count("Latency", rows.len(), most))?;
    let headings = ["count", "p50", "p99", "p99.9", "max", "of"];
    let mut table = Table::new(&headings, &["p99.9", "count"]);
    for row in rows.into_iter().take(most) {
        let figures = [
            Statistic::P50,
            Statistic::P99,
            Statistic::P999,
            Statistic::Max,
        ];
        let figures = figures.map(|statistic| statistic.format(row.timing));
        table.row([row.count].into_iter().chain(figures).chain([row.name]));
    }
    table.print(screen)
}

/// `heading`, with a note if only `most` of `all` rows are shown.
fn with_count(heading: &str, all: usize, most: usize) -> String {
    match all > most {
        true => format!("{heading} (the first {most} of {})", count(all as u64)),
        false => heading.into(),
    }
}

fn call_count(row: &calls::Row) -> String {
    figure(row, "calls").to_string()
}

/// The count and the median of a function that was timed, and a mark if only some calls were.
fn call_cells(row: Option<&calls::Row>) -> [String; 3] {
    let Some(row) = row.filter(|row| row.timing.raw().is_some()) else {
        return Default::default();
    };
    [
        call_count(row),
        Statistic::P50.format(&row.timing),
        if row.muted { "*".into() } else { String::new() },
    ]
}

/// Where CPU time went: by samples, or by calls where those say more.
pub fn print_busy(screen: &mut Screen, summary: &Summary, most: usize) -> io::Result<()> {
    let calls_of = |row: &busy::Row| {
        let mut rows = summary.calls.rows.iter();
        rows.find(|calls| calls.symbol == row.symbol)
    };
    let mut timed = Vec::new();
    let mut table;
    if summary.has_telling_samples() {
        let quantity = sampled_quantity(summary);
        let by = match summary.busy[0].is_interpreter {
            true => "function",
            false => "the program's own functions",
        };
        screen.section(&format!("Where the {quantity} went, by {by}"))?;
        let headings = ["share", "calls", "p50", "", "function"];
        table = Table::new(&headings, &["calls", "p50"]);
        let mut rows = summary.busy.iter().take(most).enumerate();
        while let Some((index, row)) = rows.next()
            && (index == 0 || row.share >= MIN_SHARE)
        {
            let about = if row.estimated { "~" } else { "" };
            let share = format!("{about}{}", percent(row.share));
            let name = brief(&row.name) + &parenthesized_remark(row);
            table.row(
                [share]
                    .into_iter()
                    .chain(call_cells(calls_of(row)))
                    .chain([name]),
            );
            timed.extend(calls_of(row));
        }
    } else {
        timed = summary.by_self_time();
        timed.truncate(most);
        let Some(first) = timed.first() else {
            return Ok(());
        };
        let heading = match first.self_cpu_ns {
            Some(_) => "Where the CPU time went, by the self time of calls",
            None => "Where the time went, by the self time of calls",
        };
        screen.section(heading)?;
        let headings = ["self", "calls", "p50", "", "function"];
        table = Table::new(&headings, &["calls", "p50"]);
        for row in &timed {
            let hooks_ns = row.raw_self_ns.saturating_sub(row.self_ns);
            let own_ns = row.self_cpu_ns.unwrap_or(row.self_ns);
            let own = estimate(own_ns as f64, own_ns as f64 + hooks_ns as f64);
            table.row(
                [own]
                    .into_iter()
                    .chain(call_cells(Some(row)))
                    .chain([brief(&row.name)]),
            );
        }
    }
    table.print(screen)?;
    print_legend(screen, &timed)
}

/// Explains, in one line, the marks that [`call_cells`] gave to `rows`.
fn print_legend(screen: &mut Screen, rows: &[&calls::Row]) -> io::Result<()> {
    let cells = Vec::from_iter(rows.iter().flat_map(|row| call_cells(Some(row))));
    let mut notes = Vec::new();
    if cells.iter().any(|cell| cell == "*") {
        notes.push("* Only some calls were timed.");
    }
    if cells.iter().any(|cell| cell.contains('–')) {
        notes.push("A range is a time without and with the hooks' cost.");
    }
    if notes.is_empty() {
        return Ok(());
    }
    screen.paragraph("  ", &notes.join(" "))
}

/// The longest waits in the middle of work, each with its chief holder, and one line on the idle ones.
pub fn print_waits(screen: &mut Screen, summary: &Summary, most: usize) -> io::Result<()> {
    let longest_ns = summary.waits_in_work().next().map_or(0, |row| row.total_ns);
    let least_ns = MIN_WAIT_SHARE * longest_ns.max(summary.scheduling.cpu_ns.unwrap_or(0)) as f64;
    let in_work = summary.waits_in_work();
    let in_work = Vec::from_iter(in_work.filter(|row| row.total_ns as f64 >= least_ns));
    let mut idle = Vec::from_iter(summary.waits.iter().filter(|row| row.idle));
    let idle_ns = idle.iter().map(|row| row.total_ns as f64).sum();
    if idle_ns < least_ns {
        idle.clear();
    }
    if in_work.is_empty() && idle.is_empty() {
        return Ok(());
    }
    screen.section(&with_count("Waits", in_work.len(), most))?;
    let lead = |ns: f64| format!("  {:>7}  ", duration(ns));
    for row in in_work.into_iter().take(most) {
        let mut text = format!(
            "in {}: {}, up to {}",
            waits::describe(row),
            counted(row.count, "wait", "waits"),
            duration(row.max_ns as f64)
        );
        if let Some(holder) = waits::chief_holder(row) {
            text += &format!(", {}", waits::describe_holder(holder, row));
        }
        screen.paragraph(&lead(row.total_ns as f64), &brief(&text))?;
    }
    if let Some(commonest) = idle.iter().max_by_key(|row| row.count) {
        let place = brief(&commonest.name);
        let text = format!(
            "{}idle, waiting for work, most often in {place}",
            lead(idle_ns)
        );
        fitted_line(screen, &text)?;
    }
    Ok(())
}

/// Prints where each thread was when its process was cut short. A run with exit status 0 has no such section,
/// since a process that ends normally by `_exit` or `exec` counts as cut short too.
pub fn print_last_stacks(screen: &mut Screen, summary: &Summary, most: usize) -> io::Result<()> {
    if summary.last_stacks.is_empty() || summary.run.exit_code == Some(0) {
        return Ok(());
    }
    screen.section("Where threads were when their process was cut short")?;
    for stack in summary.last_stacks.iter().take(most) {
        let innermost = stack.path.iter().rev().take(MAX_FRAMES);
        let mut frames: Vec<_> = innermost.map(String::as_str).collect();
        if stack.path.len() > MAX_FRAMES {
            frames.push("…");
        }
        fitted_line(
            screen,
            &format!("  {}: {}", stack.thread, brief(&frames.join(" < "))),
        )?;
    }
    print_more(screen, summary.last_stacks.len(), most)
}

/// Lists the time ranges that the flight recorder saved. The output calls them "windows".
pub fn print_snapshots(screen: &mut Screen, snapshots: &[Snapshot], most: usize) -> io::Result<()> {
    screen.section(&format!(
        "The flight recorder saved {}",
        counted(snapshots.len() as u64, "window", "windows")
    ))?;
    let mut snapshots: Vec<_> = snapshots.iter().collect();
    snapshots.sort_by_key(|snapshot| std::cmp::Reverse((snapshot.reason, snapshot.duration_ns)));
    for snapshot in snapshots.iter().take(most) {
        let name = snapshot.name.as_deref().unwrap_or("a process");
        let reason = match snapshot.reason {
            SnapshotReason::Slow => format!(
                "{name} took {}",
                duration(snapshot.duration_ns.unwrap_or(0) as f64)
            ),
            SnapshotReason::Asked => format!("the program asked: {name}"),
            SnapshotReason::CutShort => format!("{name} was cut short"),
            SnapshotReason::Signal => "SIGUSR1".into(),
            SnapshotReason::Crash => format!("a crash: {name}"),
            SnapshotReason::Unknown => name.into(),
        };
        let from = moment(snapshot.from_ns, 3);
        let to = moment(snapshot.to_ns, 3);
        fitted_line(screen, &format!("  {from} to {to}: {reason}"))?;
    }
    print_more(screen, snapshots.len(), most)
}
