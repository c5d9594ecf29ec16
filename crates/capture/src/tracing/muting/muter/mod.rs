//! Mutes and unmutes groups of functions in one process, and opens its windows.
//!
//! Each change is a transition, and one is under way at a time. A transition may change mute levels,
//! change the trace level, and open a window: a short period in which muted functions are traced
//! again. A group that has been cheap in several windows is unmuted. Every change is also written to
//! the process's control track, for analysis to read.
//!
//! Terms:
//! - A site is one place in the target that calls a hook or a probe.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.
//! - A process starts a new epoch whenever the recorder changes what is traced.
//! - A site is recorded while its mute level is at most the process's trace level.

#[cfg(test)]
mod tests;

use taillight_recording::{Delay, Event, Muting, Ticks, TraceLevel, Track};
use taillight_runtime::abi::{Mode, level, mute_level};

use super::budget::work_ns;
use super::transition::{Target, Transition};
use super::windows::WindowSchedule;
use crate::tracing::sites::group::WindowTotals;
use crate::tracing::sites::registry::SiteRegistry;

/// A group is unmuted when this many windows show it to be cheap. The number doubles each time that
/// the group has to be muted again.
const WINDOWS_BEFORE_UNMUTE: u32 = 8;
const MAX_DOUBLINGS: u32 = 16;
/// The groups that are unmuted together may cost this part of the budget.
const UNMUTE_SHARE: f64 = 0.1;

/// Whether the recorder is keeping up with the process's rings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    CaughtUp,
    /// A ring has a backlog, to which a window would add.
    Behind,
}

/// The calls of muted functions that the busiest thread has recorded since the last transition.
#[derive(Clone, Copy, Default)]
pub struct MutedCalls {
    pub count: u64,
    /// What the hooks of one call cost.
    pub call_ns: f64,
}

/// A transition that has not been accounted for.
struct Pending {
    transition: Transition,
    /// The groups whose state is to be written to the control track.
    changed_groups: Vec<u32>,
}

/// The time, as the muter needs it.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now_ns: u64,
    pub ns_per_tick: f64,
}

/// Decides on one process's transitions.
pub struct Muter {
    /// The process's control track.
    pub track: Track,
    /// The fraction of a thread's time that hooks may take.
    budget: f64,
    schedule: WindowSchedule,
    window_totals: WindowTotals,
    pending: Option<Pending>,
    /// The mode that the last finished transition ended in.
    mode: Mode,
    /// Groups to mute with the next transition.
    to_mute: Vec<u32>,
    /// Groups to unmute with the next transition.
    to_unmute: Vec<u32>,
    /// Muted groups whose patched functions are to get their own bytes back with the next transition.
    to_remove: Vec<u32>,
    /// How many of [`SiteRegistry::patch_sites`] have been considered for a transition.
    patch_sites_seen: usize,
}

impl Muter {
    /// For a process that starts in `mode`.
    pub fn new(mut track: Track, budget: f64, mode: Mode, now: Ticks, now_ns: u64) -> Self {
        track.push(now, level_event(mode.level));
        Self {
            track,
            budget,
            schedule: WindowSchedule::new(budget, now_ns),
            window_totals: WindowTotals::default(),
            pending: None,
            mode,
            to_mute: Vec::new(),
            to_unmute: Vec::new(),
            to_remove: Vec::new(),
            patch_sites_seen: 0,
        }
    }

    /// Has the next transition mute `groups`, and delays windows until `debt_ns` of overhead is paid off.
    pub fn queue_mutes(&mut self, groups: Vec<u32>, debt_ns: f64, now_ns: u64) {
        self.to_mute.extend(groups);
        self.schedule.charge(debt_ns, now_ns);
    }

    pub fn queue_removals(&mut self, groups: Vec<u32>) {
        self.to_remove.extend(groups);
    }

    /// Whether no transition is under way.
    pub fn is_idle(&self) -> bool {
        self.pending.is_none()
    }

    /// When the window is to close, if one is open.
    pub fn window_ends(&self) -> Option<Ticks> {
        self.pending.as_ref()?.transition.window_ends()
    }

    /// Begins a transition to whatever has become due, unless one is under way.
    /// `level` is the trace level that the process should be at.
    pub fn begin_due(
        &mut self,
        target: &mut Target,
        sites: &mut SiteRegistry,
        level: u32,
        progress: Progress,
        moment: Moment,
    ) {
        if self.pending.is_some() {
            return;
        }
        // The changes take effect in this epoch, which is the window's, and the process settles in the next.
        let epoch = self.mode.epoch + 1;
        let mut changed_groups = self.apply_queued_changes(sites, epoch);
        let newly_seen = self.groups_with_new_sites_to_patch(sites, level);
        let changes_levels =
            !changed_groups.is_empty() || !newly_seen.is_empty() || level != self.mode.level;
        let may_open_window = progress == Progress::CaughtUp
            && level == level::NORMAL
            && sites.any_muted.latest()
            && changed_groups.is_empty();
        let window_ns = if may_open_window {
            self.schedule.due(moment.now_ns)
        } else {
            None
        };
        if !changes_levels && window_ns.is_none() {
            return;
        }

        // A muted group may have gained a function, which the control track has yet to show as muted.
        changed_groups.extend(
            newly_seen
                .into_iter()
                .filter(|&id| sites.group(id).is_muted()),
        );
        changed_groups.sort_unstable();
        changed_groups.dedup();
        sites.tracing_off.set(level == level::OFF, epoch);
        let mode = Mode {
            epoch: epoch + 1,
            level,
            ..self.mode
        };
        let window_ticks = window_ns.map(|ns| (f64::from(ns) / moment.ns_per_tick) as u64);
        self.pending = Some(Pending {
            transition: Transition::begin(mode, window_ticks, changes_levels, sites, target),
            changed_groups,
        });
    }

    /// Sets the queued mute levels from `epoch` on. Returns the groups whose level changed.
    fn apply_queued_changes(&mut self, sites: &mut SiteRegistry, epoch: u32) -> Vec<u32> {
        let unmutes = self.to_unmute.drain(..).map(|id| (id, mute_level::TRACED));
        let mutes = self.to_mute.drain(..).map(|id| (id, mute_level::MUTED));
        let removals = self.to_remove.drain(..).map(|id| (id, mute_level::SKIPPED));
        let mut changed = Vec::new();
        for (id, mut new_level) in unmutes.chain(mutes).chain(removals) {
            let group = &mut sites.groups[id as usize];
            let old_level = group.mute_level.latest();
            if old_level != new_level && old_level != mute_level::SKIPPED {
                // A stub that cannot count would cost time for nothing.
                if let Some(stub) = group.stub
                    && (new_level == mute_level::SKIPPED || !sites.stubs.start_counting(stub))
                {
                    new_level = mute_level::SKIPPED;
                    group.is_removed = true;
                    sites.stubs.remove(stub);
                }
                group.mute_level.set(new_level, epoch);
                group.restart_window_count(self.window_totals);
                if new_level == mute_level::MUTED {
                    group.times_muted += 1;
                }
                changed.push(id);
            }
        }
        if !changed.is_empty() {
            let any_muted = sites.groups.iter().any(|group| group.is_muted());
            sites.any_muted.set(any_muted, epoch);
        }
        changed
    }

    /// The group of each site that was resolved since the last call, and is not to be recorded at `level`.
    fn groups_with_new_sites_to_patch(&mut self, sites: &SiteRegistry, level: u32) -> Vec<u32> {
        let new_sites = &sites.patch_sites[self.patch_sites_seen..];
        self.patch_sites_seen = sites.patch_sites.len();
        let highest_recorded = level.min(mute_level::TRACED);
        new_sites
            .iter()
            .map(|site| site.group)
            .filter(|&id| sites.group(id).mute_level.latest() > highest_recorded)
            .collect()
    }

    /// Moves the transition on. Returns whether there is one, and it is done.
    pub fn advance(&mut self, target: &mut Target, sites: &SiteRegistry) -> bool {
        let Some(Pending { transition, .. }) = &mut self.pending else {
            return false;
        };
        transition.advance(sites, target);
        transition.is_done()
    }

    /// Records what a transition that is done has changed, and charges its cost to the window schedule.
    pub fn finish(&mut self, sites: &mut SiteRegistry, muted_calls: MutedCalls, moment: Moment) {
        let Some(pending) = self.pending.take() else {
            return;
        };
        let now_ns = moment.now_ns;
        let times = pending.transition.times;
        let ns_between =
            |from: Ticks, to: Ticks| to.0.saturating_sub(from.0) as f64 * moment.ns_per_tick;
        let opening_ns = ns_between(times.began, times.opened);
        let closing_ns = ns_between(times.settled, times.ended);

        self.track.push(times.opened, patching_event(opening_ns));
        self.record_changes(&pending, sites);
        self.track.push(times.ended, patching_event(closing_ns));
        self.mode = pending.transition.mode;

        let hooks_ns = muted_calls.count as f64 * muted_calls.call_ns;
        self.schedule
            .charge(hooks_ns + opening_ns + closing_ns, now_ns);
        if pending.transition.window_ticks.is_some() {
            self.schedule.window_closed(hooks_ns, now_ns);
            self.window_totals.count += 1;
            self.window_totals.work_ns +=
                work_ns(ns_between(times.opened, times.settled), hooks_ns);
            self.queue_unmutes(sites, muted_calls.call_ns);
        }
    }

    /// Writes a transition's changes of mute level and trace level to the control track.
    fn record_changes(&mut self, pending: &Pending, sites: &SiteRegistry) {
        let Transition { mode, times, .. } = pending.transition;
        let has_window = pending.transition.window_ticks.is_some();
        for &id in &pending.changed_groups {
            let group = sites.group(id);
            let state = if group.is_muted() {
                Muting::Muted
            } else if group.is_removed {
                Muting::Removed
            } else {
                Muting::Traced
            };
            for &function in &group.functions {
                self.track
                    .push(times.opened, Event::Muting { function, state });
            }
        }
        if has_window {
            self.track
                .push(times.opened, Event::Level(TraceLevel::Unmuted));
        }
        if has_window || mode.level != self.mode.level {
            self.track.push(times.settled, level_event(mode.level));
        }
    }

    /// Of the muted groups that enough windows have measured, queues the cheapest to be unmuted.
    fn queue_unmutes(&mut self, sites: &mut SiteRegistry, call_ns: f64) {
        struct Candidate {
            group: u32,
            /// The time in the group's hooks, as a fraction of the program's own work.
            overhead: f64,
        }

        let totals = self.window_totals;
        let mut candidates = Vec::new();
        for (id, group) in (0..).zip(&mut sites.groups) {
            if !group.is_muted() {
                continue;
            }
            let windows_needed =
                WINDOWS_BEFORE_UNMUTE << (group.times_muted - 1).min(MAX_DOUBLINGS);
            if totals.count - group.windows_at_restart.count >= windows_needed {
                let work_ns = totals.work_ns - group.windows_at_restart.work_ns;
                candidates.push(Candidate {
                    group: id,
                    overhead: group.window_calls as f64 * call_ns / work_ns,
                });
                group.restart_window_count(totals);
            }
        }
        candidates.sort_by(|a, b| a.overhead.total_cmp(&b.overhead));
        let mut allowance = UNMUTE_SHARE * self.budget;
        for candidate in candidates {
            allowance -= candidate.overhead;
            if allowance > 0.0 {
                self.to_unmute.push(candidate.group);
            } else {
                break;
            }
        }
    }
}

/// The event for a process that is at `level` outside any window.
fn level_event(level: u32) -> Event {
    if level == level::OFF {
        Event::Level(TraceLevel::Off)
    } else {
        Event::Level(TraceLevel::Normal)
    }
}

fn patching_event(ns: f64) -> Event {
    Event::Delay {
        reason: Delay::Patching,
        ns: ns as u64,
    }
}
