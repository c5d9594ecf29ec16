//! Takes a process from one epoch to the next: changes its code, its sites' mute levels and its mode.
//!
//! A site's mute level decides what is recorded, and patching only saves the call. So calls are
//! restored before a mode that records them, and patched out after a mode that does not.
//!
//! Terms:
//! - A site is one place in the target that calls a hook or a probe. It is recorded while its mute
//!   level is at most the trace level of the process's mode.
//! - A window is a short period in which muted functions are traced again.
//! - A process starts a new epoch whenever the recorder changes what is traced.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustc_hash::FxHashMap;
use taillight_recording::Ticks;
use taillight_runtime::abi::{Memory, Mode, Patch, level};

use crate::tracing::patching::HookCalls;
use crate::tracing::sites::registry::SiteRegistry;

/// The process that a transition changes.
pub struct Target<'a> {
    pub memory: Memory<'a>,
    pub code: &'a mut dyn HookCalls,
    /// Reads the hooks' clock.
    pub now: &'a dyn Fn() -> Ticks,
}

/// When each step was taken. Code was being patched from `began` to `opened`, and from `settled` to
/// `ended`. The window, if any, lay between.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub began: Ticks,
    pub opened: Ticks,
    pub settled: Ticks,
    pub ended: Ticks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Restoring,
    InWindow,
    PatchingOut,
    Done,
}

/// A change that is under way.
pub struct Transition {
    /// The mode to end in. A window is the epoch before it.
    pub mode: Mode,
    /// The length of the window to open first, if any.
    pub window_ticks: Option<u64>,
    /// Whether any mute level, or the trace level, has changed.
    changes_levels: bool,
    pub times: Times,
    step: Step,
}

impl Transition {
    pub fn begin(
        mode: Mode,
        window_ticks: Option<u64>,
        changes_levels: bool,
        sites: &SiteRegistry,
        target: &mut Target,
    ) -> Self {
        if changes_levels {
            for (instruction, mute_level) in instruction_levels(sites) {
                target
                    .code
                    .set_mute_level(instruction, mute_level, mode.level);
            }
        }
        let mut transition = Self {
            mode,
            window_ticks,
            changes_levels,
            times: Times {
                began: (target.now)(),
                ..Times::default()
            },
            step: Step::Restoring,
        };
        transition.advance(sites, target);
        transition
    }

    pub fn is_done(&self) -> bool {
        self.step == Step::Done
    }

    /// When the window is to close, if it is open.
    pub fn window_ends(&self) -> Option<Ticks> {
        let ticks = self.window_ticks.filter(|_| self.step == Step::InWindow)?;
        Some(Ticks(self.times.opened.0 + ticks))
    }

    /// Takes every step that can be taken now.
    pub fn advance(&mut self, sites: &SiteRegistry, target: &mut Target) {
        if self.step == Step::Restoring {
            self.restore(sites, target);
        }
        if self.step == Step::InWindow {
            self.settle(sites, target);
        }
        if self.step == Step::PatchingOut && target.code.patch_out(self.mode.level) {
            self.times.ended = (target.now)();
            self.step = Step::Done;
        }
    }

    fn window_mode(&self) -> Mode {
        Mode {
            epoch: self.mode.epoch - 1,
            level: level::WINDOW,
            ..self.mode
        }
    }

    fn restore(&mut self, sites: &SiteRegistry, target: &mut Target) {
        let highest_level = match self.window_ticks {
            Some(_) => level::WINDOW,
            None => self.mode.level,
        };
        if !target.code.restore(highest_level) {
            return;
        }
        self.update_sites(sites, target.memory, u32::min);
        self.times.opened = (target.now)();
        self.step = Step::InWindow;
        if let Some(ends) = self.window_ends() {
            let control = target.memory.control();
            control.window_ends.store(ends.0, Relaxed);
            control.mode.word.store(self.window_mode().pack(), SeqCst);
        }
    }

    fn settle(&mut self, sites: &SiteRegistry, target: &mut Target) {
        let control = target.memory.control();
        let now = (target.now)();
        if self.window_ends().is_some_and(|ends| now < ends) {
            return;
        }
        let earlier_mode = control.mode.word.swap(self.mode.pack(), SeqCst);
        self.times.settled = now;
        if self.window_ticks.is_some() && earlier_mode != self.window_mode().pack() {
            // A thread has closed the window. The target may have overwritten the time.
            let closed = Ticks(control.window_closed.load(Relaxed));
            self.times.settled = closed.min(now).max(self.times.opened);
        }
        self.update_sites(sites, target.memory, |_current, wanted| wanted);
        self.step = Step::PatchingOut;
    }

    /// Sets each site's mute level to what `choose` makes of its current level and the wanted one.
    fn update_sites(&self, sites: &SiteRegistry, memory: Memory, choose: fn(u32, u32) -> u32) {
        if !self.changes_levels {
            return;
        }
        sites.stubs.update_states(&sites.groups, memory, choose);
        for site in &sites.patch_sites {
            let shared = &memory.sites()[site.index].mute_level;
            let current = shared.load(Relaxed);
            let chosen = choose(current, sites.group(site.group).mute_level.latest());
            // A store would take the cache line from the threads that read it.
            if chosen != current {
                shared.store(chosen, SeqCst);
            }
        }
    }
}

/// The latest mute level of each instruction that calls a hook, or jumps to one.
fn instruction_levels(sites: &SiteRegistry) -> impl Iterator<Item = (Patch, u32)> {
    let mut levels: FxHashMap<u64, u32> = FxHashMap::default();
    for site in &sites.patch_sites {
        let site_level = sites.group(site.group).mute_level.latest();
        // The compiler may merge two functions' hook calls into one instruction, which has to
        // stay while either function is traced. So the lowest mute level wins.
        for &address in &site.instructions {
            let module = site.module;
            let instruction = Patch { module, address };
            let lowest = levels.entry(instruction.pack()).or_insert(site_level);
            *lowest = site_level.min(*lowest);
        }
    }
    levels
        .into_iter()
        .map(|(word, level)| (Patch::unpack(word), level))
}
