//! Tells the user, at the end of a recording, what sampling lost or could measure only in part.
//!
//! The runtime is Taillight's library inside the target.

use taillight_builder::builder::RecordingBuilder;
use taillight_recording::CallGraph;
use taillight_symbols::unwind::StopReason;

use super::plan::Plan;

/// Below this share of complete stacks, the user is told how to get more.
const MIN_COMPLETE_SHARE: f64 = 0.9;
/// With fewer samples, the share of complete stacks says too little.
const MIN_SAMPLES_TO_JUDGE: u64 = 20;

/// What sampling has recorded and lost so far.
#[derive(Default)]
pub struct Stats {
    /// The samples of the profile. Samples of other roles are not counted.
    pub samples: u64,
    /// Samples whose stack was deeper than the copy.
    too_deep: u64,
    /// Samples whose unwinding stopped at a missing or wrong rule.
    bad_rule: u64,
    /// Calls of `--probe` functions.
    pub uprobe_calls: u64,
    /// Records that the kernel or the runtime reported as dropped.
    pub dropped_records: u64,
    /// Whether a ring was ever found full. The kernel reports a loss only when it next writes to the
    /// same ring, so `dropped_records` may be 0 all the same.
    pub ring_was_full: bool,
    /// Whether the kernel sent `PERF_RECORD_THROTTLE`.
    pub was_throttled: bool,
}

impl Stats {
    /// Counts a sample of the profile, whose unwinding ended for this reason.
    pub fn count_sample(&mut self, stop_reason: StopReason) {
        self.samples += 1;
        self.too_deep += u64::from(stop_reason == StopReason::TooDeep);
        self.bad_rule += u64::from(stop_reason == StopReason::BadRule);
    }
}

/// Warns of dropped and throttled records.
pub fn report_losses(builder: &RecordingBuilder, stats: &Stats) {
    if stats.dropped_records > 0 || stats.ring_was_full {
        let count = match stats.dropped_records {
            0 => "some".into(),
            count => count.to_string(),
        };
        builder.warn_incomplete(format!("{count} samples and context switches were dropped because a buffer was full. Lower -F, or raise `ulimit -l` for larger buffers"));
    }
    if stats.was_throttled {
        let warning =
            "the kernel held samples back, because they came too fast. Lower -F, or raise -c";
        builder.warn_incomplete(warning.into());
    }
}

/// Warns if many stacks do not reach their thread's first function, and names the likely cause.
pub fn report_cut_stacks(builder: &RecordingBuilder, plan: &Plan, stats: &Stats) {
    if stats.samples < MIN_SAMPLES_TO_JUDGE {
        return;
    }
    let complete_share = 1.0 - (stats.too_deep + stats.bad_rule) as f64 / stats.samples as f64;
    if complete_share >= MIN_COMPLETE_SHARE {
        return;
    }
    let cause = if plan.call_graph == CallGraph::Fp && plan.timer.is_none() {
        "some code has no frame pointers. Leave out --call-graph fp, or compile it all with -fno-omit-frame-pointer"
    } else if stats.too_deep > stats.bad_rule && plan.stacks_are_cut_to_fit {
        "a sample copies less stack when buffers are small. Raise `ulimit -l`"
    } else if stats.too_deep > stats.bad_rule {
        "they are deeper than the copy that a sample takes. --call-graph dwarf,65528 copies the most"
    } else {
        "some code has neither unwind information nor frame pointers. Compile it with -fasynchronous-unwind-tables"
    };
    let percent = (100.0 * complete_share).floor();
    builder.advise(format!(
        "only {percent:.0}% of stacks are complete, because {cause}"
    ));
}
