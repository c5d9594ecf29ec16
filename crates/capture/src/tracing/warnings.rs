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
use taillight_runtime::abi::{FILTERED, Failures};

use super::connect::image::ProcessImage;
use super::connect::session::Session;
use super::patching::HookCallPatcher;
use super::plan::TracePlan;
use super::sites::registry::SiteRegistry;

/// Warns of the processes that ran untraced, or stopped sampling themselves.
pub fn warn_of_untraced_tasks(session: &Session, builder: &RecordingBuilder) {
    // The counts mean nothing if the target has overwritten the session's shared memory.
    if !session.is_intact() {
        return;
    }
    let shared = session.shared();
    if let Some(error) = last_error(&shared.refused) {
        let count = shared.refused.count.load(Relaxed);
        let cause = match shared.refused.errno.load(Relaxed) {
            FILTERED => "a seccomp filter left no safe way to trace them".into(),
            libc::EIDRM => "they are in another IPC namespace than the recorder".into(),
            libc::EAGAIN => {
                "they lock all new memory, and `ulimit -l` left no room for Taillight's".into()
            }
            libc::ETIMEDOUT => "the recorder was stopped, or far behind".into(),
            libc::ESRCH => "they started as the recording ended".into(),
            _ => format!(
                "they could get no shared memory: {error}. See the limits in `ipcs -l` and `ulimit -v`"
            ),
        };
        builder.warn_incomplete(format!(
            "{count} of the processes ran untraced, because {cause}"
        ));
    }
    let count = shared.stopped_timers.load(Relaxed);
    if count > 0 {
        builder.warn_incomplete(format!("{count} of the processes were not sampled after they installed a seccomp filter, which forbids the timer's signal handler"));
    }
}

/// Warns of each `--keep` and `--skip` pattern that had no effect.
pub fn warn_of_unmatched_patterns(plan: &TracePlan, builder: &RecordingBuilder) {
    for (flag, patterns) in [("--keep", &plan.keep), ("--skip", &plan.skip)] {
        let has_skipped = |pattern| flag == "--skip" && plan.selection.has_skipped(pattern);
        for pattern in patterns.unmatched().filter(|pattern| !has_skipped(pattern)) {
            let text = format!("{flag} {pattern} matched no function that was called");
            builder.advise(text);
        }
    }
}

/// Warns of what has failed so far in one process. The builder drops repeated warnings.
pub fn warn_of_process_failures(
    image: &ProcessImage,
    patcher: &HookCallPatcher,
    sites: &SiteRegistry,
    builder: &RecordingBuilder,
) {
    if !image.is_intact() {
        image.warn_of_corruption(builder);
        return;
    }
    let control = image.control();
    let pid = image.pid;
    if control.ran_patched.load(Relaxed) != 0 {
        builder.warn_incomplete("some calls are missing, because a process inherited code with hook calls patched out, and the recorder could not bring them back in time".into());
    }
    if control.ran_unpatched.load(Relaxed) != 0 {
        builder.warn_incomplete("some first calls may be missing, because a process gave up waiting for its patches. A large file is planned only once, and --lossless waits however long it takes".into());
    }
    if control.ringless_drops.load(Relaxed) > 0 {
        builder.warn_incomplete(format!(
            "some threads of process {pid} ran untraced, because all of its rings were in use"
        ));
    }
    let unpatched_muting_text = "are muted by a check in the hook, whose few nanoseconds a call stay in their callers' times";
    if let Some(error) = &patcher.failure {
        builder.advise(format!(
            "the code of process {pid} cannot be patched ({error}), so its functions {unpatched_muting_text}. Patching needs the permission of ptrace: see kernel.yama.ptrace_scope"
        ));
    } else if sites.has_unpatchable_calls() {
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

/// Warns if a forked child of a process that has ended was killed while it connected.
pub fn warn_of_killed_children(image: &ProcessImage, builder: &RecordingBuilder) {
    if image.is_intact() && image.control().children_looking.load(Relaxed) > 0 {
        builder.warn_incomplete(format!("a child of process {} died as it started. A seccomp filter that was installed past the C library probably killed it for opening a file of /proc, which Taillight does in each child", image.pid));
    }
}

/// The error of the last failure, if there was any failure.
fn last_error(failures: &Failures) -> Option<String> {
    if failures.count.load(Relaxed) == 0 {
        return None;
    }
    Some(match failures.errno.load(Relaxed) {
        FILTERED => "a seccomp filter forbids it".into(),
        errno => io::Error::from_raw_os_error(errno).to_string(),
    })
}
