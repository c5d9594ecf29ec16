//! The settings of a recording, in the form that tracing uses them.
//!
//! To mute a function is to stop tracing its calls, to save overhead.

use std::sync::Arc;

use taillight_analysis::Patterns;
use taillight_recording::{Calls, Run, Settings};
use taillight_runtime::abi::level;

use super::stubs::Selection;

/// A thread that calls hooks at full speed fills 32 blocks in about a millisecond.
const FIRST_BLOCKS_WITH_MUTING: u32 = 128;
const FIRST_BLOCKS_WITHOUT_MUTING: u32 = 512;
/// All that a backlog may take, so that memory stays level.
const FIRST_BLOCKS_WHEN_WAITING: u32 = 1024;
/// How many forked children are traced from their start by default: enough for a daemon and its workers.
const FIRST_CHILDREN: u32 = 16;

/// About what the two hooks of a system call take.
const SYSTEM_CALL_NS: f64 = 100.0;
/// The part of the budget that the hooks of system calls may spend. What they do spend is taken from the
/// functions' part.
pub const SYSTEM_CALL_SHARE: f64 = 0.5;

/// Which calls to trace, and when. The plan is the same for every process, and never changes.
pub struct TracePlan {
    pub settings: Settings,
    /// `--keep`: functions that are never muted.
    pub keep: Patterns,
    /// `--skip`: functions that are never recorded.
    pub skip: Patterns,
    /// Functions that the flight recorder's triggers name. They are never muted either.
    pub triggers: Patterns,
    /// Whether the hooks of `--keep` functions read hardware counters.
    pub reads_counters: bool,
    /// What is patched, and the numbers of its sites.
    pub selection: Arc<Selection>,
    /// The time range to record, from `--delay` and `--duration`.
    from_ns: u64,
    to_ns: u64,
}

impl TracePlan {
    pub fn new(run: &Run, reads_counters: bool, selection: Arc<Selection>) -> Self {
        let settings = &run.settings;
        let range = run.recorded_range();
        Self {
            settings: settings.clone(),
            keep: Patterns::new(&settings.keep),
            skip: Patterns::new(&settings.skip),
            triggers: Patterns::new(settings.triggers.iter().map(|trigger| &trigger.name)),
            reads_counters,
            selection,
            from_ns: range.from,
            to_ns: range.to,
        }
    }

    /// The trace [`level`] that processes should be at.
    pub fn level_at(&self, now_ns: u64) -> u32 {
        if (self.from_ns..self.to_ns).contains(&now_ns) {
            level::NORMAL
        } else {
            level::OFF
        }
    }

    /// The time until tracing next starts or stops, unless both are past.
    pub fn ns_to_level_change(&self, now_ns: u64) -> Option<u64> {
        let to_start = self.from_ns.checked_sub(now_ns);
        to_start.or(self.to_ns.checked_sub(now_ns))
    }

    /// Whether the time range to record has ended.
    pub fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.to_ns
    }

    /// How many blocks to prepare for a process that has yet to record.
    pub fn first_blocks(&self) -> u32 {
        match self.settings.calls {
            Calls::All if self.settings.lossless => FIRST_BLOCKS_WHEN_WAITING,
            Calls::All => FIRST_BLOCKS_WITHOUT_MUTING,
            _ => FIRST_BLOCKS_WITH_MUTING,
        }
    }

    /// How much of a process's pool a backlog may take. Threads that may wait need less.
    pub fn backlog_eighths(&self) -> u32 {
        if self.settings.lossless { 1 } else { 5 }
    }

    /// How many forked children of a patched process are traced from their start, and not once busy.
    pub fn patched_children(&self) -> u32 {
        if self.selection.wants_all_code(&self.settings) {
            u32::MAX
        } else {
            FIRST_CHILDREN
        }
    }

    /// The least mean time from one recorded system call of a thread to the next, or 0 if there is none.
    pub fn system_call_spacing_ns(&self) -> f64 {
        match self.settings.calls {
            Calls::All => 0.0,
            _ => SYSTEM_CALL_NS / (SYSTEM_CALL_SHARE * self.settings.budget),
        }
    }

    /// The fraction of a thread's time that hooks may take, or `None` if no budget mutes functions.
    pub fn budget(&self) -> Option<f64> {
        let mutes = self.settings.calls == Calls::Auto && self.settings.muted.is_none();
        mutes.then_some(self.settings.budget)
    }
}
