//! Turns one thread's records into its track.

use taillight_recording::{
    self as recording, Delay, Ending, Event, HookCost, SamplerId, ThreadId, Ticks, Track,
    Visibility,
};
use taillight_runtime::abi::{CALIBRATION_CALLS, Mode, Record, hook, level, marker, rank};

use super::budget::{Spending, Verdict};
use super::calibration::Calibration;
use super::image::Image;
use super::plain::{self, Count};
use super::probes;
use super::ring::Entry;
use super::scribe::Scribe;
use super::sites::{Site, Sites};
use super::stack::Stack;
use super::tracer::Plan;
use taillight_builder::tasks::{ProcessEntry, Producer};

/// What a process's threads share.
pub struct Context<'a> {
    pub image: &'a Image,
    pub member: &'a ProcessEntry,
    pub plan: &'a Plan,
    pub sites: &'a mut Sites,
    /// The latest that any thread has measured.
    pub cost: &'a mut HookCost,
    pub scribe: &'a mut Scribe,
    /// No sound record is timed later than this.
    pub horizon: Ticks,
    /// Whether the recording's `--duration` is over.
    pub over: bool,
}

pub struct Thread {
    id: ThreadId,
    pub tid: u32,
    pub track: Track,
    stack: Stack,
    mode: Mode,
    visibility: Visibility,
    calibration: Calibration,
    spending: Option<Spending>,
    /// The time up to which spending has been reviewed.
    reviewed: Ticks,
    /// By group. Only the groups in `counted` are known to be recorded in this mode.
    counts: Vec<Count>,
    counted: Vec<u32>,
    /// Calls of muted functions that were recorded all the same.
    pub muted_calls: u64,
    name: [u32; 4],
    /// The upper half of the next probe's value.
    high: u32,
    has_calls: bool,
    /// When the thread said that it was ending.
    pub left: Option<Ticks>,
    garbled: bool,
}

impl Thread {
    pub fn new(tid: u32, began: Ticks, context: &mut Context) -> Self {
        let id = context.member.thread(
            Producer::Tracer,
            tid,
            context.scribe.clock.map.nanoseconds(began),
        );
        let mut track = Track::of_calls(id);
        track.push(began, Event::Cost(*context.cost));
        Self {
            id,
            tid,
            track,
            stack: Stack::default(),
            mode: Mode::new(0, level::NORMAL),
            visibility: Visibility::Full,
            calibration: Calibration::default(),
            spending: context.plan.budget().map(Spending::new),
            reviewed: began,
            counts: Vec::new(),
            counted: Vec::new(),
            muted_calls: 0,
            name: [0; 4],
            high: 0,
            has_calls: false,
            left: None,
            garbled: false,
        }
    }

    /// See [`super::ring::Sink::take_plain`].
    pub fn take_plain(&mut self, records: &[Record], context: &mut Context) -> usize {
        let table = &context.sites.table;
        let is_probe = |first: &Record| {
            let what = Entry::peek(first).what;
            what == marker::HIGH || Site::of(what, table).is_some_and(|site| site.is_probe())
        };
        let mut taken = 0;
        loop {
            taken += self.track.burst(&mut context.scribe.buffers, |burst| {
                plain::take(
                    &records[taken..],
                    table,
                    &mut self.stack,
                    &mut self.counts,
                    burst,
                )
            });
            if self.high != 0
                || self.visibility == Visibility::Off
                || !records.get(taken).is_some_and(is_probe)
            {
                return taken;
            }
            let (more, events) = probes::take(&records[taken..], table, &mut self.track);
            (taken, context.scribe.probes) = (taken + more, context.scribe.probes + events);
            if more == 0 {
                return taken;
            }
        }
    }

    fn take_call(&mut self, site: Site, entry: Entry, context: &Context) {
        if context.sites.groups[site.group as usize]
            .rank
            .at(self.mode.epoch())
            > self.mode.level()
        {
            return;
        }
        self.counts.resize(
            self.counts.len().max(site.group as usize + 1),
            Count::default(),
        );
        let count = &mut self.counts[site.group as usize];
        if count.entries == 0 {
            count.entries = 1;
            self.counted.push(site.group);
        }
        let emit = &mut |event| self.track.push(entry.time, event);
        if site.hook == hook::ENTER {
            count.entries += 1;
            self.stack.enter(site.entry(entry.what, entry.value), emit);
        } else {
            count.height = count.height.max(self.stack.exit(
                site.function,
                entry.value,
                site.hook == hook::TAIL_EXIT,
                emit,
            ));
        }
    }

    fn account_for_calls(&mut self, context: &mut Context) {
        for id in self.counted.drain(..) {
            let (count, group) = (
                std::mem::take(&mut self.counts[id as usize]),
                &mut context.sites.groups[id as usize],
            );
            let calls = u64::from(count.entries - 1);
            context.scribe.calls += calls;
            if !std::mem::replace(&mut self.has_calls, true) {
                context.member.note_calls();
            }
            if group.rank.latest == rank::MUTED {
                group.window_calls += if self.mode.level() == level::WINDOW {
                    calls
                } else {
                    0
                };
                self.muted_calls += calls;
                let ticks = calls as f64 * f64::from(context.cost.call_ps)
                    / 1000.0
                    / context.scribe.clock.ns_per_tick;
                self.reviewed.0 = self.reviewed.0.saturating_add(ticks as u64);
            } else if let Some(spending) =
                self.spending.as_mut().filter(|_| !group.kept && calls > 0)
            {
                spending.count(id, calls, count.height);
            }
        }
    }

    /// Takes any record.
    pub fn take(&mut self, entry: Entry, context: &mut Context) {
        let slot = entry.what / Record::SITE_STEP;
        let site = Site::of(entry.what, &context.sites.table).unwrap_or_default();
        match (entry.what, site.hook) {
            _ if entry.time > context.horizon => self.garbled = true,
            (marker::MODE, _) => self.change_mode(Mode(entry.value), entry.time, context),
            (marker::LEAVE, _) => {
                self.track.end_all(entry.time, Ending::Unfinished);
                self.stack.close_all(Ending::Inferred, &mut |event| {
                    self.track.push(entry.time, event)
                });
                self.left = Some(entry.time);
            }
            (marker::HIGH, _) => self.high = entry.value,
            (marker::SETUP | marker::WAIT, _) => self.delayed(entry, context),
            (what, _) if what >= marker::COUNT => {
                let value = u64::from(what & 0xffff) << 32 | u64::from(entry.value);
                self.track.push(
                    entry.time,
                    Event::Count {
                        sampler: SamplerId(what >> 16 & 0xff),
                        value,
                    },
                );
            }
            (what, _) if what >= marker::FIRST => {
                match self.name.get_mut(what.wrapping_sub(marker::NAME) as usize) {
                    Some(part) => {
                        *part = entry.value;
                        if what == marker::NAME + 3 {
                            let bytes = self.name.map(u32::to_ne_bytes).concat();
                            context.member.rename(
                                Producer::Tracer,
                                self.tid,
                                bytes.split(|&byte| byte == 0).next().unwrap_or_default(),
                            );
                        }
                    }
                    None => self.garbled = true,
                }
            }
            (_, hook::ENTER | hook::EXIT | hook::TAIL_EXIT) => self.take_call(site, entry, context),
            _ if site.is_probe() => {
                let high = std::mem::take(&mut self.high);
                context.scribe.probes += u64::from(
                    self.visibility != Visibility::Off
                        && probes::push(&mut self.track, site, entry, high),
                );
            }
            (_, hook::CALIBRATE_ENTER) => self.calibration.enter(entry.time),
            (_, hook::CALIBRATE_EXIT) => self.calibrated(entry.time, context),
            _ => match context.sites.learn(
                slot as usize,
                context.image,
                context.plan,
                context.scribe,
            ) {
                Some(()) => self.take(entry, context),
                None => self.garbled = true,
            },
        }
    }

    fn delayed(&mut self, entry: Entry, context: &Context) {
        let long = entry.value & marker::LONG != 0;
        let ticks = u64::from(entry.value & !marker::LONG) << if long { 16 } else { 0 };
        let reason = if entry.what == marker::WAIT {
            Delay::Wait
        } else {
            Delay::Setup
        };
        self.reviewed.0 = self.reviewed.0.saturating_add(ticks);
        if self.visibility != Visibility::Off {
            self.track.push(
                entry.time,
                Event::Delay {
                    reason,
                    ns: context.scribe.clock.span_ns(ticks) as u64,
                },
            );
        }
    }

    fn calibrated(&mut self, time: Ticks, context: &mut Context) {
        if self.calibration.exit(time) {
            let cost = self.calibration.cost(context.scribe.clock.ns_per_tick);
            *context.cost = cost;
            self.track.push(time, Event::Cost(cost));
            let ns = u64::from(cost.call_ps) * CALIBRATION_CALLS as u64 / 1000;
            self.track.push(
                time,
                Event::Delay {
                    reason: Delay::Setup,
                    ns,
                },
            );
        }
    }

    pub fn change_mode(&mut self, mode: Mode, time: Ticks, context: &mut Context) {
        self.account_for_calls(context);
        let mode = if context.over {
            Mode::new(mode.epoch(), level::OFF)
        } else {
            mode
        };
        let since = std::mem::replace(&mut self.mode, mode).epoch();
        let was_off =
            mode.level() == level::OFF || context.sites.off.was(true, since, mode.epoch());
        // The thread may have slept through whole epochs, so what counts is whether a function was
        // muted at any time since. Its call is known to have lasted only until the last event.
        let last = if context.over {
            time
        } else {
            self.track.last()
        };
        let is_hidden = |group: u32| {
            was_off
                || context.sites.groups[group as usize]
                    .rank
                    .was(rank::MUTED, since, mode.epoch())
        };
        self.stack
            .forget(is_hidden, &mut |event| self.track.push(last, event));
        if was_off {
            self.track.end_all(last, Ending::Unseen);
        }
        let visibility = match mode.level() {
            level::OFF => Visibility::Off,
            level::NORMAL if context.sites.any_muted.at(mode.epoch()) => Visibility::Partial,
            _ => Visibility::Full,
        };
        if std::mem::replace(&mut self.visibility, visibility) != visibility {
            self.track.push(time, Event::Visibility(visibility));
        }
    }

    /// `events` were dropped, up to `time`.
    pub fn lose(&mut self, events: u64, time: Ticks, scribe: &mut Scribe) {
        let last = self.track.last();
        self.stack
            .close_all(Ending::Unseen, &mut |event| self.track.push(last, event));
        self.track.end_all(last, Ending::Unseen);
        self.track.push(time, Event::Lost { events });
        self.reviewed.0 = self
            .reviewed
            .0
            .saturating_add(time.0.saturating_sub(last.0));
        scribe.lost_events = scribe.lost_events.saturating_add(events);
    }

    /// Accounts for the records so far.
    pub fn review(&mut self, context: &mut Context) -> Option<Verdict> {
        self.account_for_calls(context);
        let scribe = &mut *context.scribe;
        if scribe.builder.is_due(&self.track) {
            self.write(scribe);
        }
        if std::mem::take(&mut self.garbled) {
            context.image.warn_of_scribbling(&scribe.builder);
        }
        if std::mem::take(&mut self.stack.overflowed) {
            scribe.builder.warn(
                true,
                format!(
                    "calls nested over {} deep are counted but not timed",
                    recording::MAX_DEPTH - 1
                ),
            );
        }
        let elapsed = self.track.last().0.saturating_sub(self.reviewed.0);
        self.reviewed = self.track.last();
        self.spending.as_mut()?.review(
            scribe.clock.span_ns(elapsed),
            f64::from(context.cost.call_ps) / 1000.0,
        )
    }

    /// Writes out the thread, which ended by `time` at the latest.
    pub fn end(mut self, time: Ticks, context: &mut Context) {
        self.review(context);
        let time = self.left.unwrap_or(time);
        self.stack.close_all(Ending::Unfinished, &mut |event| {
            self.track.push(time, event)
        });
        self.track.end_all(time, Ending::Unfinished);
        context.member.end_thread(
            self.tid,
            self.id,
            context.scribe.clock.map.nanoseconds(time),
        );
        self.write(context.scribe);
    }

    pub fn write(&mut self, scribe: &mut Scribe) {
        scribe.write(&mut self.track, self.stack.open_calls());
    }
}
