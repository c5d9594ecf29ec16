//! One side of a comparison: the figures of each of its runs.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::Settings;

use crate::passes::requests::stats::RequestStats;
use crate::passes::samples::profile::{Amount, SampleProfile};
use crate::passes::shared::SharedPasses;
use crate::stats::distribution::Distribution;
use crate::views::counters::{Unit, counters};
use crate::{Bucket, Dataset, Symbol, Trust, syscalls, threads, tree};

/// Percentiles come in steps of about this share.
const BUCKET_SHARE: f64 = 0.005;
const TIMED_FUNCTIONS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Of {
    Run,
    Function,
    Syscall,
    Request,
    Counter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    WallNs,
    CpuNs,
    /// Where samples cannot be turned into time.
    Samples,
    /// Of traced calls.
    SelfNs,
    RatePerS,
    P50Ns,
    P99Ns,
    P999Ns,
    Count,
}

pub(super) type Key = (Of, String, Metric);

#[derive(Default)]
pub struct Side {
    pub label: String,
    /// When each run began, by the wall clock.
    pub(super) began: Vec<u64>,
    /// Each run's number and value, and the largest grain.
    pub(super) figures: BTreeMap<Key, (BTreeMap<usize, f64>, f64)>,
    pub(super) settings: Vec<Settings>,
    pub muted: BTreeSet<String>,
    pub(super) trusts: Vec<Trust>,
    /// The self time of each path, over all runs, and whether that is time or a number of samples.
    pub(super) paths: FxHashMap<Vec<String>, f64>,
    pub has_times: bool,
    pub(super) durations: BTreeMap<String, BTreeMap<u64, Bucket>>,
}

impl Side {
    pub fn new(label: String) -> Self {
        Self {
            label,
            ..Self::default()
        }
    }

    pub fn runs(&self) -> usize {
        self.began.len()
    }

    /// Namesakes add up, since builds are matched by name alone.
    fn note(&mut self, of: Of, name: &str, metric: Metric, value: f64, grain: f64) {
        let (values, known) = self.figures.entry((of, name.into(), metric)).or_default();
        *values.entry(self.began.len()).or_default() += value;
        *known = known.max(grain);
    }

    fn note_durations(&mut self, name: &str, durations: &Distribution) {
        let buckets = self.durations.entry(name.into()).or_default();
        durations.coarse_buckets(3).into_iter().for_each(|it| {
            buckets
                .entry(it.from_ns)
                .or_insert(Bucket { count: 0, ..it })
                .count += it.count
        });
    }

    /// Each sample goes to its system call, or else to its innermost function.
    fn note_samples(&mut self, profile: &SampleProfile, cpu_ns: Option<u64>) {
        let samples = profile.sampling().samples + profile.unsampled().samples;
        let is_time = profile
            .sampler()
            .is_some_and(|it| it.is_clock || it.event.starts_with("cycles"));
        let whole_ns = profile
            .ns(Amount {
                samples,
                weight: profile.weight,
            })
            .or(cpu_ns.filter(|_| is_time));
        let (metric, whole) = whole_ns.map_or((Metric::Samples, samples as f64), |ns| {
            (Metric::CpuNs, ns as f64)
        });
        let grain = whole / samples.max(1) as f64;
        if metric == Metric::Samples && samples > 0 {
            self.note(Of::Run, super::RUN, metric, whole, grain);
        }
        for (recording, stack, amount) in profile
            .stacks
            .iter()
            .map(|it| (it.recording, it.stack, it.amount))
            .filter(|it| {
                it.0.stacks
                    .symbols(it.1)
                    .any(|it| profile.dataset.is_named(it))
            })
        {
            let leaf = (
                Of::Function,
                profile.dataset.catalog.name(recording.stacks.leaf(stack)),
            );
            let (of, name) = syscalls::entered(profile.dataset, recording, stack)
                .map_or(leaf, |call| (Of::Syscall, call));
            self.note(of, name, metric, whole * profile.share(amount), grain);
        }
        if profile.unsampled().samples > 0 {
            self.note(
                Of::Syscall,
                profile.dataset.catalog.name(Symbol::IN_KERNEL),
                metric,
                whole * profile.share(profile.unsampled()),
                grain,
            );
        }
    }

    fn note_requests(&mut self, dataset: &Dataset) {
        let followed = RequestStats::new(dataset);
        followed
            .by_name
            .iter()
            .for_each(|(&name, it)| self.note_durations(dataset.catalog.name(name), &it.durations));
        for row in crate::requests::rows(dataset, &followed) {
            let Some((spread, _)) = row.timing.0 else {
                continue;
            };
            self.note(
                Of::Request,
                &row.name,
                Metric::RatePerS,
                row.rate_per_s,
                0.0,
            );
            for (metric, ns) in [
                (Metric::P50Ns, spread.p50),
                (Metric::P99Ns, spread.p99),
                (Metric::P999Ns, spread.p999),
            ] {
                self.note(
                    Of::Request,
                    &row.name,
                    metric,
                    ns as f64,
                    BUCKET_SHARE * ns as f64,
                );
            }
        }
    }

    /// For a flame graph. Add the same run with [`Self::add`] too.
    pub fn add_paths(&mut self, dataset: &Dataset) {
        let tree = tree::of_samples(dataset, false);
        let is_sampled = tree
            .trust
            .sampling
            .as_ref()
            .is_some_and(|it| it.samples > 0);
        let tree = if is_sampled {
            tree
        } else {
            tree::tree(dataset, false).one_layer()
        };
        self.has_times = tree.has_times;
        let Ok(()) = tree.walk(|row| {
            if let own @ 1.. = row.self_ns.unwrap_or(row.own_count) {
                *self
                    .paths
                    .entry(row.path.iter().map(|&name| name.into()).collect())
                    .or_default() += own as f64;
            }
            Ok::<_, Infallible>(())
        });
    }

    /// The study is one run.
    pub fn add(&mut self, dataset: &Dataset) {
        let passes = SharedPasses::new(dataset);
        let profile = passes.samples();
        let first = dataset.recordings[0].definitions();
        let (span, filter) = (dataset.time_range(), &dataset.filter);
        let is_whole = filter.from_ns.or(filter.to_ns).is_none()
            && first.run.settings.delay_ns == 0
            && first.run.settings.duration_ns.is_none();
        let end = first
            .end
            .as_ref()
            .filter(|_| is_whole && dataset.recordings.len() == 1);
        let wall_ns = end
            .and_then(|end| end.wall_ns)
            .or(Some(span.to - span.from).filter(|&ns| ns > 0));
        let scheduled_ns = threads::rows(profile)
            .iter()
            .filter_map(|row| row.cpu_ns)
            .reduce(u64::saturating_add);
        let cpu_ns = end
            .and_then(|end| end.cpu_ns)
            .filter(|_| filter.pid.is_none() && filter.thread.is_none())
            .or(scheduled_ns);
        for (metric, ns) in [(Metric::WallNs, wall_ns), (Metric::CpuNs, cpu_ns)] {
            ns.into_iter()
                .for_each(|ns| self.note(Of::Run, super::RUN, metric, ns as f64, 0.0));
        }
        self.note_samples(profile, scheduled_ns);
        let calls = crate::calls::from_passes(&passes);
        for (index, row) in calls.rows.iter().enumerate() {
            if row.muted {
                self.muted.insert(row.name.clone());
            } else {
                self.note(
                    Of::Function,
                    &row.name,
                    Metric::SelfNs,
                    row.self_ns as f64,
                    0.0,
                );
            }
            if index < TIMED_FUNCTIONS
                && row.count > 1
                && let Some(stats) = passes.calls().stats.get(row.symbol)
            {
                self.note_durations(&row.name, &stats.durations.corrected);
            }
        }
        self.note_requests(dataset);
        for row in counters(dataset, false).rows {
            let grain = if row.unit == Unit::Events { 1.0 } else { 0.0 };
            row.total
                .filter(|&it| it >= 0.0)
                .into_iter()
                .for_each(|total| self.note(Of::Counter, &row.name, Metric::Count, total, grain));
        }
        let mut trust = calls.trust;
        trust.warnings.retain(|warning| warning != crate::NO_CALLS);
        trust.warnings.extend(
            (profile.unsampled().weight > 0.1 * profile.weight).then(|| syscalls::ONE_ROW.into()),
        );
        trust.complete &= profile.trust().complete;
        self.trusts.push(trust);
        self.settings.push(first.run.settings.clone());
        self.began.push(first.run.began_unix_ns);
    }
}
