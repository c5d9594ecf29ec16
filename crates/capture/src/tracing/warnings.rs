//! Tells the user what could not be traced as they asked.
//!
//! The runtime, Taillight's library inside the target, prints nothing. It counts its failures in
//! shared memory, and these functions turn the counts into the recording's warnings.
//! `warn_incomplete` also marks the recording as incomplete, and `advise` does not.
//!
//! To mute a function is to stop tracing its calls, normally by patching out its calls of the entry
//! and exit hooks. Where patching fails, the hook is still called, checks a mute level and returns.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use taillight_builder::builder::RecordingBuilder;
use taillight_runtime::abi::Failures;

use super::connect::image::ProcessImage;
use super::connect::session::Session;
use super::muting::muter::Muter;
use super::plan::TracePlan;

/// Warns of the processes and threads that ran untraced, for lack of shared memory.
pub fn warn_of_untraced_tasks(session: &Session, builder: &RecordingBuilder) {
    let refused = &session.shared().refused;
    // The counts mean nothing if the target has overwritten the session's shared memory.
    if session.is_intact()
        && let Some(error) = last_error(refused)
    {
        let count = refused.count.load(Relaxed);
        builder.warn_incomplete(format!("{count} of the processes and threads ran untraced, because they could get no shared memory: {error}. See the limits in `ipcs -l` and `ulimit -v`"));
    }
}

/// Warns of each `--keep` and `--skip` pattern that had no effect.
pub fn warn_of_unmatched_patterns(plan: &TracePlan, builder: &RecordingBuilder) {
    for (flag, patterns) in [("--keep", &plan.keep), ("--skip", &plan.skip)] {
        for pattern in patterns.unmatched() {
            let text = format!("{flag} {pattern} matched no function that was called");
            builder.advise(text);
        }
    }
}

/// Warns of what has failed so far in one process. The builder drops repeated warnings.
pub fn warn_of_process_failures(image: &ProcessImage, muter: &Muter, builder: &RecordingBuilder) {
    if !image.is_intact() {
        image.warn_of_corruption(builder);
        return;
    }
    let control = image.control();
    let pid = image.pid;
    // The agent is the runtime's thread that patches the process's code.
    if let Some(error) = last_error(&control.reply.no_agent) {
        builder.advise(format!("process {pid} could not start the thread that mutes functions ({error}), so --budget, --delay and --duration could not change its code"));
    }
    let unpatched_muting_text = "are muted by a check in the hook, whose few nanoseconds a call stay in their callers' times";
    if let Some(error) = last_error(&control.reply.unwritable) {
        builder.advise(format!(
            "the code of process {pid} cannot be patched ({error}), so its functions {unpatched_muting_text}"
        ));
    } else if muter.has_unpatchable_calls() {
        builder.advise(format!("some hook calls in process {pid} cannot be patched, so those functions {unpatched_muting_text}"));
    }
    // `uncounted` has the failures to read a hardware counter.
    if let Some(error) = last_error(&control.uncounted) {
        builder.advise(format!("--keep functions lack exact counts, because their threads could not read a counter: {error}. That needs a free hardware counter, and rdpmc to be allowed"));
    }
    let site_overflows = control.site_overflows.load(Relaxed);
    if site_overflows > 0 {
        builder.warn_incomplete(format!("process {pid} has more hook call sites or probes than Taillight can hold, and the rest are missing"));
    }
}

/// The error of the last failure, if there was any failure.
fn last_error(failures: &Failures) -> Option<io::Error> {
    if failures.count.load(Relaxed) == 0 {
        return None;
    }
    Some(io::Error::from_raw_os_error(failures.errno.load(Relaxed)))
}
