//! Puts a group of buckets into words, as a [`Cause`].
//!
//! An *instance* is one call, span, request, busy period or stall.

use taillight_recording::NameKind;

use super::breakdown::{Breakdown, Preemptor, TimeBucket};
use super::placement::{BucketGroup, Placement};
use super::result::{Cause, Kind};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::passes::waits::wording;
use crate::views::syscalls;

/// Code that no sample was in gets a caveat if its time exceeds the typical by more than this.
const DOUBTFUL_NS: f64 = 10e3;
/// The place of a preemption in which a woken thread had yet to run, and no recorded thread had the CPU.
pub const WAKING_UP: &str = "waking up";

/// One group's means over the typical instances.
#[derive(Clone, Copy)]
pub struct TypicalMeans {
    pub ns: f64,
    /// How often the group's anchor is called.
    pub anchor_calls: f64,
}

/// Describes the groups of one instance's breakdown.
pub struct Describer<'a> {
    pub dataset: &'a Dataset,
    pub breakdown: &'a Breakdown<'a>,
}

impl<'a> Describer<'a> {
    pub fn describe(&self, group: &BucketGroup, typical: TypicalMeans) -> Cause {
        let breakdown = self.breakdown;
        let recording = &self.dataset.recordings[breakdown.recording];
        let ns = group.total.ns as u64;
        let excess_ns = ns as i64 - typical.ns as i64;
        let place = wording::place_text(self.dataset, &group.placement.shown);
        let mut cause = Cause::new(kind_of(group.largest), place, ns, excess_ns);
        if matches!(
            cause.kind,
            Kind::PageFaults | Kind::Blocked | Kind::Preempted
        ) {
            cause.count = Some(group.total.count);
        }
        match group.largest {
            TimeBucket::Code(_) => {
                let anchor = group.placement.key.anchor;
                cause.count = anchor.and_then(|anchor| breakdown.calls.get(&anchor).copied());
                cause.detail = match breakdown.final_path {
                    Some(_) => self.system_callee_text(&group.placement),
                    None => self.code_detail(group, cause.count, typical),
                };
            }
            TimeBucket::UntracedCode(_) => {}
            TimeBucket::Unsampled { reason, .. } => cause.detail = Some(reason.into()),
            TimeBucket::PageFaults(_) => cause.detail = self.system_callee_text(&group.placement),
            TimeBucket::Blocked {
                system_call,
                object,
                waker,
                ..
            } => {
                let waiter = group.placement.shown.first().copied();
                cause.object = object.map(|object| object.text(self.dataset, waiter));
                cause.by = waker.map(|waker| self.name(waker).into());
                cause.detail = system_call.map(|call| match call {
                    syscalls::STOPPED => call.into(),
                    _ => format!("in {call}"),
                });
            }
            TimeBucket::Preempted(Preemptor::Thread(thread)) => {
                let time = group
                    .holdups
                    .first()
                    .map_or(u64::MAX, |holdup| holdup.time.to);
                cause.place = recording.thread_name_at(thread, time).to_string();
                cause.is_by_recorder = recording.thread(thread).is_recorders();
                cause.by = Some(cause.place.clone());
            }
            TimeBucket::Preempted(Preemptor::Unknown { was_woken }) => {
                cause.place = if was_woken {
                    WAKING_UP
                } else {
                    "an unrecorded thread"
                }
                .into();
            }
            TimeBucket::Queued { stage, .. } => {
                cause.place = self.name(stage).into();
                // Before its first poll, a span is in the stage that has its request's own symbol.
                if cause.kind == Kind::Awaiting && self.dataset.kind(stage) == NameKind::Request {
                    cause.kind = Kind::Queued;
                    cause.detail = Some("before it was first polled".into());
                }
                if let Some(wait) = breakdown.longest_waits.get(&stage)
                    && let Some(request) = wait.behind
                {
                    cause.count = Some(wait.ahead.into());
                    cause.by = Some(format!("{} {}", self.name(request.name), request.id));
                }
            }
            TimeBucket::Executor => {
                cause.place = "the executor".into();
                let task = breakdown.longest_hold.and_then(|hold| hold.task);
                cause.by = task.map(|task| self.name(task).into());
            }
            TimeBucket::Ended => {
                cause.place = "after the thread had ended without letting go".into();
            }
            TimeBucket::Recorder(activity) => cause.place = activity.into(),
        }
        if let Some(server) = breakdown.server
            && cause.kind != Kind::Queued
        {
            let name = recording.thread_name(recording.thread(server));
            cause.add_detail(&format!("on the server's {name}"));
        }
        cause
    }

    /// `calls` is how often the instance called the group's anchor.
    fn code_detail(
        &self,
        group: &BucketGroup,
        calls: Option<u64>,
        typical: TypicalMeans,
    ) -> Option<String> {
        if group.placement.is_anchor_unusual
            && let Some(anchor) = group.placement.key.anchor
            && let Some(calls) = calls
        {
            let name = self.name(anchor);
            let usual = typical.anchor_calls;
            if usual == 0.0 {
                return Some(format!("{name} is not usually called"));
            }
            let usual = (usual * 10.0).round() / 10.0;
            return Some(format!("{name} ran {calls} times, not the usual {usual}"));
        }
        if let Some(text) = self.system_callee_text(&group.placement) {
            return Some(text);
        }
        let is_doubtful = group.total.samples == 0 && group.total.ns - typical.ns > DOUBTFUL_NS;
        is_doubtful.then(|| "too brief to be sampled, so an interrupt would look the same".into())
    }

    fn system_callee_text(&self, placement: &Placement) -> Option<String> {
        Some(format!("in {}", self.name(placement.system_callee?)))
    }

    fn name(&self, symbol: Symbol) -> &'a str {
        self.dataset.catalog.name(symbol)
    }
}

fn kind_of(bucket: TimeBucket) -> Kind {
    match bucket {
        TimeBucket::Code(_) | TimeBucket::UntracedCode(_) => Kind::Code,
        TimeBucket::Unsampled { .. } | TimeBucket::Ended => Kind::Unexplained,
        TimeBucket::PageFaults(_) => Kind::PageFaults,
        TimeBucket::Blocked { .. } => Kind::Blocked,
        TimeBucket::Preempted(_) => Kind::Preempted,
        TimeBucket::Queued { is_await: true, .. } => Kind::Awaiting,
        TimeBucket::Queued { .. } => Kind::Queued,
        TimeBucket::Executor => Kind::Executor,
        TimeBucket::Recorder(_) => Kind::Recorder,
    }
}
