//! Turns one thread's records into the events of its track, and charges its calls to the budget.
//!
//! The records come in batches. Each record goes through [`TracedThread::take_fast`] or, failing
//! that, [`TracedThread::take_one`]. [`TracedThread::finish_batch`] then does the accounting.
//!
//! Terms:
//! - The runtime is Taillight's library inside the target.
//! - To mute a function is to stop tracing its calls, to save overhead.
//! - A group is all the functions of one name in one module, which are muted together.
//! - A window is a short period in which muted functions are traced again.
//! - A process starts a new epoch whenever the recorder changes what is traced.
//! - A track is one thread's calls, or its samples, in the recording.
//! - A chunk is a run of one thread's events, stored as a unit.

use taillight_builder::tasks::Producer;
use taillight_recording::{
    Delay, Ending, Event, MAX_DEPTH, SamplerId, SpanStep, Step, ThreadId, Ticks, Track, Visibility,
};
use taillight_runtime::abi::{CALIBRATION_CALLS, Mode, Record, hook, level, marker, mute_level};

use super::calibration::Calibration;
use super::context::{DrainContext, call_ns, charged_call_ns};
use super::fast_path::{self, CallCounter};
use super::labels::LabelText;
use super::probes;
use super::system_calls::SystemCallTrack;
use super::values::ValueParts;
use crate::tracing::muting::budget::{MuteDecision, OverheadBucket};
use crate::tracing::plan::SYSTEM_CALL_SHARE;
use crate::tracing::ring::RawEvent;
use crate::tracing::shadow_stack::ShadowStack;
use crate::tracing::sites::table::{Site, site_index};
use crate::tracing::writer::TraceWriter;

/// A thread's name comes in this many markers, of four bytes each.
const NAME_PARTS: usize = 4;
const LAST_NAME_MARKER: u32 = marker::NAME + NAME_PARTS as u32 - 1;
const LAST_VALUE_MARKER: u32 = marker::UNREADABLE + u8::MAX as u32;
/// A delay with [`marker::LONG`] set is in units of two to this power of ticks.
const LONG_DELAY_SHIFT: u32 = 16;

/// The recorder's state for one thread of the target.
pub struct TracedThread {
    /// The thread's id in the recording.
    id: ThreadId,
    /// The thread's id in the kernel.
    pub tid: u32,
    pub track: Track,
    system_calls: SystemCallTrack,
    stack: ShadowStack,
    /// The epoch and trace level under which the thread wrote the records now being read.
    mode: Mode,
    /// How many of the thread's calls the track now shows.
    visibility: Visibility,
    calibration: Calibration,
    /// `None` if the recording has no budget.
    bucket: Option<OverheadBucket>,
    /// The time from which the bucket has yet to be refilled.
    refill_from: Ticks,
    /// Calls that are not yet charged, by group.
    counters: Vec<CallCounter>,
    /// The groups whose counters are active, which are known to be recorded in this mode.
    active_groups: Vec<u32>,
    /// Recorded calls of muted functions: in a window, or before the mute took effect.
    /// The process resets this after each change of what is traced.
    pub muted_calls: u64,
    name_parts: [u32; NAME_PARTS],
    value_parts: ValueParts,
    label: LabelText,
    /// The high half of the next probe's value, or call's.
    probe_high_half: u32,
    /// Whether the task registry has been told that this thread records calls through hooks.
    has_hooked_calls: bool,
    /// When the thread said that it was ending.
    pub exited: Option<Ticks>,
    /// Whether this batch had a record that the runtime cannot have written.
    saw_corruption: bool,
}

impl TracedThread {
    pub fn new(tid: u32, began: Ticks, context: &mut DrainContext) -> Self {
        let began_ns = context.writer.clock.map.nanoseconds(began);
        let id = context.task.thread(Producer::Tracer, tid, began_ns);
        let mut track = Track::of_calls(id);
        track.push(began, Event::Cost(*context.hook_cost));
        Self {
            id,
            tid,
            track,
            system_calls: SystemCallTrack::new(id),
            stack: ShadowStack::default(),
            mode: Mode {
                generation: 0,
                epoch: 0,
                level: level::NORMAL,
            },
            visibility: Visibility::Full,
            calibration: Calibration::default(),
            bucket: context.plan.budget().map(OverheadBucket::new),
            refill_from: began,
            counters: Vec::new(),
            active_groups: Vec::new(),
            muted_calls: 0,
            name_parts: [0; NAME_PARTS],
            value_parts: ValueParts::default(),
            label: LabelText::default(),
            probe_high_half: 0,
            has_hooked_calls: false,
            exited: None,
            saw_corruption: false,
        }
    }

    /// Takes and erases records by the fast paths for calls and for probes, in turn, until one
    /// record suits neither. Returns how many records were taken.
    pub fn take_fast(&mut self, records: &[Record], context: &mut DrainContext) -> usize {
        let table = &context.sites.table;
        let mut taken = 0;
        loop {
            taken += self.track.burst(&mut context.writer.buffers, |burst| {
                let rest = &records[taken..];
                fast_path::take_calls(rest, table, &mut self.stack, &mut self.counters, burst)
            });
            let can_take_probe = self.probe_high_half == 0
                && self.visibility != Visibility::Off
                && records
                    .get(taken)
                    .is_some_and(|next| probes::starts_probe(next, table));
            if !can_take_probe {
                return taken;
            }
            let probes = probes::take_probes(&records[taken..], table, &mut self.track);
            if probes.records == 0 {
                return taken;
            }
            taken += probes.records;
            context.writer.probes += probes.events;
        }
    }

    /// The slow path, which takes any record.
    pub fn take_one(&mut self, event: RawEvent, context: &mut DrainContext) {
        if event.time > context.latest_valid_time {
            self.saw_corruption = true;
        } else if event.what >= marker::FIRST {
            self.take_marker(event, context);
        } else if let Some(site) = context.resolved_site(event.what) {
            match site.hook {
                hook::ENTER | hook::EXIT | hook::TAIL_EXIT | hook::TAIL_CALL => {
                    self.take_call(site, event, context)
                }
                hook::CALIBRATE_ENTER => self.calibration.enter(event.time),
                hook::CALIBRATE_EXIT => self.take_calibration_exit(event.time, context),
                _ => self.take_probe(site, event, context),
            }
        } else {
            self.saw_corruption = true;
        }
    }

    fn take_marker(&mut self, event: RawEvent, context: &mut DrainContext) {
        let RawEvent { time, what, value } = event;
        match what {
            marker::MODE => self.change_mode(Mode::unpack(value.into()), time, context),
            marker::LEAVE => {
                self.track.end_all(time, Ending::Unfinished);
                self.close_open_calls(time, Ending::Inferred);
                self.exited = Some(time);
            }
            marker::HIGH => self.probe_high_half = value,
            marker::SETUP => self.take_delay(Delay::Setup, event, context),
            marker::WAIT => self.take_delay(Delay::Wait, event, context),
            marker::NAME..=LAST_NAME_MARKER => {
                self.name_parts[(what - marker::NAME) as usize] = value;
                if what == LAST_NAME_MARKER {
                    let bytes = self.name_parts.map(u32::to_ne_bytes).concat();
                    let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
                    context.task.rename(Producer::Tracer, self.tid, name);
                }
            }
            marker::TEXT => self.value_parts.take_text(value),
            marker::VALUE..=LAST_VALUE_MARKER => {
                let high_half = std::mem::take(&mut self.probe_high_half);
                let taken =
                    (self.value_parts).take_value(event, high_half, &mut self.track, context);
                self.saw_corruption |= taken.is_none();
            }
            marker::SYSTEM_RETURN => {
                // A thread that mostly sleeps would otherwise spend its whole budget on its few requests.
                let slept_ticks = self.system_calls.take_return(event, context);
                self.exclude_from_refill(slept_ticks);
                self.charge_system_call(time, context);
            }
            marker::SYSTEM_CALL_GAP => self.system_calls.begin_gap(time),
            marker::THIRD_ARGUMENT
            | marker::FIRST_ARGUMENT..marker::COUNT
            | marker::STACK_WORD.. => {
                if self.visibility != Visibility::Off {
                    self.saw_corruption |= self.system_calls.take(event, context).is_none();
                }
            }
            marker::COUNT.. => {
                // `what` also holds the counter's sampler, and bits 32 to 47 of the count.
                let sampler = SamplerId(what >> 16 & 0xff);
                let value = u64::from(what & 0xffff) << 32 | u64::from(value);
                self.track.push(time, Event::Count { sampler, value });
            }
            _ => self.saw_corruption = true,
        }
    }

    /// Charges the hooks of one system call to the functions' budget. If a call is open, also records their
    /// cost as a delay, so that analysis can subtract it.
    fn charge_system_call(&mut self, time: Ticks, context: &DrainContext) {
        /// The slow path costs about this many times the fast one.
        const SLOW_PATH_FACTOR: f64 = 4.0;
        let budget_ns = SYSTEM_CALL_SHARE * context.plan.system_call_spacing_ns();
        self.exclude_from_refill((budget_ns / context.writer.clock.ns_per_tick) as u64);
        if self.stack.open_calls().next().is_some() {
            let reason = Delay::SystemCall;
            let ns = (SLOW_PATH_FACTOR * call_ns(*context.hook_cost)) as u64;
            self.track.push(time, Event::Delay { reason, ns });
        }
    }

    /// Takes an entry or an exit, and lets the fast path take the group's further records.
    fn take_call(&mut self, site: Site, event: RawEvent, context: &mut DrainContext) {
        let group = context.sites.group(site.group);
        // A group is recorded while its mute level is at most the thread's trace level.
        if group.mute_level.at(self.mode.epoch) > self.mode.level {
            if site.hook == hook::ENTER && group.stub.is_some() && self.mode.level != level::OFF {
                *context
                    .sites
                    .stubs
                    .late_calls
                    .entry(site.group)
                    .or_default() += 1;
            }
            return;
        }
        let index = site.group as usize;
        if self.counters.len() <= index {
            self.counters.resize(index + 1, CallCounter::default());
        }
        let counter = &mut self.counters[index];
        if !counter.is_active() {
            *counter = CallCounter::ACTIVE;
            self.active_groups.push(site.group);
        }
        let emit = &mut |output| self.track.push(event.time, output);
        if site.hook == hook::ENTER {
            counter.note_entry();
            self.stack
                .enter(site.call_entry(event.what, event.value), emit);
        } else if !(is_traced_tail_call(site, event, self.mode, context)
            && self.stack.tail_call(site.call_exit(event.value)))
        {
            let height = self.stack.exit(site.call_exit(event.value), emit);
            counter.note_exit(height);
        }
    }

    fn take_probe(&mut self, site: Site, event: RawEvent, context: &mut DrainContext) {
        let high_half = std::mem::take(&mut self.probe_high_half);
        let value = u64::from(high_half) << 32 | u64::from(event.value);
        let step = match site.hook {
            hook::LABEL_TEXT => return self.label.add_piece(value),
            hook::REQUEST_LABEL => Step::Label,
            hook::TRACING_LABEL => Step::Span(SpanStep::Label),
            _ => {
                let is_pushed = self.visibility != Visibility::Off
                    && probes::push_event(&mut self.track, site, event, high_half);
                return context.writer.probes += u64::from(is_pushed);
            }
        };
        let TraceWriter {
            labels, builder, ..
        } = context.writer;
        if self.visibility != Visibility::Off
            && let Some(label) = self.label.text().and_then(|text| labels.id(text, builder))
        {
            let label = Event::Request {
                step,
                name: site.function,
                stage: label,
                id: value,
            };
            self.track.push(event.time, label);
        }
        self.label.clear();
    }

    /// Takes a marker that says how long the runtime held the thread up.
    fn take_delay(&mut self, reason: Delay, event: RawEvent, context: &DrainContext) {
        let mut ticks = u64::from(event.value & !marker::LONG);
        if event.value & marker::LONG != 0 {
            ticks <<= LONG_DELAY_SHIFT;
        }
        self.exclude_from_refill(ticks);
        if self.visibility != Visibility::Off {
            let ns = context.writer.clock.ticks_to_ns(ticks) as u64;
            self.track.push(event.time, Event::Delay { reason, ns });
        }
    }

    /// At the end of a round of calibration, records the new cost and the time that the round took.
    fn take_calibration_exit(&mut self, time: Ticks, context: &mut DrainContext) {
        let round_is_complete = self.calibration.exit(time);
        if round_is_complete {
            let cost = self.calibration.cost(context.writer.clock.ns_per_tick);
            *context.hook_cost = cost;
            self.track.push(time, Event::Cost(cost));
            let reason = Delay::Setup;
            let ns = u64::from(cost.call_ps) * CALIBRATION_CALLS as u64 / 1000;
            self.track.push(time, Event::Delay { reason, ns });
        }
    }

    /// Moves the thread to a new epoch or trace level, and gives up on the exits that it may have missed.
    pub fn change_mode(&mut self, mut mode: Mode, time: Ticks, context: &mut DrainContext) {
        self.charge_calls(context);
        if context.duration_is_over {
            mode.level = level::OFF;
        }
        let old_epoch = self.mode.epoch;
        let new_epoch = mode.epoch;
        self.mode = mode;

        // The thread may have slept through whole epochs, so what counts is whether a function was
        // muted in any of them. Its call is known to have lasted only until the track's last event.
        let sites = &*context.sites;
        let was_off =
            mode.level == level::OFF || sites.tracing_off.was_ever(true, old_epoch, new_epoch);
        let was_muted = |group: u32| {
            let history = &sites.group(group).mute_level;
            let was_at = |level| history.was_ever(level, old_epoch, new_epoch);
            was_off || was_at(mute_level::MUTED) || was_at(mute_level::SKIPPED)
        };
        let close_time = if context.duration_is_over {
            time
        } else {
            self.track.last()
        };
        self.stack
            .abandon_exits(was_muted, &mut |event| self.track.push(close_time, event));
        let any_muted = sites.any_muted.at(new_epoch);
        if was_off {
            self.track.end_all(close_time, Ending::Unseen);
            self.system_calls.end(context);
            self.system_calls.begin_gap(close_time);
        }

        let visibility = match mode.level {
            level::OFF => Visibility::Off,
            level::NORMAL if any_muted => Visibility::Partial,
            _ => Visibility::Full,
        };
        if visibility != self.visibility {
            self.visibility = visibility;
            self.track.push(time, Event::Visibility(visibility));
        }
    }

    /// Records that the thread dropped `events` up to `time`. No call or span stays open across the gap.
    pub fn record_loss(&mut self, events: u64, time: Ticks, writer: &mut TraceWriter) {
        let last_event = self.track.last();
        self.close_open_calls(last_event, Ending::Unseen);
        self.track.end_all(last_event, Ending::Unseen);
        self.track.push(time, Event::Lost { events });
        self.label.note_loss();
        self.system_calls.begin_gap(self.system_calls.track.last());
        self.exclude_from_refill(time.0.saturating_sub(last_event.0));
        writer.lost_events = writer.lost_events.saturating_add(events);
    }

    fn close_open_calls(&mut self, time: Ticks, ending: Ending) {
        self.stack
            .close_all(ending, &mut |event| self.track.push(time, event));
    }

    /// Keeps `ticks` from earning the bucket credit, because they are not known to be the program's own.
    fn exclude_from_refill(&mut self, ticks: u64) {
        self.refill_from.0 = self.refill_from.0.saturating_add(ticks);
    }

    /// Moves the counted calls to the totals and the bucket, and deactivates every counter.
    fn charge_calls(&mut self, context: &mut DrainContext) {
        if !self.has_hooked_calls && !self.active_groups.is_empty() {
            let mut groups = self.active_groups.iter();
            self.has_hooked_calls = groups.any(|&id| context.sites.group(id).stub.is_none());
            context.task.mark_calls(!self.has_hooked_calls);
        }
        let mut muted_calls = 0;
        for id in self.active_groups.drain(..) {
            let counter = std::mem::take(&mut self.counters[id as usize]);
            let calls = counter.calls();
            context.writer.calls += calls;
            let group = &mut context.sites.groups[id as usize];
            group.height = group.height.max(counter.height);
            if group.is_muted() || group.is_removed {
                muted_calls += calls;
                if self.mode.level == level::WINDOW {
                    group.window_calls += calls;
                }
            } else if !group.is_kept
                && calls > 0
                && let Some(bucket) = &mut self.bucket
            {
                bucket.add_calls(id, calls, counter.height);
            }
        }
        // Muted functions' hooks are paid from the windows' part of the budget, not from the bucket.
        self.muted_calls += muted_calls;
        let muted_hooks_ns = muted_calls as f64 * call_ns(*context.hook_cost);
        self.exclude_from_refill((muted_hooks_ns / context.writer.clock.ns_per_tick) as u64);
    }

    /// Does the accounting for the records taken so far, and writes a chunk if one is due.
    /// Returns the functions to mute, if the thread is over its budget.
    pub fn finish_batch(&mut self, context: &mut DrainContext) -> Option<MuteDecision> {
        self.charge_calls(context);
        let writer = &mut *context.writer;
        if writer.builder.is_due(&self.track) || writer.builder.is_due(&self.system_calls.track) {
            self.write_chunk(writer);
        }
        if std::mem::take(&mut self.saw_corruption) {
            context.image.warn_of_corruption(&writer.builder);
        }
        if std::mem::take(&mut self.stack.overflowed) {
            let limit = MAX_DEPTH - 1;
            let text = format!("calls nested over {limit} deep are counted but not timed");
            writer.builder.warn_incomplete(text);
        }
        let elapsed_ticks = self.track.last().0.saturating_sub(self.refill_from.0);
        self.refill_from = self.refill_from.clamp(self.track.last(), self.last_event());
        let bucket = self.bucket.as_mut()?;
        bucket.update(
            writer.clock.ticks_to_ns(elapsed_ticks),
            charged_call_ns(*context.hook_cost, context.sites),
        )
    }

    /// Closes what is open and writes the last chunk. The thread had ended by `latest_end`.
    pub fn end(mut self, latest_end: Ticks, context: &mut DrainContext) {
        self.finish_batch(context);
        let time = self.exited.unwrap_or(latest_end);
        self.close_open_calls(time, Ending::Unfinished);
        self.track.end_all(time, Ending::Unfinished);
        self.system_calls.end(context);
        let ended_ns = context.writer.clock.map.nanoseconds(time);
        context.task.end_thread(self.tid, self.id, ended_ns);
        self.write_chunk(context.writer);
    }

    /// See [`SystemCallTrack::take_slept`].
    pub fn take_slept(&mut self, now: Ticks) -> u64 {
        self.system_calls.take_slept(now)
    }

    /// The time of the latest event on either track.
    pub fn last_event(&self) -> Ticks {
        self.track.last().max(self.system_calls.track.last())
    }

    pub fn has_pending(&self) -> bool {
        self.track.pending() + self.system_calls.track.pending() > 0
    }

    /// Writes the tracks' pending events to the recording.
    pub fn write_chunk(&mut self, writer: &mut TraceWriter) {
        writer.write_chunk(&mut self.system_calls.track, []);
        writer.write_chunk(&mut self.track, self.stack.open_calls());
    }
}

/// Whether a record is of a jump to a function whose entry is sure to be the next record.
fn is_traced_tail_call(site: Site, event: RawEvent, mode: Mode, context: &DrainContext) -> bool {
    let stubs = &context.sites.stubs;
    site.hook == hook::TAIL_CALL
        && (stubs.tail_callees.get(&site_index(event.what))).is_some_and(|&callee| {
            let callee = stubs.get(callee);
            let level = context.sites.group(callee.group).mute_level.at(mode.epoch);
            // A forked child lacks the stubs that its parent had removed.
            level == mute_level::TRACED && !callee.function.was_removed()
        })
}
