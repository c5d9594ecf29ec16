//! Says what was recorded, what is missing from it, and what recording it cost.

use taillight_analysis::summary::{Run, Summary};
use taillight_analysis::unpatched::Patching;

use crate::fact::Fact;
use crate::fact::Shown::{IfThereIsRoom, OnRequest};
use crate::units::{count, counted, duration, percent};
use crate::views::footer::shell_words;
use crate::views::{samples, unpatched};

const MAX_UNPATCHED_FILES: usize = 3;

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
        facts.push(Fact::new("Stopped", text).shown(IfThereIsRoom));
    }
    facts
}

/// How many functions were patched, and which files were not.
fn patching_facts(patching: &Patching) -> Vec<Fact> {
    let mut totals = unpatched::describe_totals(patching);
    if patching.unpatched > 0 {
        totals += " (--view unpatched says why)";
    }
    let mut facts = vec![Fact::new("Patched", totals).shown(IfThereIsRoom)];
    let files = &patching.unpatched_files;
    for file in files.iter().take(MAX_UNPATCHED_FILES) {
        let name = file.file.rsplit('/').next().unwrap_or_default();
        facts.push(Fact::new("", unpatched::describe_file(name, file)).shown(IfThereIsRoom));
    }
    if files.len() > MAX_UNPATCHED_FILES {
        let more = counted(
            (files.len() - MAX_UNPATCHED_FILES) as u64,
            "more such file",
            "more such files",
        );
        facts.push(Fact::new("", format!("--view unpatched has {more}")).shown(IfThereIsRoom));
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
    let mut facts = Vec::new();
    if trust.complete {
        facts.push(Fact::new("Traced", traced + ", with nothing lost"));
    } else {
        let lost = match trust.lost_events {
            0 => "some of the run: see the warnings".into(),
            events => format!(
                "{}, over {}",
                counted(events, "event", "events"),
                duration(run.lost_ns as f64)
            ),
        };
        facts.extend([Fact::new("Traced", traced), Fact::new("Lost", lost)]);
    }
    if run.muted_functions > 0 {
        let functions = counted(run.muted_functions as u64, "hot function", "hot functions");
        let windows = counted(run.windows, "brief window", "brief windows");
        let text = match run.windows {
            0 => format!("{functions}, no longer timed"),
            _ => format!("{functions}, timed only in {windows}"),
        };
        facts.push(Fact::new("Muted", text).shown(IfThereIsRoom));
    }
    if run.counted_calls > 0 {
        let calls = counted(run.counted_calls, "more call was", "more calls were");
        facts.push(Fact::new("", format!("{calls} counted, and not timed")).shown(OnRequest));
    }
    if run.removed_functions > 0 {
        let functions = counted(run.removed_functions as u64, "function", "functions");
        facts.push(
            Fact::new(
                "",
                format!("{functions} had the patch removed, and went unseen from then on"),
            )
            .shown(OnRequest),
        );
    }
    facts
}

/// What tracing cost the target.
fn cost_facts(summary: &Summary) -> Vec<Fact> {
    let cost = &summary.cost;
    let mut facts = Vec::new();
    let mut parts = Vec::new();
    if let (Some(share), Some(thread)) = (cost.worst_share, &cost.worst_thread) {
        let share = percent(share);
        parts.push(format!(
            "at most {share} of a busy thread's time ({})",
            thread.thread
        ));
    }
    if let Some(ns) = cost.hook_ns {
        parts.push(format!("hooks' {} a call is subtracted", duration(ns)));
    }
    if !parts.is_empty() {
        facts.push(Fact::new("Cost", parts.join("; ")));
    }
    if cost.setup_ns > 0 {
        let text = format!(
            "{} setting up, over all threads",
            duration(cost.setup_ns as f64)
        );
        facts.push(Fact::new("", text).shown(OnRequest));
    }
    if cost.waited_ns > 0 {
        let waited = duration(cost.waited_ns as f64);
        let text = format!("{waited} waiting for the recorder, which is subtracted too");
        facts.push(Fact::new("", text));
    }
    facts
}
