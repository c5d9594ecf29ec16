//! One screen: what was recorded, how far to trust it, what stands out, and what to run next.

use std::io;

use serde::Serialize;
use taillight_analysis::calls::Row;
use taillight_analysis::samples::Row as SampledRow;
use taillight_analysis::summary::{Run, SamePath, Summary};
use taillight_analysis::{Outlier, Snapshot, SnapshotReason};

use super::{calls, command, requests, samples, shell_words, syscalls, why};
use crate::Screen;
use crate::data::Rows;
use crate::table::cut;
use crate::units::{count, counted, duration, estimate, moment, percent};

const FUNCTIONS: usize = 6;
const SYSTEM_CALLS: usize = 3;
/// From this share of samples, the kernel gets a section.
const KERNEL_SHARE: f64 = 0.15;
const STACKS: usize = 8;
const FRAMES: usize = 8;

#[derive(Serialize)]
struct More<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    samples: &'a [SampledRow],
    next: &'a [String],
}

/// `files` names the same recordings again, as words.
pub fn print(
    screen: &mut Screen,
    summary: &Summary,
    files: &[String],
    top: Option<usize>,
) -> io::Result<()> {
    let top = top.unwrap_or(FUNCTIONS);
    let (mut muted, mut traced): (Vec<&Row>, Vec<&Row>) =
        summary.calls.rows.iter().partition(|row| row.muted);
    traced.sort_by_key(|row| std::cmp::Reverse(row.self_ns));
    traced.truncate(top);
    muted.sort_by_key(|row| std::cmp::Reverse(row.raw_total_ns));
    muted.truncate(top);
    let shown = [traced.as_slice(), &muted].concat();
    let sampled = &summary.samples[..summary
        .samples
        .iter()
        .take(top)
        .take_while(|row| row.own > 0)
        .count()];
    let next = next_commands(summary, &shown, files);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(
            &shown,
            &summary.calls.trust,
            &More {
                summary,
                samples: sampled,
                next: &next,
            },
        );
    }

    screen.heading(&cut(
        &title(&summary.run),
        screen.width.unwrap_or(usize::MAX),
    ))?;
    facts(summary)
        .iter()
        .try_for_each(|(label, text)| screen.line(&format!("  {label:<9} {text}")))?;
    if !summary.requests.is_empty() {
        screen.section("Requests")?;
        requests::table(screen, &summary.requests[..summary.requests.len().min(top)])?;
    }
    for (rows, heading, columns) in [
        (
            &traced,
            "Most self time",
            ["calls", "self", "total", "p50", "p99"],
        ),
        (
            &muted,
            "Hottest muted functions, as seen in windows",
            ["calls", "total", "mean", "p50", "p99"],
        ),
    ] {
        if !rows.is_empty() {
            screen.section(heading)?;
            calls::table(screen, rows, &columns)?;
        }
    }
    calls::legend(screen, &shown)?;
    if !sampled.is_empty() {
        screen.section("Most samples")?;
        samples::table(screen, sampled)?;
    }
    if is_much_in_kernel(summary) && summary.syscalls.iter().any(|row| !row.callers.is_empty()) {
        screen.section("In the kernel")?;
        syscalls::table(
            screen,
            &summary.syscalls[..summary.syscalls.len().min(SYSTEM_CALLS)],
            false,
        )?;
    }
    findings(screen, summary)?;
    summary
        .saved
        .iter()
        .try_for_each(|windows| saved(screen, windows))?;
    screen.warnings(&summary.calls.trust)?;
    if let Some(row) = &summary.why {
        screen.section(&format!("Why {}", why::headline(row)))?;
        why::causes(screen, row)?;
    }
    super::next(screen, &next)
}

fn saved(screen: &mut Screen, windows: &[Snapshot]) -> io::Result<()> {
    screen.section(&format!(
        "The flight recorder saved {}",
        counted(windows.len() as u64, "window", "windows")
    ))?;
    let mut windows: Vec<_> = windows.iter().collect();
    windows.sort_by_key(|it| std::cmp::Reverse((it.reason, it.duration_ns)));
    for it in windows.iter().take(STACKS) {
        let name = it.name.as_deref().unwrap_or("a process");
        let reason = match it.reason {
            SnapshotReason::Slow => format!(
                "{name} took {}",
                duration(it.duration_ns.unwrap_or(0) as f64)
            ),
            SnapshotReason::Asked => format!("the program asked: {name}"),
            SnapshotReason::CutShort => format!("{name} was cut short"),
            SnapshotReason::Signal => "SIGUSR1".into(),
            SnapshotReason::Crash => format!("a crash: {name}"),
            SnapshotReason::Unknown => name.into(),
        };
        screen.line(&format!(
            "  {} to {}: {reason}",
            moment(it.from_ns, 3),
            moment(it.to_ns, 3)
        ))?;
    }
    if windows.len() > STACKS {
        screen.note(&format!("  --json has {} more.", windows.len() - STACKS))?;
    }
    Ok(())
}

fn is_much_in_kernel(summary: &Summary) -> bool {
    summary.syscalls.iter().map(|row| row.share).sum::<f64>() >= KERNEL_SHARE
}

fn ending(run: &Run) -> String {
    match (&run.signal, run.exit_code) {
        _ if run.imported_from.is_some() => format!(
            "read from {}",
            run.imported_from.as_deref().unwrap_or_default()
        ),
        (Some(signal), _) => format!("killed by {signal}"),
        (None, Some(code)) => format!("exit status {code}"),
        (None, None) if !run.attached.is_empty() => {
            format!(
                "attached to {}",
                run.attached
                    .iter()
                    .map(u32::to_string)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        (None, None) => "still running at the end".into(),
    }
}

pub fn title(run: &Run) -> String {
    let more = if run.recordings > 1 {
        format!(" (first of {} recordings)", run.recordings)
    } else {
        String::new()
    };
    let words =
        Some(shell_words(run.command.iter().map(String::as_str))).filter(|words| !words.is_empty());
    format!(
        "{}{more}",
        words
            .or_else(|| run.imported_from.clone())
            .unwrap_or_default()
    )
}

/// What was recorded, and what that cost. A fact with no label goes on from the last.
pub fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let (Summary { run, cost, .. }, trust, mut facts) = (summary, &summary.calls.trust, Vec::new());
    let mut fact = |label, text| facts.push((label, text));
    let length = if run.duration_ns > 0 {
        duration(run.duration_ns as f64)
    } else {
        "for a time that was not measured".into()
    };
    let ranks = (run.ranks > 1).then(|| format!(" on {} ranks", count(run.ranks as u64)));
    fact(
        "Ran",
        format!("{length}{}, {}", ranks.unwrap_or_default(), ending(run)),
    );
    let scheduling = &summary.scheduling;
    if let Some(ns) = scheduling.cpu_ns {
        let parts = [
            Some(format!(
                "{} on {}",
                duration(ns as f64),
                counted(scheduling.threads as u64, "thread", "threads")
            )),
            scheduling
                .preempted_ns
                .map(|ns| format!("{} preempted", duration(ns as f64))),
            scheduling
                .page_faults
                .map(|faults| counted(faults, "page fault", "page faults")),
        ];
        fact(
            "CPU",
            parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
        );
    }
    if summary.sampling.event.is_some() {
        fact("Sampled", samples::described(&summary.sampling));
    }
    if run.calls == 0 {
        return facts;
    }
    let (calls, functions) = (
        counted(run.calls, "call", "calls"),
        counted(run.functions as u64, "function", "functions"),
    );
    let (threads, processes) = (
        counted(run.threads as u64, "thread", "threads"),
        counted(run.processes as u64, "process", "processes"),
    );
    fact(
        "Traced",
        format!("{calls} of {functions}, on {threads} of {processes}"),
    );
    fact(
        "Lost",
        match (trust.lost_events, trust.complete) {
            (0, true) => "nothing".into(),
            (0, false) => "some of the run: see the warnings".into(),
            (events, _) => format!(
                "{}, over {}",
                counted(events, "event", "events"),
                duration(run.lost_ns as f64)
            ),
        },
    );
    if run.muted_functions > 0 {
        let functions = counted(run.muted_functions as u64, "hot function", "hot functions");
        fact(
            "Muted",
            format!(
                "{functions}, brought back for {}",
                counted(run.windows, "brief window", "brief windows")
            ),
        );
    }
    if let Some(ns) = cost.hook_ns {
        fact(
            "Cost",
            format!("{} a call in hooks, which is subtracted", duration(ns)),
        );
    }
    if let (Some(share), Some(thread)) = (cost.worst_share, &cost.worst_thread) {
        fact(
            "",
            format!(
                "at most {} of a thread's time, on {}",
                percent(share),
                thread
            ),
        );
    }
    if cost.waited_ns > 0 {
        fact(
            "",
            format!(
                "{} waiting for the recorder, which is subtracted too",
                duration(cost.waited_ns as f64)
            ),
        );
    }
    facts
}

fn findings(screen: &mut Screen, summary: &Summary) -> io::Result<()> {
    if !summary.last_stacks.is_empty() {
        screen.section(
            "Where threads were when their process was cut short (by a signal, _exit or exec)",
        )?;
    }
    for stack in summary.last_stacks.iter().take(STACKS) {
        let frames: Vec<_> = stack
            .path
            .iter()
            .rev()
            .map(String::as_str)
            .take(FRAMES)
            .chain((stack.path.len() > FRAMES).then_some("…"))
            .collect();
        screen.line(&format!("  {}: {}", stack.thread, frames.join(" < ")))?;
    }
    if summary.last_stacks.len() > STACKS {
        screen.note(&format!(
            "  --json has {} more.",
            summary.last_stacks.len() - STACKS
        ))?;
    }
    if let Some(path) = &summary.same_path {
        screen.section("One path")?;
        one_path(path)
            .iter()
            .try_for_each(|sentence| screen.line(&format!("  {sentence}")))?;
    }
    if !summary.outliers.is_empty() {
        screen.section("Worst outliers")?;
    }
    summary
        .outliers
        .iter()
        .try_for_each(|it| screen.line(&format!("  {}", outlier(it))))
}

pub fn one_path(path: &SamePath) -> [String; 2] {
    let which = if path.same == path.count {
        "All".into()
    } else {
        format!("{} of the", count(path.same))
    };
    [
        format!(
            "{which} {} calls of {} that were seen in full took the same path.",
            count(path.count),
            path.name
        ),
        "If it polls, every poll found the same thing, and the loop may have had no work.".into(),
    ]
}

pub fn outlier(it: &Outlier) -> String {
    let (took, typical) = (
        estimate(it.duration_ns as f64, it.raw_duration_ns as f64),
        duration(it.typical_ns as f64),
    );
    format!(
        "{} took {took}, not the usual {typical}, at {} on {}",
        it.name,
        moment(it.time_ns, 6),
        it.thread
    )
}

fn next_commands(summary: &Summary, shown: &[&Row], files: &[String]) -> Vec<String> {
    let why = summary.why.as_ref().map(|_| command("why", files, &[]));
    let command = |flags: &[&str]| command("report", files, flags);
    let requests = summary
        .requests
        .first()
        .map(|_| command(&["--view", "requests"]));
    let busiest = shown
        .iter()
        .filter(|row| row.count > 1)
        .max_by_key(|row| (row.muted, row.raw_total_ns));
    let histogram = busiest.map(|row| command(&["--view", "histogram", "--name", &row.name]));
    let hottest = summary
        .samples
        .iter()
        .find(|row| !row.kernel)
        .filter(|_| shown.is_empty());
    let tree = (!shown.is_empty() || hottest.is_some()).then(|| command(&["--view", "tree"]));
    let kernel = is_much_in_kernel(summary).then(|| command(&["--view", "syscalls"]));
    let callers = hottest.map(|row| command(&["--view", "samples", "--name", &row.name]));
    [
        (summary.run.ranks > 1).then(|| command(&["--view", "ranks"])),
        why,
        requests,
        kernel,
        histogram,
        callers,
        tree,
    ]
    .into_iter()
    .flatten()
    .take(3)
    .collect()
}
