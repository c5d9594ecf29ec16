//! Prints the default view of `taillight report`, on one screen: what was recorded, how far to trust
//! it, what stands out, and what to run next.

use std::io;

use serde::Serialize;
use taillight_analysis::calls::Row;
use taillight_analysis::calls::TracedBy;
use taillight_analysis::samples::Row as SampledRow;
use taillight_analysis::summary::{Run, SamePath, Summary};
use taillight_analysis::unpatched::Patching;
use taillight_analysis::{Outlier, Snapshot, SnapshotReason};

use super::footer::{command, print_next, shell_words, top_rows};
use super::{calls, requests, samples, syscalls, unpatched, why};
use crate::data::Rows;
use crate::fact::Fact;
use crate::screen::Screen;
use crate::table::cut;
use crate::units::{count, counted, duration, estimate, moment, percent};

const DEFAULT_ROWS: usize = 6;
const MAX_SYSTEM_CALLS: usize = 3;
/// From this share of samples, the kernel gets a section.
const KERNEL_SHARE: f64 = 0.15;
const MAX_NEXT_COMMANDS: usize = 3;
/// How many snapshots, and how many threads that were cut short, are listed.
const MAX_LISTED: usize = 8;
const MAX_UNPATCHED_FILES: usize = 3;
const MAX_FRAMES: usize = 8;

/// The fields that JSON has beside its rows.
#[derive(Serialize)]
struct JsonExtras<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    samples: &'a [SampledRow],
    next: &'a [String],
}

/// `files` are the arguments that name the recordings, for the suggested commands.
pub fn print(
    screen: &mut Screen,
    summary: &Summary,
    files: &[String],
    top: Option<usize>,
) -> io::Result<()> {
    let top = top.unwrap_or(DEFAULT_ROWS);
    let (mut muted, mut traced): (Vec<&Row>, Vec<&Row>) =
        summary.calls.rows.iter().partition(|row| row.muted);
    traced.sort_by_key(|row| std::cmp::Reverse(row.self_ns));
    traced.truncate(top);
    muted.sort_by_key(|row| std::cmp::Reverse(row.raw_total_ns));
    muted.truncate(top);
    let shown = [traced.as_slice(), &muted].concat();
    let sampled = top_rows(&summary.samples, Some(top));
    let sampled = &sampled[..sampled.iter().take_while(|row| row.own > 0).count()];
    let next = next_commands(summary, &shown, files);
    if let Some(rows) = Rows::begin(screen) {
        return rows.all(
            &shown,
            &summary.calls.trust,
            &JsonExtras {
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
    for Fact { label, text } in facts(summary) {
        screen.line(&format!("  {label:<9} {text}"))?;
    }
    if !summary.requests.is_empty() {
        screen.section("Requests")?;
        requests::table(screen, top_rows(&summary.requests, Some(top)))?;
    }
    if !traced.is_empty() {
        screen.section("Most self time")?;
        calls::table(screen, &traced, &["calls", "self", "total", "p50", "p99"])?;
    }
    if !muted.is_empty() {
        screen.section("Hottest muted functions, as seen in windows")?;
        calls::table(screen, &muted, &["calls", "total", "mean", "p50", "p99"])?;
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
            top_rows(&summary.syscalls, Some(MAX_SYSTEM_CALLS)),
            syscalls::Detail::Brief,
        )?;
    }
    print_findings(screen, summary)?;
    if let Some(snapshots) = &summary.saved {
        print_snapshots(screen, snapshots)?;
    }
    screen.warnings(&summary.calls.trust)?;
    if let Some(row) = &summary.why {
        screen.section(&format!("Why {}", why::headline(row)))?;
        why::print_causes(screen, row)?;
    }
    print_next(screen, &next)
}

/// Lists the time ranges that the flight recorder saved. The output calls them "windows".
fn print_snapshots(screen: &mut Screen, snapshots: &[Snapshot]) -> io::Result<()> {
    screen.section(&format!(
        "The flight recorder saved {}",
        counted(snapshots.len() as u64, "window", "windows")
    ))?;
    let mut snapshots: Vec<_> = snapshots.iter().collect();
    snapshots.sort_by_key(|snapshot| std::cmp::Reverse((snapshot.reason, snapshot.duration_ns)));
    for snapshot in snapshots.iter().take(MAX_LISTED) {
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
        screen.line(&format!(
            "  {} to {}: {reason}",
            moment(snapshot.from_ns, 3),
            moment(snapshot.to_ns, 3)
        ))?;
    }
    if snapshots.len() > MAX_LISTED {
        screen.note(&format!(
            "  --json has {} more.",
            snapshots.len() - MAX_LISTED
        ))?;
    }
    Ok(())
}

fn is_much_in_kernel(summary: &Summary) -> bool {
    summary.syscalls.iter().map(|row| row.share).sum::<f64>() >= KERNEL_SHARE
}

/// How the run ended, or where the recording came from.
fn ending(run: &Run) -> String {
    if let Some(format) = &run.imported_from {
        format!("read from {format}")
    } else if let Some(signal) = &run.signal {
        format!("killed by {signal}")
    } else if let Some(code) = run.exit_code {
        format!("exit status {code}")
    } else if !run.attached.is_empty() {
        let pids: Vec<_> = run.attached.iter().map(u32::to_string).collect();
        format!("attached to {}", pids.join(", "))
    } else {
        "still running at the end".into()
    }
}

/// The recorded command, or for an import without one the name of its format.
pub fn title(run: &Run) -> String {
    let mut title = shell_words(run.command.iter().map(String::as_str));
    if title.is_empty() {
        title = run.imported_from.clone().unwrap_or_default();
    }
    if run.recordings > 1 {
        title += &format!(" (first of {} recordings)", run.recordings);
    }
    title
}

/// What was recorded, and what the recording cost.
pub fn facts(summary: &Summary) -> Vec<Fact> {
    let run = &summary.run;
    let mut ran = if run.duration_ns > 0 {
        duration(run.duration_ns as f64)
    } else {
        "for a time that was not measured".into()
    };
    if run.ranks > 1 {
        ran += &format!(" on {} ranks", count(run.ranks as u64));
    }
    let mut facts = vec![Fact::new("Ran", format!("{ran}, {}", ending(run)))];

    let scheduling = &summary.scheduling;
    if let Some(cpu_ns) = scheduling.cpu_ns {
        let threads = counted(scheduling.threads as u64, "thread", "threads");
        let mut text = format!("{} on {threads}", duration(cpu_ns as f64));
        if let Some(ns) = scheduling.preempted_ns {
            text += &format!(", {} preempted", duration(ns as f64));
        }
        if let Some(faults) = scheduling.page_faults {
            text += &format!(", {}", counted(faults, "page fault", "page faults"));
        }
        facts.push(Fact::new("CPU", text));
    }
    if summary.sampling.event.is_some() {
        facts.push(Fact::new(
            "Sampled",
            samples::describe_sampling(&summary.sampling),
        ));
    }
    if let Some(patching) = &summary.patching {
        facts.extend(patching_facts(patching));
    }
    if run.calls > 0 {
        facts.extend(tracing_facts(summary));
        facts.extend(cost_facts(summary));
    }
    if let Some(longest_ns) = summary.cost.longest_stop_ns {
        let times = counted(summary.cost.stops, "time", "times");
        let longest = duration(longest_ns as f64);
        let text = format!("{times} by the recorder, for at most {longest}, which is subtracted");
        facts.push(Fact::new("Stopped", text));
    }
    facts
}

/// How many functions were patched, and which files were not.
fn patching_facts(patching: &Patching) -> Vec<Fact> {
    let mut totals = unpatched::describe_totals(patching);
    if patching.unpatched > 0 {
        totals += " (--view unpatched says why)";
    }
    let mut facts = vec![Fact::new("Patched", totals)];
    let files = &patching.unpatched_files;
    for file in files.iter().take(MAX_UNPATCHED_FILES) {
        let name = file.file.rsplit('/').next().unwrap_or_default();
        facts.push(Fact::new("", unpatched::describe_file(name, file)));
    }
    if files.len() > MAX_UNPATCHED_FILES {
        let more = counted(
            (files.len() - MAX_UNPATCHED_FILES) as u64,
            "more such file",
            "more such files",
        );
        facts.push(Fact::new("", format!("--view unpatched has {more}")));
    }
    facts
}

/// How many calls were traced, lost and muted.
fn tracing_facts(summary: &Summary) -> Vec<Fact> {
    let run = &summary.run;
    let traced = format!(
        "{} of {}, on {} of {}",
        counted(run.calls, "call", "calls"),
        counted(run.functions as u64, "function", "functions"),
        counted(run.threads as u64, "thread", "threads"),
        counted(run.processes as u64, "process", "processes")
    );
    let trust = &summary.calls.trust;
    let lost = if trust.lost_events > 0 {
        let events = counted(trust.lost_events, "event", "events");
        format!("{events}, over {}", duration(run.lost_ns as f64))
    } else if trust.complete {
        "nothing".into()
    } else {
        "some of the run: see the warnings".into()
    };
    let mut facts = vec![Fact::new("Traced", traced), Fact::new("Lost", lost)];
    if run.muted_functions > 0 {
        let functions = counted(run.muted_functions as u64, "hot function", "hot functions");
        let windows = counted(run.windows, "brief window", "brief windows");
        facts.push(Fact::new(
            "Muted",
            format!("{functions}, brought back for {windows}"),
        ));
    }
    if run.counted_calls > 0 {
        let calls = counted(run.counted_calls, "more call was", "more calls were");
        facts.push(Fact::new("", format!("{calls} counted, and not timed")));
    }
    if run.removed_functions > 0 {
        let functions = counted(run.removed_functions as u64, "function", "functions");
        facts.push(Fact::new(
            "",
            format!("{functions} had the patch removed, and went unseen from then on"),
        ));
    }
    facts
}

/// What tracing cost the target.
fn cost_facts(summary: &Summary) -> Vec<Fact> {
    let cost = &summary.cost;
    let mut facts = Vec::new();
    if let Some(ns) = cost.hook_ns {
        let text = format!("{} a call in hooks, which is subtracted", duration(ns));
        facts.push(Fact::new("Cost", text));
    }
    if let (Some(share), Some(thread)) = (cost.worst_share, &cost.worst_thread) {
        let text = format!(
            "at most {} of a busy thread's time, on {thread}",
            percent(share)
        );
        facts.push(Fact::new("", text));
    }
    if cost.setup_ns > 0 {
        let text = format!(
            "{} setting up, over all threads",
            duration(cost.setup_ns as f64)
        );
        facts.push(Fact::new("", text));
    }
    if cost.waited_ns > 0 {
        let waited = duration(cost.waited_ns as f64);
        let text = format!("{waited} waiting for the recorder, which is subtracted too");
        facts.push(Fact::new("", text));
    }
    facts
}

/// Prints the threads that were cut short, a function that always took one path, and the outliers.
fn print_findings(screen: &mut Screen, summary: &Summary) -> io::Result<()> {
    if !summary.last_stacks.is_empty() {
        screen.section(
            "Where threads were when their process was cut short (by a signal, _exit or exec)",
        )?;
    }
    for stack in summary.last_stacks.iter().take(MAX_LISTED) {
        let innermost = stack.path.iter().rev().take(MAX_FRAMES);
        let mut frames: Vec<_> = innermost.map(String::as_str).collect();
        if stack.path.len() > MAX_FRAMES {
            frames.push("…");
        }
        screen.line(&format!("  {}: {}", stack.thread, frames.join(" < ")))?;
    }
    if summary.last_stacks.len() > MAX_LISTED {
        screen.note(&format!(
            "  --json has {} more.",
            summary.last_stacks.len() - MAX_LISTED
        ))?;
    }
    if let Some(path) = &summary.same_path {
        screen.section("One path")?;
        screen.indented_lines(&same_path_sentences(path))?;
    }
    if !summary.outliers.is_empty() {
        screen.section("Worst outliers")?;
    }
    for outlier in &summary.outliers {
        screen.line(&format!("  {}", describe_outlier(outlier)))?;
    }
    Ok(())
}

/// The finding that nearly every call of a function called the same functions.
pub fn same_path_sentences(path: &SamePath) -> [String; 2] {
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

/// One line on a call that took far longer than usual.
pub fn describe_outlier(outlier: &Outlier) -> String {
    let took = estimate(outlier.duration_ns as f64, outlier.raw_duration_ns as f64);
    let typical = duration(outlier.typical_ns as f64);
    format!(
        "{} took {took}, not the usual {typical}, at {} on {}",
        outlier.name,
        moment(outlier.time_ns, 6),
        outlier.thread
    )
}

/// The commands most likely to help next. `shown` are the traced functions that the summary lists.
fn next_commands(summary: &Summary, shown: &[&Row], files: &[String]) -> Vec<String> {
    let report = |flags: &[&str]| command("report", files, flags);
    let mut commands = Vec::new();
    if summary.run.ranks > 1 {
        commands.push(report(&["--view", "ranks"]));
    }
    if summary.why.is_some() {
        commands.push(command("why", files, &[]));
    }
    if !summary.requests.is_empty() {
        commands.push(report(&["--view", "requests"]));
    }
    if is_much_in_kernel(summary) {
        commands.push(report(&["--view", "syscalls"]));
    }
    let repeated = shown.iter().filter(|row| row.timed() > 1);
    if let Some(busiest) = repeated.max_by_key(|row| (row.muted, row.raw_total_ns)) {
        commands.push(report(&["--view", "histogram", "--name", &busiest.name]));
    }
    // Patches miss inlined functions and the hottest ones, which samples show.
    let needs_samples = (shown.iter()).all(|row| row.traced_by == Some(TracedBy::Patch));
    let hottest = summary.samples.iter().find(|row| !row.kernel);
    if let Some(hottest) = hottest.filter(|_| needs_samples) {
        commands.push(report(&["--view", "samples", "--name", &hottest.name]));
    }
    if !shown.is_empty() || hottest.is_some() {
        commands.push(report(&["--view", "tree"]));
    }
    commands.truncate(MAX_NEXT_COMMANDS);
    commands
}
