//! Puts the summary's findings into words, once for the text, the JSON and the page.

use serde::Serialize;
use taillight_analysis::ranks::Ranks;
use taillight_analysis::requests::full_name;
use taillight_analysis::summary::{self, LastStack, SamePath, Slow, Summary, busy};
use taillight_analysis::why::{Cause, ELSEWHERE, Kind, Of, WAKING_UP};
use taillight_analysis::{calls, waits};

use crate::causes::{cause_words, is_deadlock};
use crate::names::{brief, fit};
use crate::units::{count, counted, duration, estimate, moment, percent};
use crate::views::waits::{chief_holder, describe, holder_share, holder_words};
use crate::views::{ranks, why};

/// A name or a path in a sentence takes at most this many columns.
const MAX_NAME_WIDTH: usize = 72;
const CRASH_FRAMES: usize = 3;
const KERNEL_ENTRIES: usize = 3;
/// A callee whose samples count as its caller's is mentioned if it has this share of the caller's.
const MIN_PART_SHARE: f64 = 0.2;

/// One finding.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// Whole sentences.
    pub text: String,
    /// The function, span or request that it is about, in full.
    pub name: Option<String>,
    /// When that began, from the start of the recording.
    pub time_ns: Option<u64>,
}

impl Finding {
    fn new(kind: &'static str, text: String) -> Self {
        Self {
            kind,
            text,
            name: None,
            time_ns: None,
        }
    }

    fn about(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }
}

/// The most important first.
pub fn findings(summary: &Summary) -> Vec<Finding> {
    use summary::Finding::*;
    let word = |finding: &summary::Finding| match finding {
        Crash { signal, last_stack } => crash(summary, signal, last_stack.as_ref()),
        Ranks(job) => Finding::new("ranks", job_sentences(job)),
        Slow(instance) => slow(instance),
        Wait(row) => Finding::new("wait", wait(row)),
        Preempted {
            preempted_ns,
            cpu_ns,
        } => Finding::new(
            "preempted",
            format!(
                "Threads were short of CPUs: they waited {} for one, and ran for {}.",
                duration(*preempted_ns as f64),
                duration(*cpu_ns as f64)
            ),
        ),
        IdleLoop(path) => Finding::new("idle_loop", idle_loop(path)).about(&path.name),
        Interpreter { share } => Finding::new(
            "cpu",
            format!(
                "{} of the {} is in the Python interpreter, whose stacks do not name Python functions. \
                 Python 3.12 and later name them if PYTHONPERFSUPPORT=1 is set.",
                percent(*share),
                sampled_quantity(summary)
            ),
        ),
        Kernel { share } => Finding::new("cpu", kernel(summary, *share)),
        Hot(row) => hot(summary, row),
        Flat(row) => Finding::new(
            "cpu",
            format!(
                "The {} is spread out: no function has more than {}, which {} has.",
                sampled_quantity(summary),
                percent(row.share),
                short(&row.name)
            ),
        )
        .about(&row.name),
        MostSelfTime(row) => most_self_time(row),
    };
    summary.findings.iter().map(word).collect()
}

fn short(name: &str) -> String {
    fit(&brief(name), MAX_NAME_WIDTH)
}

/// What the samples measure, as "CPU time".
pub(crate) fn sampled_quantity(summary: &Summary) -> String {
    let is_time = summary.busy.iter().any(|row| row.cpu_ns.is_some());
    match summary.sampling.event.as_deref() {
        Some(event) if is_time || event.starts_with("cycles") => "CPU time".into(),
        Some("samples") | None => "profile".into(),
        Some(event) => format!("count of {event}"),
    }
}

fn crash(summary: &Summary, signal: &str, last_stack: Option<&LastStack>) -> Finding {
    let victim = match summary.run.signal {
        Some(_) => "The program",
        None => "By the exit status, a process",
    };
    let text = format!("{victim} was killed by {signal}.");
    let Some(stack) = last_stack else {
        return Finding::new("crash", text);
    };
    let frames = stack.path.iter().rev().take(CRASH_FRAMES);
    let place = Vec::from_iter(frames.map(String::as_str)).join(" < ");
    let thread = &stack.thread;
    let text = format!(
        "{text} The last thread to be seen was {thread}, in {}.",
        short(&place)
    );
    Finding {
        name: stack.path.last().cloned(),
        ..Finding::new("crash", text)
    }
}

fn job_sentences(job: &Ranks) -> String {
    let mut sentences = ranks::sentences(job);
    // The view of ranks starts with the share of time in MPI. A finding starts with the straggler.
    sentences.rotate_left(1);
    brief(&sentences.join(" "))
}

fn slow(slow: &Slow) -> Finding {
    let row = &slow.row;
    let took = why::took(row);
    let when = moment(row.time_ns, 3);
    let usual = why::usual(row);
    let thread = &row.thread;
    let mut text = match slow.of {
        Of::Deadlocks => format!("{thread} could not take a lock, and waited {took} from {when}."),
        Of::Stalls => format!("{thread} stalled for {took} at {when}."),
        Of::BusyPeriods => {
            format!("One piece of work took {thread} {took} at {when}, not the usual {usual}.")
        }
        Of::Calls | Of::Spans | Of::Requests => {
            let name = full_name(&short(&row.name), row.label.as_deref());
            format!("{name} took {took} at {when}, not the usual {usual}.")
        }
    };
    if let Some(first) = row.causes.first() {
        text += &format!(" It spent {}", spent(first.ns, first));
        // The first cause alone may not explain much.
        if let Some(second) = row.causes.get(1)
            && first.causes.is_empty()
            && second.excess_ns > first.excess_ns / 2
            && second.kind != Kind::Recorder
        {
            text += &format!(", and {}", spent(second.ns, second));
        }
        text += ".";
        if let Some(root) = &row.root
            && !first.causes.is_empty()
        {
            let probably = if root.inferred { "probably " } else { "" };
            text += &format!(
                " The root cause is {probably}{}, which spent {}.",
                root.thread,
                spent(root.ns, &root.cause)
            );
        }
    }
    if let Some(waits) = slow.waits.as_ref().filter(|waits| waits.count > 1) {
        let total = duration(waits.total_ns as f64);
        text += &format!(
            " The {} such waits took {total} in all.",
            count(waits.count)
        );
    }
    if let Some(ns) = slow.period_ns {
        text += &format!(" Such delays come every {}.", duration(ns as f64));
    } else if slow.warm_up_until_ns.is_some() {
        text += " The worst delays are all in warm-up.";
    }
    if let Some(longer) = slow.longer {
        let culprit = match longer.is_recorders {
            true => "the recorder",
            false => "the scheduler or the machine",
        };
        let took = duration(longer.duration_ns as f64);
        text += &format!(" The longest, {took}, is due to {culprit}.");
    }
    let is_named = matches!(slow.of, Of::Calls | Of::Spans | Of::Requests);
    Finding {
        name: is_named.then(|| row.name.clone()),
        time_ns: Some(row.time_ns),
        ..Finding::new(
            if slow.of == Of::Deadlocks {
                "deadlock"
            } else {
                "slow"
            },
            text,
        )
    }
}

/// As "14.4 ms running parse".
fn spent(ns: u64, cause: &Cause) -> String {
    let place = short(&cause.place);
    let activity = match (cause.kind, cause.count) {
        _ if cause.place == ELSEWHERE => cause_words(cause),
        (Kind::Code, _) => format!("running {place}"),
        (Kind::PageFaults, Some(faults @ 2..)) => {
            format!("taking {} page faults in {place}", count(faults))
        }
        (Kind::PageFaults, _) => format!("taking a page fault in {place}"),
        (Kind::Preempted, _) if cause.place == WAKING_UP => {
            "waiting for a CPU after a wake-up".into()
        }
        (Kind::Preempted, _) => format!("waiting for a CPU, which {place} had"),
        (Kind::Blocked, _) => match &cause.object {
            Some(object) if is_deadlock(cause) => {
                format!("blocked in {place}, on {}, in a deadlock", brief(object))
            }
            Some(object) => format!("blocked in {place}, on {}", brief(object)),
            None => brief(&cause_words(cause)),
        },
        (Kind::Unexplained, _) => match &cause.detail {
            Some(detail) => format!("in {place}, for no reason that was recorded ({detail})"),
            None => place,
        },
        (Kind::Queued | Kind::Awaiting | Kind::Executor | Kind::Recorder, _) => {
            brief(&cause_words(cause))
        }
    };
    format!("{} {activity}", duration(ns as f64))
}

fn wait(row: &waits::Row) -> String {
    let mut text = format!(
        "In the middle of their work, threads slept for {} in {}, over {}.",
        duration(row.total_ns as f64),
        fit(&brief(&describe(row)), 2 * MAX_NAME_WIDTH),
        counted(row.count, "wait", "waits")
    );
    if let Some(holder) = chief_holder(row) {
        let waits = match row.followed_ns < row.total_ns {
            true => "the longest waits",
            false => "that time",
        };
        text += &format!(
            " For {} of {waits}, they were {}held up by {}.",
            percent(holder_share(holder, row)),
            if holder.inferred { "probably " } else { "" },
            brief(&holder_words(holder))
        );
    }
    text
}

fn idle_loop(path: &SamePath) -> String {
    let which = if path.same == path.count {
        "All".into()
    } else {
        format!("{} of the", count(path.same))
    };
    format!(
        "{which} {} calls of {} that were seen in full took the same short path, as polls that find nothing do.",
        count(path.count),
        short(&path.name)
    )
}

fn kernel(summary: &Summary, share: f64) -> String {
    let entries = summary.syscalls.iter().take(KERNEL_ENTRIES);
    let parts = entries.map(|row| format!("{} in {}", percent(row.share), as_called(&row.name)));
    format!(
        "{} of the {} is in the kernel: {}.",
        percent(share),
        sampled_quantity(summary),
        Vec::from_iter(parts).join(", ")
    )
}

fn hot(summary: &Summary, row: &busy::Row) -> Finding {
    let share = percent(row.share);
    let quantity = sampled_quantity(summary);
    let remark = parenthesized_remark(row);
    if row.estimated {
        let mut text = format!("About {share} of the {quantity} is in the kernel{remark}.");
        if let Some(next) = summary.busy.get(1) {
            let share = percent(next.share);
            text += &format!(" Outside it, {} has the most: {share}.", short(&next.name));
        }
        return Finding::new("cpu", text);
    }
    let mut text = format!(
        "{} takes {share} of the {quantity}{remark}.",
        short(&row.name)
    );
    if row.is_stripped {
        text += " Its file is stripped: pass its debug symbols with --debug-dir to name it.";
    }
    Finding::new("cpu", text).about(&row.name)
}

/// The [`remark`] to append to a function's name, as " (82% of it in write)". Empty if there is none.
pub(crate) fn parenthesized_remark(row: &busy::Row) -> String {
    remark(row).map_or_else(String::new, |text| format!(" ({text})"))
}

/// Says which system call or callee has much of a row's samples, as "82% of it in write". For a function
/// without a name, it gives a caller that has one.
fn remark(row: &busy::Row) -> Option<String> {
    if let Some(call) = &row.chief_system_call {
        let caller = call
            .caller
            .as_ref()
            .map(|name| format!(" from {}", short(name)));
        return Some(format!(
            "chiefly {}{}",
            call.name,
            caller.unwrap_or_default()
        ));
    }
    let mut remarks = Vec::from_iter(
        (row.named_caller.as_ref()).map(|caller| format!("under {}", short(caller))),
    );
    if let Some(part) = row.under.first()
        && let share = part.share / row.share
        && share >= MIN_PART_SHARE
    {
        let name = short(as_called(&part.name));
        remarks.push(format!("{:.0}% of it in {name}", 100.0 * share));
    }
    (!remarks.is_empty()).then(|| remarks.join(", "))
}

/// The name that a programmer knows: `memcpy` for `__memcpy_avx_unaligned`, and `NAME` for a kernel entry `[NAME]`.
fn as_called(name: &str) -> &str {
    match name.strip_prefix("__") {
        Some(variant) if variant.starts_with("mem") || variant.starts_with("str") => {
            variant.split('_').next().unwrap_or(variant)
        }
        _ => (name
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']')))
        .unwrap_or(name),
    }
}

fn most_self_time(row: &calls::Row) -> Finding {
    let time = match row.self_cpu_ns {
        Some(ns) => format!("{} on a CPU", duration(ns as f64)),
        None => estimate(row.self_ns as f64, row.raw_self_ns as f64),
    };
    let text = format!("{} has the most self time: {time}.", short(&row.name));
    Finding::new("cpu", text).about(&row.name)
}
