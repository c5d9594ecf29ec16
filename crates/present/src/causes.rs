//! Puts the causes that `why` finds into words, for `why`, the summary, `top` and the page.

use taillight_analysis::why::{Cause, ELSEWHERE, Kind, Row, WAKING_UP};

use crate::units::{count, counted, duration};

/// The name of a kind of cause.
pub fn label(kind: Kind) -> &'static str {
    match kind {
        Kind::Code => "code",
        Kind::Blocked => "blocked",
        Kind::Preempted => "preempted",
        Kind::PageFaults => "page faults",
        Kind::Queued => "queued",
        Kind::Awaiting => "awaiting",
        Kind::Executor => "waiting",
        Kind::Recorder => "recorder",
        Kind::Unexplained => "unexplained",
    }
}

/// Whether a wait is part of a deadlock. The analysis says so only in the cause's detail.
pub fn is_deadlock(cause: &Cause) -> bool {
    let detail = cause.detail.as_ref();
    detail.is_some_and(|detail| detail.ends_with("deadlock"))
}

/// The words after a cause's label, as "in read (3 times, woken by worker)".
fn describe_cause(cause: &Cause) -> String {
    if cause.place == ELSEWHERE {
        return match cause.kind {
            Kind::Preempted => "by other threads".into(),
            Kind::Queued => "at other stages".into(),
            Kind::Awaiting => "other spans".into(),
            _ => "in other places".into(),
        };
    }
    let place = match cause.kind {
        Kind::Queued => &format!("the stage `{}`", cause.place),
        Kind::Awaiting => &format!("`{}`", cause.place),
        _ => &cause.place,
    };
    let preposition = match cause.kind {
        Kind::Preempted if place == WAKING_UP => "while ",
        Kind::Preempted => "by ",
        Kind::Queued => "at ",
        Kind::Executor => "for ",
        Kind::Recorder | Kind::Awaiting => "",
        Kind::Unexplained if place.starts_with("after ") => "",
        Kind::Code | Kind::Blocked | Kind::PageFaults | Kind::Unexplained => "in ",
    };
    let number = cause.count.unwrap_or(0);
    let mut details = Vec::from_iter(cause.detail.clone());
    match cause.kind {
        Kind::Blocked => {
            if number > 1 {
                details.push(format!("{} times", count(number)));
            }
            // If there are nested causes, they name the waker already.
            if let Some(waker) = &cause.by
                && cause.causes.is_empty()
            {
                let verb = if is_deadlock(cause) { "held" } else { "woken" };
                details.push(format!("{verb} by {waker}"));
            }
        }
        Kind::Preempted if number > 1 => details.push(format!("{} times", count(number))),
        Kind::PageFaults if number > 0 => details.push(counted(number, "fault", "faults")),
        Kind::Executor => details.push(match &cause.by {
            Some(task) => format!("busy with the task `{task}`"),
            None => "busy with other work".into(),
        }),
        Kind::Queued => {
            if let Some(ahead) = &cause.by {
                details.push(format!("behind {ahead}"));
            }
            if number > 0 {
                details.push(format!("with {} ahead", count(number)));
            }
        }
        _ => {}
    }
    let object = cause
        .object
        .as_ref()
        .map(|object| format!(", on {object}"))
        .unwrap_or_default();
    if details.is_empty() {
        format!("{preposition}{place}{object}")
    } else {
        format!("{preposition}{place}{object} ({})", details.join(", "))
    }
}

/// A cause's label, and the words after it.
pub fn cause_words(cause: &Cause) -> String {
    let separator = if cause.kind == Kind::Recorder {
        ":"
    } else {
        ""
    };
    let label = match cause.kind {
        // Nothing shows that the stage is a queue.
        Kind::Queued if cause.by.is_none() => "waiting",
        kind => label(kind),
    };
    format!("{label}{separator} {}", describe_cause(cause))
}

/// A cause in words, after the name of its thread if it is nested.
pub fn cause_text(cause: &Cause) -> String {
    let words = cause_words(cause);
    let mark = if cause.inferred { ", inferred" } else { "" };
    match &cause.thread {
        Some(thread) => format!("{} ({}{mark}): {words}", thread.thread, thread.tid),
        None => words,
    }
}

/// A sentence on the row's root cause. `None` if the row's first cause has no causes nested under it.
pub fn root_sentence(row: &Row) -> Option<String> {
    let root = row.root.as_ref()?;
    if row.causes[0].causes.is_empty() {
        return None;
    }
    Some(format!(
        "Root cause{}: {} on {}, {}.",
        if root.inferred { " (inferred)" } else { "" },
        duration(root.ns as f64),
        if root.thread == row.thread {
            "the same thread".into()
        } else {
            root.thread.to_string()
        },
        cause_words(&root.cause)
    ))
}
