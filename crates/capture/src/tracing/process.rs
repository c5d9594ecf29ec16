//! One traced process image, with its rings and the threads that write to them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use taillight_recording::{Event, HookCost, Ticks, TraceLevel, Track};
use taillight_runtime::abi::{Failures, Mode, level};

use super::image::Image;
use super::lane::{BATCH, Lane};
use super::muting::Muter;
use super::ring::RingReader;
use super::scout;
use super::scribe::Scribe;
use super::sites::Sites;
use super::thread::{Context, Thread};
use super::tracer::Plan;
use crate::sys;
use taillight_builder::builder::RecordingBuilder;
use taillight_builder::tasks::{ProcessEntry, Producer};
use taillight_builder::{clock, procfs};

/// How long an interrupted hook has to fill its slot.
const HOLE_NS: f64 = 100e6;
/// Records are taken as sound if they are at most this far in the future.
const HORIZON_NS: f64 = 10e9;

pub struct Process {
    pub image: Arc<Image>,
    member: Arc<ProcessEntry>,
    lanes: Vec<Lane>,
    sites: Sites,
    muter: Muter,
    cost: HookCost,
    over: bool,
    /// Its records have been read up to this time.
    pub read_until: Ticks,
}

impl Process {
    pub fn new(
        image: Arc<Image>,
        member: Arc<ProcessEntry>,
        began_ns: u64,
        level: u32,
        plan: &Plan,
        scribe: &mut Scribe,
    ) -> Self {
        let muter = Muter::new(
            Track::of_calls(member.control_track()),
            plan.settings.budget,
            level,
            scribe.clock.now(),
            began_ns,
        );
        Self {
            image,
            member,
            lanes: Vec::new(),
            sites: Sites::new(level == level::OFF),
            muter,
            cost: HookCost::default(),
            over: false,
            read_until: scribe.clock.now(),
        }
    }

    pub fn add_ring(&mut self, reader: RingReader) {
        self.lanes.push(Lane::new(reader));
    }

    fn parts<'a>(
        &'a mut self,
        plan: &'a Plan,
        scribe: &'a mut Scribe,
    ) -> (&'a mut Vec<Lane>, &'a mut Muter, Context<'a>) {
        let horizon = Ticks(scribe.clock.now().0 + (HORIZON_NS / scribe.clock.ns_per_tick) as u64);

        let context = Context {
            image: &self.image,
            member: &self.member,
            plan,
            sites: &mut self.sites,
            cost: &mut self.cost,
            scribe,
            horizon,
            over: self.over,
        };
        (&mut self.lanes, &mut self.muter, context)
    }

    /// Reads each ring once, and acts on what it cost. Returns the most records that one ring had.
    pub fn poll(&mut self, plan: &Plan, scribe: &mut Scribe) -> usize {
        let (now, now_ns) = (scribe.clock.now(), clock::now_ns());
        let overdue = Ticks(
            now.0
                .saturating_sub((HOLE_NS / scribe.clock.ns_per_tick) as u64),
        );
        // Before reading, so that what the request brought is in the rings.
        let replied = self.muter.has_reply(self.image.control());
        let (lanes, muter, mut context) = self.parts(plan, scribe);
        let (mut most, mut read_until) = (0, now);
        lanes.retain_mut(|lane| {
            if lane.reader.is_retired() {
                lane.close(now, &mut context);
                return false;
            }
            let count = lane.read(overdue, &mut context);
            most = most.max(count);
            if let Some(thread) = lane.thread.as_ref().filter(|_| count >= BATCH) {
                read_until = read_until.min(thread.track.last());
            }
            if let Some(budget) = plan.budget().filter(|_| count >= BATCH && muter.is_idle()) {
                muter.overspent(
                    scout::hot_groups(&lane.reader, budget, &mut context).unwrap_or_default(),
                    0.0,
                    now_ns,
                );
            }
            if let Some(verdict) = lane
                .thread
                .as_mut()
                .filter(|_| count > 0)
                .and_then(|thread| thread.review(&mut context))
            {
                muter.overspent(verdict.mute, verdict.debt_ns, now_ns);
            }
            true
        });
        self.read_until = read_until;
        let caught_up = most < BATCH;
        self.steer(replied, caught_up, plan, scribe, now_ns);
        most
    }

    fn steer(
        &mut self,
        replied: bool,
        caught_up: bool,
        plan: &Plan,
        scribe: &mut Scribe,
        now_ns: u64,
    ) {
        let image = self.image.clone();
        let level = plan.level_at(now_ns);
        if replied {
            let muted_calls = self
                .threads()
                .map(|thread| std::mem::take(&mut thread.muted_calls))
                .max()
                .unwrap_or(0);
            let call_ns = f64::from(self.cost.call_ps) / 1000.0;
            self.muter.settle(
                image.control(),
                &mut self.sites,
                muted_calls,
                call_ns,
                &scribe.clock,
                now_ns,
            );
        }
        if caught_up && !self.over && plan.is_over(now_ns) {
            // A thread that makes few calls would not notice for a long time.
            self.over = true;
            let now = scribe.clock.now();
            let (lanes, muter, mut context) = self.parts(plan, scribe);
            muter.track.push(now, Event::Level(TraceLevel::Off));
            for thread in lanes.iter_mut().filter_map(|lane| lane.thread.as_mut()) {
                thread.change_mode(Mode::new(0, level::OFF), now, &mut context);
            }
        }
        if level == level::OFF {
            self.sites.catch_up(&image, plan, scribe);
        }
        self.muter
            .request(image.control(), &mut self.sites, level, caught_up, now_ns);
    }

    fn threads(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.lanes
            .iter_mut()
            .filter_map(|lane| lane.thread.as_mut())
    }

    /// Writes out what is pending.
    pub fn flush(&mut self, scribe: &mut Scribe) {
        let (pid, member) = (self.image.pid, self.member.clone());
        for thread in self.threads().filter(|thread| thread.track.pending() > 0) {
            // Most programs name a thread after it has started.
            if let Some(status) = procfs::status(pid, thread.tid) {
                member.rename(Producer::Tracer, thread.tid, &status.name);
            }
            thread.write(scribe);
        }
        scribe.write(&mut self.muter.track, []);
        self.explain_failures(&scribe.builder);
    }

    fn explain_failures(&self, builder: &RecordingBuilder) {
        if !self.image.is_intact() {
            return self.image.warn_of_scribbling(builder);
        }
        let (control, pid) = (self.image.control(), self.image.pid);
        if let Some(why) = failure(&control.reply.no_agent) {
            builder.warn(false, format!("process {pid} could not start the thread that mutes functions ({why}), so --budget, --delay and --duration could not change its code"));
        }
        let check = "are muted by a check in the hook, whose few nanoseconds a call stay in their callers' times";
        if let Some(why) = failure(&control.reply.unwritable) {
            builder.warn(
                false,
                format!(
                    "the code of process {pid} cannot be patched ({why}), so its functions {check}"
                ),
            );
        } else if self.muter.checks_in_hook {
            builder.warn(
                false,
                format!(
                    "some hook calls in process {pid} cannot be patched, so those functions {check}"
                ),
            );
        }
        if let Some(why) = failure(&control.uncounted) {
            builder.warn(false, format!("--keep functions lack exact counts, because their threads could not read a counter: {why}. That needs a free hardware counter, and rdpmc to be allowed"));
        }
        if control.homeless.load(Relaxed) > 0 {
            builder.warn(
                true,
                format!(
                    "process {pid} has more hook call sites or probes than Taillight can hold, and the rest are missing"
                ),
            );
        }
    }

    /// Reads the rest. `gone` says that the image has ended, and is not just being left.
    pub fn end(mut self, gone: bool, plan: &Plan, scribe: &mut Scribe) {
        scribe.clock.sync();
        let now = scribe.clock.now();
        let exited = Some(Ticks(self.image.control().exited.load(Acquire)))
            .filter(|&time| time.0 != 0 && time <= now);
        let ended = exited.unwrap_or(now);
        let (lanes, _, mut context) = self.parts(plan, scribe);
        lanes
            .drain(..)
            .for_each(|mut lane| lane.close(ended, &mut context));
        if self.muter.has_reply(self.image.control()) {
            self.muter.settle(
                self.image.control(),
                &mut self.sites,
                0,
                0.0,
                &scribe.clock,
                clock::now_ns(),
            );
        }
        self.muter.track.push(ended, Event::Level(TraceLevel::Off));
        self.flush(scribe);

        if gone {
            self.member
                .end(scribe.clock.map.nanoseconds(ended), exited.is_none());
        } else {
            // Its agent then sees at once that the recorder has gone.
            sys::wake(&self.image.control().request.number);
        }
    }
}

/// The last reason, if it ever failed.
pub fn failure(failures: &Failures) -> Option<std::io::Error> {
    (failures.count.load(Relaxed) > 0)
        .then(|| std::io::Error::from_raw_os_error(failures.errno.load(Relaxed)))
}
