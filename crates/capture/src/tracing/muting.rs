//! Carries out the budget's decisions in one process, and writes them to its control track.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::FxHashMap;
use taillight_recording::{Delay, Event, Muting, Ticks, TraceLevel, Track};
use taillight_runtime::abi::{Control, Patch, SITES, level, rank};

use super::budget::Windows;
use super::sites::Sites;

use crate::sys;
use taillight_builder::clock::HookClock;

/// A function is brought back for good when this many windows show it to be cheap. The number
/// doubles each time that it has to be muted again.
const QUIET_WINDOWS: u32 = 8;
/// The functions that come back together may cost this part of the budget.
const CHEAP: f64 = 0.1;

struct Pending {
    window: bool,
    level: u32,
    changed: Vec<u32>,
}

pub struct Muter {
    pub track: Track,
    budget: f64,
    windows: Windows,
    /// The number of the last request.
    number: u32,
    pending: Option<Pending>,
    level: u32,
    to_mute: Vec<u32>,
    to_unmute: Vec<u32>,
    /// How many of the process's places it has been told about.
    places_sent: usize,
    patch_indices: FxHashMap<(u16, u64), usize>,
    /// How many windows there were, and how much of the program's own work they held.
    windows_seen: (u32, f64),
    /// Whether some muted function still calls a hook that cannot be patched.
    pub checks_in_hook: bool,
}

impl Muter {
    pub fn new(mut track: Track, budget: f64, level: u32, now: Ticks, now_ns: u64) -> Self {
        track.push(now, Event::Level(recorded(level)));
        Self {
            track,
            budget,
            windows: Windows::new(budget, now_ns),
            number: 0,
            pending: None,
            level,
            to_mute: Vec::new(),
            to_unmute: Vec::new(),
            places_sent: 0,
            patch_indices: FxHashMap::default(),
            windows_seen: (0, 0.0),
            checks_in_hook: false,
        }
    }

    pub fn overspent(&mut self, groups: Vec<u32>, debt_ns: f64, now_ns: u64) {
        self.to_mute.extend(groups);
        self.windows.charge(debt_ns, now_ns);
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_none()
    }

    /// Whether the last request has been served.
    pub fn has_reply(&self, control: &Control) -> bool {
        self.pending.is_some() && control.reply.number.load(Acquire) == self.number
    }

    /// `muted_calls` were recorded of muted functions, by the busiest thread, since the last reply.
    pub fn settle(
        &mut self,
        control: &Control,
        sites: &mut Sites,
        muted_calls: u64,
        call_ns: f64,
        clock: &HookClock,
        now_ns: u64,
    ) {
        let Some(pending) = self.pending.take() else {
            return;
        };
        let reply = &control.reply;
        let now = clock.now();
        let [began, opened, settled, ended] =
            [&reply.began, &reply.opened, &reply.settled, &reply.ended]
                .map(|time| Ticks(time.load(Relaxed)).min(now));
        let span_ns = |from: Ticks, to: Ticks| clock.span_ns(to.0.saturating_sub(from.0));
        let patching = |ns: f64| Event::Delay {
            reason: Delay::Patching,
            ns: ns as u64,
        };

        self.track.push(opened, patching(span_ns(began, opened)));
        for group in pending
            .changed
            .iter()
            .map(|&group| &sites.groups[group as usize])
        {
            let state = if group.rank.latest == rank::MUTED {
                Muting::Muted
            } else {
                Muting::Traced
            };
            group
                .functions
                .iter()
                .for_each(|&function| self.track.push(opened, Event::Muting { function, state }));
        }
        if pending.window {
            self.track.push(opened, Event::Level(TraceLevel::Unmuted));
        }
        if pending.window || pending.level != self.level {
            self.track
                .push(settled, Event::Level(recorded(pending.level)));
        }
        self.track.push(ended, patching(span_ns(settled, ended)));
        self.level = pending.level;

        let hooks_ns = muted_calls as f64 * call_ns;
        self.windows.charge(
            hooks_ns + span_ns(began, opened) + span_ns(settled, ended),
            now_ns,
        );
        if pending.window {
            self.windows.closed(hooks_ns, now_ns);
            let open_ns = span_ns(opened, settled);
            self.windows_seen = (
                self.windows_seen.0 + 1,
                self.windows_seen.1 + (open_ns - hooks_ns).max(open_ns / 20.0),
            );
            self.find_cooled(sites, call_ns);
        }
    }

    fn find_cooled(&mut self, sites: &mut Sites, call_ns: f64) {
        let mut shares = Vec::new();
        for (id, group) in (0..)
            .zip(&mut sites.groups)
            .filter(|(_, group)| group.rank.latest == rank::MUTED)
        {
            if self.windows_seen.0 - group.windows_before.0
                >= QUIET_WINDOWS << (group.times_muted - 1).min(16)
            {
                let work_ns = self.windows_seen.1 - group.windows_before.1;
                shares.push((group.window_calls as f64 * call_ns / work_ns, id));
                (group.window_calls, group.windows_before) = (0, self.windows_seen);
            }
        }
        shares.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut left = CHEAP * self.budget;
        let fits = |(share, _): &(f64, u32)| {
            left -= share;
            left > 0.0
        };
        self.to_unmute
            .extend(shares.into_iter().take_while(fits).map(|it| it.1));
    }

    /// Asks the process for whatever has become due, unless it is still busy with the last request.
    pub fn request(
        &mut self,
        control: &Control,
        sites: &mut Sites,
        level: u32,
        caught_up: bool,
        now_ns: u64,
    ) {
        if self.pending.is_some() {
            return;
        }
        let epoch = 2 * self.number + 1;
        let mut changed = self.change_ranks(sites, epoch);
        let unsent = sites.places[self.places_sent..]
            .iter()
            .map(|place| place.group);
        let unsent: Vec<u32> = unsent
            .filter(|&group| sites.groups[group as usize].rank.latest > level.min(rank::TRACED))
            .collect();
        let resend = !changed.is_empty() || !unsent.is_empty() || level != self.level;
        self.places_sent = sites.places.len();
        let may_open =
            caught_up && level == level::NORMAL && sites.any_muted.latest && changed.is_empty();
        let window_ns = self.windows.due(now_ns).filter(|_| may_open);
        if !resend && window_ns.is_none() {
            return;
        }
        if resend {
            self.send_ranks(control, sites, level);
        }
        // A muted function may have turned up at a new address.
        changed.extend(
            unsent
                .into_iter()
                .filter(|&group| sites.groups[group as usize].rank.latest == rank::MUTED),
        );
        changed.sort_unstable();
        changed.dedup();
        sites.off.change(level == level::OFF, epoch);
        self.number += 1;
        self.pending = Some(Pending {
            window: window_ns.is_some(),
            level,
            changed,
        });
        let request = &control.request;
        request.level.store(level, Relaxed);
        request.window_ns.store(window_ns.unwrap_or(0), Relaxed);
        request.ranks_changed.store(resend.into(), Relaxed);
        request.number.store(self.number, Release);
        sys::wake(&request.number);
    }

    fn change_ranks(&mut self, sites: &mut Sites, epoch: u32) -> Vec<u32> {
        let unmutes = self.to_unmute.drain(..).map(|group| (group, rank::TRACED));
        let mut changed = Vec::new();
        for (id, rank) in unmutes.chain(self.to_mute.drain(..).map(|group| (group, rank::MUTED))) {
            let group = &mut sites.groups[id as usize];
            if group.rank.latest != rank {
                group.rank.change(rank, epoch);
                (group.window_calls, group.windows_before) = (0, self.windows_seen);
                group.times_muted += u32::from(rank == rank::MUTED);

                changed.push(id);
            }
        }
        if !changed.is_empty() {
            sites.any_muted.change(
                sites
                    .groups
                    .iter()
                    .any(|group| group.rank.latest == rank::MUTED),
                epoch,
            );
        }
        changed
    }

    /// The compiler may merge two functions' hook calls into one, which then stays while either is wanted.
    fn send_ranks(&mut self, control: &Control, sites: &Sites, level: u32) {
        let mut ranks: FxHashMap<(u16, u64), u32> = FxHashMap::default();
        for place in &sites.places {
            let rank = sites.groups[place.group as usize].rank.latest;
            control.sites[place.slot].wanted.store(rank, Relaxed);
            self.checks_in_hook |= place.unpatchable && rank > rank::TRACED;
            for &address in &place.instructions {
                ranks
                    .entry((place.module, address))
                    .and_modify(|least| *least = rank.min(*least))
                    .or_insert(rank);
            }
        }
        for (key @ (module, address), rank) in ranks {
            if rank > level && self.patch_indices.len() < SITES {
                let next = self.patch_indices.len();
                self.patch_indices.entry(key).or_insert(next);
            }
            if let Some(&index) = self.patch_indices.get(&key) {
                control.patches[index].store(
                    Patch {
                        address,
                        module,
                        rank,
                    }
                    .pack(),
                    Relaxed,
                );
            }
        }
        control
            .patch_count
            .store(self.patch_indices.len() as u32, Release);
    }
}

fn recorded(level: u32) -> TraceLevel {
    if level == level::OFF {
        TraceLevel::Off
    } else {
        TraceLevel::Normal
    }
}
