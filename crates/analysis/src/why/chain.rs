//! Follows waits from thread to thread, to the end.
//!
//! A cause that waited is split by the threads that held it up. Each of those is replayed over its part of
//! the time, as an instance is, and its causes become the children. All causes at one depth are followed
//! together, so the recording is read once a level.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use taillight_recording::{ThreadId, TimeRange};

use super::breakdown::{Holdup, HoldupKind};
use super::cause_list::shortened;
use super::classify::Classifier;
use super::holders::{self, Holder, Segment};
use super::instance::{Instance, InstanceKind};
use super::replay::replay;
use super::result::{Cause, Kind};
use super::signals::Signals;
use super::sleeps::Sleeps;
use crate::dataset::recording::Recording;
use crate::passes::requests::request::StageInterval;
use crate::passes::shared::SharedPasses;

const MOST_LEVELS: usize = 12;
/// A cause is followed if its time is at least its instance's duration divided by this.
const FOLLOWED_PARTS: u64 = 100;
const DEADLOCK: &str = "a deadlock";
const TOO_DEEP: &str = "the chain goes on, and is not followed further";

/// A cause that is to be followed.
pub struct Link<'c> {
    cause: &'c mut Cause,
    /// The recording's index in the dataset.
    recording: usize,
    /// A shorter cause is not followed.
    least_ns: u64,
    /// The threads that wait for this cause, directly or through others.
    waiters: Vec<ThreadId>,
}

impl<'c> Link<'c> {
    /// The links for the causes of an instance that took `duration_ns`.
    pub fn all(
        causes: &'c mut [Cause],
        recording: usize,
        duration_ns: u64,
    ) -> impl Iterator<Item = Self> {
        causes.iter_mut().map(move |cause| Self {
            cause,
            recording,
            least_ns: duration_ns / FOLLOWED_PARTS,
            waiters: Vec::new(),
        })
    }
}

/// The times in which one thread held up one link.
struct Part {
    /// The link's index.
    link: usize,
    thread: ThreadId,
    is_inferred: bool,
    instance: Instance,
}

/// Gives each of the causes its children, and those theirs.
pub fn follow(passes: &SharedPasses, mut links: Vec<Link>) {
    for level in 0..=MOST_LEVELS {
        links.retain(|link| !link.cause.holdups.is_empty() && link.cause.ns >= link.least_ns);
        if level == MOST_LEVELS || links.is_empty() {
            for link in &mut links {
                link.cause.add_detail(TOO_DEEP);
            }
            return;
        }
        let mut parts = Vec::new();
        for recording in &passes.dataset.recordings {
            find_parts(passes, recording, &mut links, &mut parts);
        }
        add_children(passes, &mut links, &parts);
        links = links.into_iter().flat_map(children_of).collect();
    }
}

fn children_of(link: Link) -> Vec<Link> {
    let Link {
        cause,
        recording,
        least_ns,
        mut waiters,
    } = link;
    let sleepers =
        FxHashSet::from_iter(cause.holdups.iter().filter_map(|holdup| match holdup.kind {
            HoldupKind::Sleep(thread) => Some(thread),
            HoldupKind::HeldBy(_) | HoldupKind::Executor { .. } => None,
        }));
    // Several threads' sleeps are at different times, so none of them waits throughout.
    if sleepers.len() == 1 {
        waiters.extend(sleepers);
    }
    let link_of = |cause| Link {
        cause,
        recording,
        least_ns,
        waiters: waiters.clone(),
    };
    cause.causes.iter_mut().map(link_of).collect()
}

/// Finds who held up the links of `recording`. Time that nobody held becomes a child at once.
fn find_parts(
    passes: &SharedPasses,
    recording: &Recording,
    links: &mut [Link],
    parts: &mut Vec<Part>,
) {
    let is_ours = |link: &Link| link.recording == recording.index;
    let mut times: BTreeMap<ThreadId, Vec<TimeRange>> = BTreeMap::new();
    for holdup in links
        .iter()
        .filter(|link| is_ours(link))
        .flat_map(|link| &link.cause.holdups)
    {
        if let HoldupKind::Sleep(thread) = holdup.kind {
            times.entry(thread).or_default().push(holdup.time);
        }
    }
    let read = |(&thread, times): (&ThreadId, &Vec<TimeRange>)| {
        (
            thread,
            Sleeps::read(passes, recording, thread, times.iter().copied()),
        )
    };
    let sleeps = BTreeMap::from_iter(times.iter().map(read));
    let known = times
        .iter()
        .flat_map(|(thread, times)| times.iter().filter_map(|time| sleeps[thread].at(time.from)));
    let channels = FxHashSet::from_iter(known.clone().flat_map(holders::channels));
    let signals = Signals::read(recording, &channels, known.map(holders::window).collect());

    for (index, link) in links
        .iter_mut()
        .enumerate()
        .filter(|(_, link)| is_ours(link))
    {
        let mut splitter = Splitter {
            recording,
            index,
            parts: Vec::new(),
            link,
        };
        for Holdup { time, kind } in splitter.link.cause.holdups.clone() {
            match kind {
                HoldupKind::HeldBy(id) => splitter.add_part(id, false, InstanceKind::Holdup, time),
                HoldupKind::Executor {
                    thread,
                    is_inferred,
                } => splitter.add_part(thread, is_inferred, InstanceKind::Holdup, time),
                HoldupKind::Sleep(thread) => {
                    let segments = sleeps[&thread]
                        .at(time.from)
                        .map(|known| holders::split(known, thread, &signals));
                    for Segment {
                        time: whole,
                        holder,
                    } in segments.unwrap_or_default()
                    {
                        let time = TimeRange {
                            from: time.clamp(whole.from),
                            to: time.clamp(whole.to),
                        };
                        splitter.add_segment(thread, Segment { time, holder });
                    }
                }
            }
        }
        parts.extend(splitter.parts);
    }
}

/// Gathers one link's segments by their holders.
struct Splitter<'s, 'c> {
    recording: &'s Recording,
    index: usize,
    link: &'s mut Link<'c>,
    parts: Vec<Part>,
}

impl Splitter<'_, '_> {
    fn add_segment(&mut self, sleeper: ThreadId, Segment { time, holder }: Segment) {
        if time.length() == 0 {
            return;
        }
        let definitions = self.recording.definitions();
        match holder {
            Holder::WakingUp { cpu } => {
                self.add_part(sleeper, false, InstanceKind::WakingUp { cpu }, time)
            }
            Holder::Nobody(Some(reason)) => self.add_end(reason, None, time),
            Holder::Nobody(None) => {}
            Holder::Thread { id, .. } if !definitions.threads.contains_key(&id) => {
                self.add_end(holders::OUTSIDE, None, time)
            }
            Holder::Thread { id, .. } if id == sleeper || self.link.waiters.contains(&id) => {
                self.add_end(DEADLOCK, Some(id), time)
            }
            Holder::Thread { id, is_inferred } => {
                self.add_part(id, is_inferred, InstanceKind::Holdup, time)
            }
        }
    }

    fn add_part(
        &mut self,
        thread: ThreadId,
        is_inferred: bool,
        kind: InstanceKind,
        time: TimeRange,
    ) {
        let is_same = |part: &Part| {
            (part.thread, part.is_inferred, part.instance.kind) == (thread, is_inferred, kind)
        };
        let index = self.parts.iter().position(is_same).unwrap_or_else(|| {
            let instance = Instance {
                kind,
                recording: self.recording.index,
                ..Instance::default()
            };
            self.parts.push(Part {
                link: self.index,
                thread,
                is_inferred,
                instance,
            });
            self.parts.len() - 1
        });
        let instance = &mut self.parts[index].instance;
        instance.duration_ns += time.length();
        instance.intervals.push(StageInterval {
            from: time.from,
            to: time.to,
            thread,
            ..StageInterval::default()
        });
    }

    /// Adds a child that says why the chain ends, at `holder` if there is one.
    fn add_end(&mut self, reason: &str, holder: Option<ThreadId>, time: TimeRange) {
        let children = &mut self.link.cause.causes;
        let thread = holder.map(|id| self.recording.thread_name_at(id, time.to));
        let index = children
            .iter()
            .position(|child| child.place == reason && child.thread == thread)
            .unwrap_or_else(|| {
                children.push(Cause {
                    thread,
                    ..Cause::new(Kind::Unexplained, reason.into(), 0, 0)
                });
                children.len() - 1
            });
        children[index].ns += time.length();
    }
}

fn add_children(passes: &SharedPasses, links: &mut [Link], parts: &[Part]) {
    let replayed = replay(
        passes,
        &Vec::from_iter(parts.iter().map(|part| &part.instance)),
        None,
    );
    let classifier = Classifier::new(passes, &replayed.paths, &replayed.baseline, &[]);
    let mut longest_ns = vec![0; links.len()];
    for (part, breakdown) in parts.iter().zip(&replayed.breakdowns) {
        let recording = &passes.dataset.recordings[part.instance.recording];
        let intervals = part.instance.intervals.iter();
        let longest = intervals
            .max_by_key(|interval| interval.length())
            .expect("a part has an interval");
        let name = recording.thread_name_at(part.thread, longest.to);
        let [from, to] =
            [longest.from, longest.to].map(|time| time.saturating_sub(recording.origin));
        let cause = &mut links[part.link].cause;
        if cause.kind == Kind::Blocked
            && part.instance.kind == InstanceKind::Holdup
            && part.instance.duration_ns > longest_ns[part.link]
        {
            longest_ns[part.link] = part.instance.duration_ns;
            cause.by = Some(name.to_string());
        }
        cause.causes.extend(
            shortened(classifier.causes(breakdown))
                .into_iter()
                .map(|child| Cause {
                    thread: Some(name.clone()),
                    inferred: part.is_inferred,
                    during: Some(TimeRange { from, to }),
                    ..child
                }),
        );
    }
    for link in links {
        complete(link.cause);
    }
}

/// Makes the children add up to their parent, and puts them in order.
fn complete(cause: &mut Cause) {
    let is_end = |child: &Cause| child.thread.is_none() || child.place == DEADLOCK;
    if cause.causes.iter().all(is_end) {
        // Every child only says why the chain ends. The longest becomes the cause's detail instead.
        if let Some(end) = std::mem::take(&mut cause.causes)
            .into_iter()
            .max_by_key(|end| end.ns)
        {
            cause.add_detail(&end.place);
            cause.by = end
                .thread
                .map(|thread| thread.to_string())
                .or(cause.by.take());
        }
        return;
    }
    cause.causes.sort_by_key(|child| Reverse(child.ns));
    let children_ns: u64 = cause.causes.iter().map(|child| child.ns).sum();
    match cause.ns.checked_sub(children_ns) {
        Some(0) => {}
        Some(left_ns) if left_ns > cause.ns / FOLLOWED_PARTS => {
            let place = "timers, and waits that were not followed".into();
            cause
                .causes
                .push(Cause::new(Kind::Unexplained, place, left_ns, 0));
            cause.causes.sort_by_key(|child| Reverse(child.ns));
        }
        Some(left_ns) => cause.causes[0].ns += left_ns,
        // A queued request's cause leaves out the recorder's part of the wait, which its children include.
        None => {
            let scale = cause.ns as f64 / children_ns as f64;
            for child in &mut cause.causes {
                child.ns = (child.ns as f64 * scale) as u64;
            }
            let scaled_ns: u64 = cause.causes.iter().map(|child| child.ns).sum();
            cause.causes[0].ns += cause.ns.saturating_sub(scaled_ns);
        }
    }
    for child in &mut cause.causes {
        child.excess_ns = child.ns as i64;
    }
}
