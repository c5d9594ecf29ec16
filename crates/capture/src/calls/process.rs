//! One traced process image, with its rings and the threads that write to them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use taillight_recording::{self as recording, Definition, Event, HookCost, Level, Ticks, Track};
use taillight_runtime::abi::{Failures, Mode, level};

use super::image::Image;
use super::lane::{BATCH, Lane};
use super::muting::Muter;
use super::ring::RingReader;
use super::scout;
use super::sites::Sites;
use super::thread::{Context, Thread};
use super::tracer::Plan;
use crate::archive::Archive;
use crate::clock;

/// How long an interrupted hook has to fill its slot.
const HOLE_NS: f64 = 100e6;
/// Records are taken as sound if they are at most this far in the future.
const HORIZON_NS: f64 = 10e9;

pub struct Process {
    pub image: Arc<Image>,
    definition: recording::Process,
    lanes: Vec<Lane>,
    sites: Sites,
    muter: Muter,
    cost: HookCost,

    over: bool,
}

impl Process {
    pub fn new(
        image: Arc<Image>,
        command: Vec<String>,
        began_ns: u64,
        level: u32,
        plan: &Plan,
        archive: &mut Archive,
    ) -> Self {
        let id = archive.new_process();
        let definition = recording::Process { id, pid: image.pid, command, began_ns, ended_ns: None, cut_short: false };
        archive.define(Definition::Process(definition.clone()));
        let control = recording::Thread {
            id: archive.new_thread(),
            process: id,
            tid: 0,
            name: "taillight".into(),
            control: true,
        };
        let muter = Muter::new(Track::new(control.id), plan.settings.budget, level, archive.clock.now(), began_ns);
        archive.define(Definition::Thread(control));
        Self {
            image,
            definition,
            lanes: Vec::new(),
            sites: Sites::new(level == level::OFF),
            muter,
            cost: HookCost::default(),

            over: false,
        }
    }

    pub fn add_ring(&mut self, reader: RingReader) {
        self.lanes.push(Lane::new(reader));
    }

    fn parts<'a>(
        &'a mut self,
        plan: &'a Plan,
        archive: &'a mut Archive,
    ) -> (&'a mut Vec<Lane>, &'a mut Muter, Context<'a>) {
        let horizon = Ticks(archive.clock.now().0 + (HORIZON_NS / archive.clock.ns_per_tick) as u64);

        let context = Context {
            image: &self.image,
            plan,
            sites: &mut self.sites,
            cost: &mut self.cost,
            archive,
            horizon,
            over: self.over,
        };
        (&mut self.lanes, &mut self.muter, context)
    }

    /// Reads each ring once, and acts on what it cost. Returns the most records that one ring had.
    pub fn poll(&mut self, plan: &Plan, archive: &mut Archive) -> Option<usize> {
        let (now, now_ns, id) = (archive.clock.now(), clock::now_ns(), self.definition.id);
        let overdue = Ticks(now.0.saturating_sub((HOLE_NS / archive.clock.ns_per_tick) as u64));
        // Before reading, so that what the request brought is in the rings.
        let replied = self.muter.has_reply(self.image.control());
        let (lanes, muter, mut context) = self.parts(plan, archive);
        let mut most = 0;
        lanes.retain_mut(|lane| {
            if lane.reader.is_retired() {
                lane.close(now, id, &mut context);
                return false;
            }
            let count = lane.read(overdue, id, &mut context);
            most = most.max(count);
            if let Some(budget) = plan.budget().filter(|_| count >= BATCH && muter.is_idle()) {
                muter.overspent(scout::hot_groups(&lane.reader, budget, &mut context).unwrap_or_default(), 0.0, now_ns);
            }
            if let Some(verdict) =
                lane.thread.as_mut().filter(|_| count > 0).and_then(|thread| thread.review(&mut context))
            {
                muter.overspent(verdict.mute, verdict.debt_ns, now_ns);
            }
            true
        });
        let caught_up = most < BATCH;
        self.steer(replied, caught_up, plan, archive, now_ns);
        caught_up.then_some(most)
    }

    fn steer(&mut self, replied: bool, caught_up: bool, plan: &Plan, archive: &mut Archive, now_ns: u64) {
        let image = self.image.clone();
        let level = plan.level_at(now_ns);
        if replied {
            let muted_calls = self.threads().map(|thread| std::mem::take(&mut thread.muted_calls)).max().unwrap_or(0);
            let call_ns = f64::from(self.cost.call_ps) / 1000.0;
            self.muter.settle(image.control(), &mut self.sites, muted_calls, call_ns, &archive.clock, now_ns);
        }
        if caught_up && !self.over && plan.is_over(now_ns) {
            // A thread that makes few calls would not notice for a long time.
            self.over = true;
            let now = archive.clock.now();
            let (lanes, muter, mut context) = self.parts(plan, archive);
            muter.track.push(now, Event::Level(Level::Off));
            for thread in lanes.iter_mut().filter_map(|lane| lane.thread.as_mut()) {
                thread.change_mode(Mode::new(0, level::OFF), now, &mut context);
            }
        }
        if level == level::OFF {
            self.sites.catch_up(&image, plan, archive);
        }
        self.muter.request(image.control(), &mut self.sites, level, caught_up, now_ns);
    }

    fn threads(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.lanes.iter_mut().filter_map(|lane| lane.thread.as_mut())
    }

    /// Writes out what is pending.
    pub fn flush(&mut self, archive: &mut Archive) {
        let pid = self.image.pid;
        for thread in self.threads().filter(|thread| thread.track.pending() > 0) {
            // Most programs name a thread after it has started.
            if let Ok(name) = std::fs::read(format!("/proc/{pid}/task/{}/comm", thread.definition.tid)) {
                thread.rename(name.strip_suffix(b"\n").unwrap_or(&name), archive);
            }
            thread.write(archive);
        }
        archive.write(&mut self.muter.track, []);
        self.explain_failures(archive);
    }

    fn explain_failures(&self, archive: &mut Archive) {
        if !self.image.is_intact() {
            return self.image.warn_of_scribbling(archive);
        }
        let (control, pid) = (self.image.control(), self.image.pid);
        if let Some(why) = failure(&control.reply.no_agent) {
            archive.warn(false, format!("process {pid} could not start the thread that mutes functions ({why}), so --budget, --delay and --duration could not change its code"));
        }
        let check = "are muted by a check in the hook, whose few nanoseconds a call stay in their callers' times";
        if let Some(why) = failure(&control.reply.unwritable) {
            archive
                .warn(false, format!("the code of process {pid} cannot be patched ({why}), so its functions {check}"));
        } else if self.muter.checks_in_hook {
            archive
                .warn(false, format!("some hook calls in process {pid} cannot be patched, so those functions {check}"));
        }
        if control.homeless.load(Relaxed) > 0 {
            archive.warn(
                true,
                format!(
                    "process {pid} has more hook call sites than Taillight can hold, and calls at the rest are missing"
                ),
            );
        }
    }

    /// Reads the rest. `gone` says that the image has ended, and is not just being left.
    pub fn end(mut self, gone: bool, plan: &Plan, archive: &mut Archive) -> recording::Process {
        archive.clock.sync();
        let (now, id) = (archive.clock.now(), self.definition.id);
        let exited = Some(Ticks(self.image.control().exited.load(Acquire))).filter(|&time| time.0 != 0 && time <= now);
        let ended = exited.unwrap_or(now);
        let (lanes, _, mut context) = self.parts(plan, archive);
        lanes.drain(..).for_each(|mut lane| lane.close(ended, id, &mut context));
        if self.muter.has_reply(self.image.control()) {
            self.muter.settle(self.image.control(), &mut self.sites, 0, 0.0, &archive.clock, clock::now_ns());
        }
        self.muter.track.push(ended, Event::Level(Level::Off));
        self.flush(archive);

        if gone {
            self.definition.ended_ns = Some(archive.clock.map.nanoseconds(ended));
            self.definition.cut_short = exited.is_none();
            archive.define(Definition::Process(self.definition.clone()));
        }
        self.definition
    }
}

/// The last reason, if it ever failed.
pub fn failure(failures: &Failures) -> Option<std::io::Error> {
    (failures.count.load(Relaxed) > 0).then(|| std::io::Error::from_raw_os_error(failures.errno.load(Relaxed)))
}
