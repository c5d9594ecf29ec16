//! The unit of muting: all the functions of one name in one module.
//!
//! A name can have several functions, because an inline function in a header has a copy, at its own
//! address, for each source file that uses it.
//!
//! Terms:
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A window is a short period in which muted functions are traced again.
//! - A process starts a new epoch whenever the recorder changes what is traced.

use taillight_analysis::mpi::MpiCall;
use taillight_recording::{Calls, FunctionId};
use taillight_runtime::abi::mute_level;

use super::versioned::Versioned;
use crate::tracing::plan::TracePlan;

/// Functions that are muted together.
#[derive(Default)]
pub struct Group {
    /// `TRACED`, `MUTED` (traced only in windows) or `SKIPPED` (never traced), in each epoch.
    pub mute_level: Versioned<u32>,
    /// Whether `--keep` or a trigger names the group, so that the budget may not mute it.
    pub is_kept: bool,
    pub functions: Vec<FunctionId>,
    /// A patched function is a group by itself. This is its index among the process's patched functions.
    pub stub: Option<usize>,
    /// Whether that function was too hot even to count, and so gets its own bytes back.
    pub is_removed: bool,
    /// The most levels of calls that any of their calls has made.
    pub height: u32,
    /// Calls seen in windows since [`Self::restart_window_count`].
    pub window_calls: u64,
    /// The process's totals when `window_calls` was last reset.
    pub windows_at_restart: WindowTotals,
    /// How many times the budget has muted the group.
    pub times_muted: u32,
}

/// Totals over a process's windows: the short periods in which muted functions are traced again.
#[derive(Clone, Copy, Default)]
pub struct WindowTotals {
    pub count: u32,
    /// The time that the windows were open, less the time spent in muted functions' hooks.
    pub work_ns: f64,
}

impl Group {
    /// An empty group for the functions called `name`, which is traced unless `plan` says otherwise.
    /// `is_probed` says that `--probe` or `--value` names one of them.
    pub fn new(name: &str, plan: &TracePlan, is_probed: bool) -> Self {
        // Matching marks a pattern as used, so neither match may be short-circuited.
        let is_kept = plan.keep.matches(name) | plan.triggers.matches(name) | is_probed;
        // Collectives are matched across ranks by their order, so none may be missing.
        let is_kept = is_kept
            || (MpiCall::of(name).is_some_and(MpiCall::is_collective) && !plan.skip.matches(name));
        let is_listed_as_muted = plan
            .settings
            .muted
            .iter()
            .flatten()
            .any(|muted| muted == name);
        let is_skipped = !is_kept
            && (plan.skip.matches(name) || is_listed_as_muted || plan.settings.calls == Calls::Off);
        let initial_level = if is_skipped {
            mute_level::SKIPPED
        } else {
            mute_level::TRACED
        };
        Self {
            mute_level: Versioned::new(initial_level),
            is_kept,
            ..Self::default()
        }
    }

    /// An empty group whose calls are never recorded.
    pub fn skipped() -> Self {
        Self {
            mute_level: Versioned::new(mute_level::SKIPPED),
            ..Self::default()
        }
    }

    /// Whether the group is muted in the latest epoch.
    pub fn is_muted(&self) -> bool {
        self.mute_level.latest() == mute_level::MUTED
    }

    /// Starts a new measurement of how often the group is called in windows.
    pub fn restart_window_count(&mut self, totals: WindowTotals) {
        self.window_calls = 0;
        self.windows_at_restart = totals;
    }
}
