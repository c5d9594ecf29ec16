//! Compares an instance's breakdown with those of typical instances, and names its causes.
//!
//! A bucket's time is put down to one function on its path, the *anchor*. That is the outermost unusual
//! function: one that a typical instance calls less often or never, or that is rare in the baseline
//! profile. Failing that it is the instance's innermost call, span or stage, or else the function that
//! the samples were in. Buckets of the same kind and anchor make one cause.
//!
//! A thread that held another up has no typical instances. Its anchor is the outermost function that had
//! returned by the time that it ended the other's wait, as by unlocking.
//!
//! An *instance* is one call, span, request, busy period or stall.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{NameKind, ThreadId};

use super::baseline::BaselineProfile;
use super::breakdown::{Breakdown, Charge, Holdup, Preemptor, TimeBucket};
use super::paths::{Path, PathLevel, PathTable};
use super::result::{Cause, Kind};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::ownership::Ownership;
use crate::passes::shared::SharedPasses;
use crate::passes::waits::wording::{self, UNKNOWN_PLACE};
use crate::views::syscalls;

/// The most that taking one sample is thought to cost a thread.
const INTERRUPT_NS: f64 = 40e3;
/// Code that no sample was in gets a caveat if its time exceeds the typical by more than this.
const DOUBTFUL_NS: f64 = 10e3;
/// A function is unusual if it is called more than this many times its mean, plus the margin.
const UNUSUAL_CALLS_RATIO: f64 = 1.5;
const UNUSUAL_CALLS_MARGIN: f64 = 0.25;
pub const WAKING_UP: &str = "waking up";
/// How many of its own functions are shown of a thread that held another up, if no calls say more.
const HOLDER_DEPTH: usize = 3;

/// What identifies a cause across instances.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CauseKey<'a> {
    /// See [`TimeBucket::generalized`].
    bucket: TimeBucket<'a>,
    anchor: Option<Symbol>,
}

/// What a bucket's time is put down to.
struct Placement<'a> {
    key: CauseKey<'a>,
    is_anchor_unusual: bool,
    /// The few functions of the path that the user is shown, the innermost first.
    shown: Vec<Symbol>,
    /// The function of the C library or the kernel that the innermost shown function called.
    system_callee: Option<Symbol>,
}

/// The buckets that make one cause. The largest of them describes the cause.
struct BucketGroup<'a> {
    total: Charge,
    largest: TimeBucket<'a>,
    largest_ns: f64,
    placement: Placement<'a>,
    holdups: Vec<Holdup>,
}

/// Means over the typical instances.
#[derive(Default)]
struct Typical<'a> {
    has_instances: bool,
    /// The time that is put down to each anchor.
    anchored_ns: FxHashMap<CauseKey<'a>, f64>,
    /// The time with each function anywhere on the path.
    inclusive_ns: FxHashMap<CauseKey<'a>, f64>,
    calls: FxHashMap<Symbol, f64>,
}

impl<'a> Typical<'a> {
    fn calls(&self, symbol: Symbol) -> f64 {
        self.calls.get(&symbol).copied().unwrap_or(0.0)
    }

    /// An unusual anchor takes its callees' time too, so it is compared with inclusive time.
    fn ns(&self, placement: &Placement<'a>) -> f64 {
        let means = if placement.is_anchor_unusual {
            &self.inclusive_ns
        } else {
            &self.anchored_ns
        };
        means.get(&placement.key).copied().unwrap_or(0.0)
    }
}

/// Turns breakdowns into causes.
pub struct Classifier<'a> {
    dataset: &'a Dataset,
    paths: &'a PathTable,
    baseline: &'a BaselineProfile,
    /// The calls of these functions were not all recorded, so their number says nothing.
    muted: FxHashSet<Symbol>,
    typical: Typical<'a>,
}

impl<'a> Classifier<'a> {
    pub fn new(
        passes: &'a SharedPasses,
        paths: &'a PathTable,
        baseline: &'a BaselineProfile,
        typical: &[Breakdown<'a>],
    ) -> Self {
        let mut classifier = Self {
            dataset: passes.dataset,
            paths,
            baseline,
            muted: passes.muted(),
            typical: Typical::default(),
        };
        classifier.typical = classifier.means(typical);
        classifier
    }

    fn means(&self, breakdowns: &[Breakdown<'a>]) -> Typical<'a> {
        let instances = breakdowns.len() as f64;
        let mut typical = Typical {
            has_instances: !breakdowns.is_empty(),
            ..Typical::default()
        };
        for breakdown in breakdowns {
            for (&symbol, &calls) in &breakdown.calls {
                *typical.calls.entry(symbol).or_default() += calls as f64 / instances;
            }
            for (&bucket, amount) in &breakdown.buckets {
                let ns = amount.ns / instances;
                let key = self.place(bucket, |_| false).key;
                *typical.anchored_ns.entry(key).or_default() += ns;
                let nodes = self.paths.nodes(bucket.location().path);
                let distinct: FxHashSet<_> = nodes.map(|node| node.symbol).collect();
                for symbol in distinct {
                    let key = CauseKey {
                        anchor: Some(symbol),
                        ..key
                    };
                    *typical.inclusive_ns.entry(key).or_default() += ns;
                }
            }
        }
        typical
    }

    /// The causes of an instance, in no order. Their times add up to its duration.
    pub fn causes(&self, breakdown: &Breakdown<'a>) -> Vec<Cause> {
        let mut causes = Vec::new();
        let mut sampling_ns = 0.0;
        for mut group in self.groups(breakdown) {
            let typical_ns = self.typical.ns(&group.placement);
            // An excess in brief code that a sample interrupted is put down to the interrupt.
            // A thread that held another up has no typical time, so it has no such excess.
            let most_interrupted_ns = if breakdown.final_path.is_some() {
                0.0
            } else {
                group.total.interrupts as f64 * INTERRUPT_NS
            };
            let interrupted_ns = (group.total.ns - typical_ns).clamp(0.0, most_interrupted_ns);
            group.total.ns -= interrupted_ns;
            sampling_ns += interrupted_ns;

            let mut cause = self.describe(breakdown, &group, typical_ns);
            if let Some(server) = breakdown.server
                && cause.kind != Kind::Queued
            {
                let on_server = format!("on the server's {}", self.thread_name(breakdown, server));
                cause.add_detail(&on_server);
            }
            if matches!(group.largest, TimeBucket::UntracedCode(_)) && cause.excess_ns > 0 {
                causes.push(split_off_excess(&mut cause));
            }
            cause.holdups = group.holdups;
            cause.holdups.sort_by_key(|holdup| holdup.time.from);
            causes.push(cause);
        }
        let place = "taking a sample".into();
        causes.push(Cause::new(
            Kind::Recorder,
            place,
            sampling_ns as u64,
            sampling_ns as i64,
        ));
        add_remainder(&mut causes, breakdown.duration_ns);
        causes
    }

    fn groups(&self, breakdown: &Breakdown<'a>) -> impl Iterator<Item = BucketGroup<'a>> {
        let mut groups: FxHashMap<CauseKey, BucketGroup> = FxHashMap::default();
        for (&bucket, &amount) in &breakdown.buckets {
            let placement = match breakdown.final_path {
                Some(final_path) => self.place_of_holder(bucket, final_path),
                None => self.place(bucket, |node| self.is_unusual(node, breakdown)),
            };
            let holdups = breakdown
                .holdups
                .get(&bucket)
                .into_iter()
                .flatten()
                .copied();
            match groups.entry(placement.key) {
                Entry::Vacant(entry) => {
                    entry.insert(BucketGroup {
                        total: amount,
                        largest: bucket,
                        largest_ns: amount.ns,
                        placement,
                        holdups: holdups.collect(),
                    });
                }
                Entry::Occupied(entry) => {
                    let group = entry.into_mut();
                    group.total += amount;
                    group.holdups.extend(holdups);
                    if amount.ns > group.largest_ns {
                        group.largest = bucket;
                        group.largest_ns = amount.ns;
                        group.placement = placement;
                    }
                }
            }
        }
        groups.into_values()
    }

    /// Whether the function is in the kernel or the C library, or has no name.
    fn is_system(&self, symbol: Symbol) -> bool {
        let entry = self.dataset.catalog.entry(symbol);
        entry.kernel || entry.is_in_c_library() || symbol == Symbol::UNKNOWN
    }

    fn is_unusual(&self, node: &PathLevel, breakdown: &Breakdown) -> bool {
        if !self.typical.has_instances {
            return false;
        }
        if node.is_sampled {
            return !self.is_system(node.symbol) && self.baseline.is_rare(node.symbol);
        }
        let calls = breakdown.calls.get(&node.symbol).copied().unwrap_or(0);
        let most_usual =
            UNUSUAL_CALLS_RATIO * self.typical.calls(node.symbol) + UNUSUAL_CALLS_MARGIN;
        calls as f64 > most_usual && !self.muted.contains(&node.symbol)
    }

    fn ownership(&self, node: &PathLevel) -> Ownership {
        self.dataset.catalog.entry(node.symbol).ownership()
    }

    fn is_kernel_or_standard(&self, node: &PathLevel) -> bool {
        let entry = self.dataset.catalog.entry(node.symbol);
        entry.is_kernel_or_standard()
    }

    /// How many of the innermost levels of `path` are the kernel's or a standard library's. A traced call
    /// of such a library counts only with `skips_traced`.
    fn system_depth(&self, path: &[PathLevel], skips_traced: bool) -> usize {
        let is_skipped = |node: &PathLevel| {
            (skips_traced || node.is_sampled) && self.is_kernel_or_standard(node)
        };
        let in_system = || {
            path.iter()
                .position(|node| !(node.is_sampled && self.is_system(node.symbol)))
        };
        let own = path.iter().position(|node| !is_skipped(node));
        own.or_else(|| in_system().filter(|_| !skips_traced))
            .unwrap_or(0)
    }

    fn identifying_depth(&self, nodes: &[PathLevel]) -> usize {
        wording::identifying_depth(nodes.iter().map(|node| self.name(node.symbol)))
    }

    /// As [`Self::place`], for a thread that held another up, and that let go with `final_path` open.
    fn place_of_holder(&self, bucket: TimeBucket<'a>, final_path: Path) -> Placement<'a> {
        let whole_path = Vec::from_iter(self.paths.nodes(bucket.location().path));
        let (system_nodes, nodes) = whole_path.split_at(self.system_depth(&whole_path, true));
        let is_own = |node: &PathLevel| !self.is_kernel_or_standard(node);
        let own = Vec::from_iter(nodes.iter().copied().filter(is_own));
        let nodes = if own.is_empty() {
            &nodes[..nodes.len().min(1)]
        } else {
            &own
        };
        let still_open = Vec::from_iter(self.paths.nodes(final_path).filter(is_own));
        let pairs = nodes.iter().rev().zip(still_open.iter().rev());
        let shared = pairs
            .take_while(|(node, open)| node.symbol == open.symbol)
            .count();

        // These are indices into `nodes`, which has the innermost first.
        let mut indices = vec![0];
        let mut anchor = 0;
        if nodes.iter().any(|node| !node.is_sampled) {
            anchor = (nodes.len() - shared).saturating_sub(1);
            // The innermost traced call says more than the inlined function that a sample is in.
            indices.extend(nodes.iter().position(|node| !node.is_sampled));
            indices.extend([anchor, anchor + 1]);
            let says_more = |node: PathLevel| {
                !node.is_sampled && self.dataset.catalog.entry(node.symbol).has_name()
            };
            // The anchor may only start the work, as a task's closure does, so its traced callee is shown too.
            indices.extend(
                anchor
                    .checked_sub(1)
                    .filter(|&callee| says_more(nodes[callee])),
            );
        } else if matches!(bucket, TimeBucket::Code(_)) {
            indices.extend(0..HOLDER_DEPTH);
        }
        if matches!(bucket, TimeBucket::Blocked { .. }) {
            indices.extend(0..self.identifying_depth(nodes));
        }
        indices.sort_unstable();
        let symbol_at = |index: usize| nodes.get(index).map(|node| node.symbol);
        let mut shown = Vec::from_iter(indices.into_iter().filter_map(symbol_at));
        shown.dedup_by_key(|symbol| self.name(*symbol));
        Placement {
            key: CauseKey {
                bucket: bucket.generalized(),
                anchor: symbol_at(anchor),
            },
            is_anchor_unusual: false,
            shown,
            system_callee: system_nodes
                .last()
                .map(|node| node.symbol)
                .filter(|&symbol| symbol != Symbol::UNKNOWN && self.is_system(symbol)),
        }
    }

    /// Chooses the bucket's anchor, and the functions to show.
    fn place(
        &self,
        bucket: TimeBucket<'a>,
        is_unusual: impl Fn(&PathLevel) -> bool,
    ) -> Placement<'a> {
        let location = bucket.location();
        let whole_path = Vec::from_iter(self.paths.nodes(location.path));
        let is_wait = matches!(bucket, TimeBucket::Blocked { .. });
        let (system_nodes, nodes) = whole_path.split_at(self.system_depth(&whole_path, is_wait));

        // These are indices into `nodes`, which has the innermost first.
        let is_own = |node: &PathLevel| self.ownership(node) == Ownership::Own;
        let unusual = (nodes
            .iter()
            .rposition(|node| is_own(node) && is_unusual(node)))
        .or_else(|| nodes.iter().rposition(&is_unusual));
        let traced = if location.is_in_instance {
            nodes.iter().position(|node| !node.is_sampled)
        } else {
            None
        };
        let anchor = unusual.or(traced);
        let mut shown_indices = vec![0];
        shown_indices.extend(unusual);
        // Where common code ran for an unusual reason, the function that called it says which.
        shown_indices.extend(
            nodes
                .iter()
                .position(|node| is_own(node) && is_unusual(node)),
        );
        shown_indices.extend(traced);
        // With nothing to say which frame matters, the caller is shown too.
        if anchor.is_none() && !self.baseline.has_enough_samples() {
            shown_indices.push(1);
        }
        if is_wait {
            shown_indices.extend(0..self.identifying_depth(nodes));
            let is_hidden = |node: &PathLevel| self.is_kernel_or_standard(node);
            shown_indices.retain(|&index| index == 0 || !nodes.get(index).is_some_and(is_hidden));
        }
        shown_indices.sort_unstable();

        let symbol_at = |index: usize| nodes.get(index).map(|node| node.symbol);
        let mut shown: Vec<_> = shown_indices.into_iter().filter_map(symbol_at).collect();
        // By name, because a span is often named after its function.
        shown.dedup_by_key(|symbol| self.name(*symbol));
        Placement {
            key: CauseKey {
                bucket: bucket.generalized(),
                anchor: symbol_at(anchor.unwrap_or(0)),
            },
            is_anchor_unusual: unusual.is_some(),
            shown,
            system_callee: system_nodes
                .iter()
                .map(|node| node.symbol)
                .rfind(|&symbol| !self.dataset.catalog.entry(symbol).is_inlined_library)
                .filter(|&symbol| symbol != Symbol::UNKNOWN),
        }
    }

    fn name(&self, symbol: Symbol) -> &'a str {
        self.dataset.catalog.name(symbol)
    }

    fn thread_name(&self, breakdown: &Breakdown, thread: ThreadId) -> String {
        let recording = &self.dataset.recordings[breakdown.recording];
        recording.thread_name(recording.thread(thread)).to_string()
    }

    /// The shown functions, as `callee < caller`.
    fn place_text(&self, placement: &Placement) -> String {
        wording::place_text(self.dataset, &placement.shown)
    }

    fn system_callee_text(&self, placement: &Placement) -> Option<String> {
        Some(format!("in {}", self.name(placement.system_callee?)))
    }

    /// Puts a group into words.
    fn describe(&self, breakdown: &Breakdown, group: &BucketGroup, typical_ns: f64) -> Cause {
        let ns = group.total.ns as u64;
        let excess_ns = ns as i64 - typical_ns as i64;
        let place = self.place_text(&group.placement);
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
                    None => self.code_detail(group, cause.count, typical_ns),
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
                let recording = &self.dataset.recordings[breakdown.recording];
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
        cause
    }

    /// `calls` is how often the instance called the group's anchor.
    fn code_detail(
        &self,
        group: &BucketGroup,
        calls: Option<u64>,
        typical_ns: f64,
    ) -> Option<String> {
        if group.placement.is_anchor_unusual
            && let Some(anchor) = group.placement.key.anchor
            && let Some(calls) = calls
        {
            let name = self.name(anchor);
            let usual = self.typical.calls(anchor);
            if usual == 0.0 {
                return Some(format!("{name} is not usually called"));
            }
            let usual = (usual * 10.0).round() / 10.0;
            return Some(format!("{name} ran {calls} times, not the usual {usual}"));
        }
        if let Some(text) = self.system_callee_text(&group.placement) {
            return Some(text);
        }
        let is_doubtful = group.total.samples == 0 && group.total.ns - typical_ns > DOUBTFUL_NS;
        is_doubtful.then(|| "too brief to be sampled, so an interrupt would look the same".into())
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

/// Moves the excess of untraced code to a new cause, since nothing shows that it was the program's.
fn split_off_excess(cause: &mut Cause) -> Cause {
    let excess_ns = std::mem::take(&mut cause.excess_ns);
    cause.ns -= excess_ns as u64;
    Cause {
        detail: Some("on a CPU, with no call, span or sample to say where".into()),
        ..Cause::new(
            Kind::Unexplained,
            cause.place.clone(),
            excess_ns as u64,
            excess_ns,
        )
    }
}

/// Accounts for the part of `duration_ns` that is in no cause.
///
/// Each cause was rounded down, so up to 1 ns for each is rounding, and goes to the largest. More than
/// that was never attributed, and is unexplained. Causes that exceed the duration are left to show it.
fn add_remainder(causes: &mut Vec<Cause>, duration_ns: u64) {
    let attributed_ns: u64 = causes.iter().map(|cause| cause.ns).sum();
    let remainder_ns = duration_ns.saturating_sub(attributed_ns);
    if remainder_ns > causes.len() as u64 {
        let place = UNKNOWN_PLACE.into();
        causes.push(Cause {
            detail: Some("no recorded event accounts for this time".into()),
            ..Cause::new(Kind::Unexplained, place, remainder_ns, remainder_ns as i64)
        });
    } else if let Some(largest) = causes.iter_mut().max_by_key(|cause| cause.ns) {
        largest.ns += remainder_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds and times of two causes, of 900 ns in all, in an instance of `duration_ns`.
    fn completed(duration_ns: u64) -> Vec<(Kind, u64)> {
        let cause = |kind, ns| Cause::new(kind, String::new(), ns, 0);
        let mut causes = vec![cause(Kind::Code, 800), cause(Kind::Blocked, 100)];
        add_remainder(&mut causes, duration_ns);
        causes.iter().map(|cause| (cause.kind, cause.ns)).collect()
    }

    #[test]
    fn rounding_goes_to_the_largest_cause() {
        assert_eq!(completed(902), [(Kind::Code, 802), (Kind::Blocked, 100)]);
    }

    #[test]
    fn unattributed_time_is_not_blamed_on_the_program() {
        let expected = [
            (Kind::Code, 800),
            (Kind::Blocked, 100),
            (Kind::Unexplained, 3),
        ];
        assert_eq!(completed(903), expected);
    }

    #[test]
    fn time_that_is_counted_twice_is_not_hidden() {
        assert_eq!(completed(850), [(Kind::Code, 800), (Kind::Blocked, 100)]);
    }
}
