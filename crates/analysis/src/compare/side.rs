//! One side of a comparison. Each run is reduced to its figures as it is added, so that no recording
//! need stay open.
//!
//! A *side* is the set of runs of one build or command. A *figure* is a number that each run gives,
//! such as its wall time.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_recording::{End, Settings};

use super::figure::{Category, Figure, FigureKey, Metric, RUN_NAME};
use super::gate::Gate;
use super::gate::matching::GatedNames;
use crate::dataset::Dataset;
use crate::dataset::catalog::IN_KERNEL;
use crate::dataset::trust::Trust;
use crate::passes::requests::stats::RequestStats;
use crate::passes::samples::profile::{SampleProfile, SampledStack};
use crate::passes::shared::SharedPasses;
use crate::stats::distribution::{Bucket, Distribution, Spread};
use crate::stats::timing::Durations;
use crate::views::counters::{Unit, counters};
use crate::views::{calls, requests, syscalls, threads, tree, waits};

/// Percentiles come in steps of about this share of their value.
const PERCENTILE_RESOLUTION: f64 = 0.005;
/// How many of a run's functions, by total time, get histograms.
const MAX_HISTOGRAM_FUNCTIONS: usize = 20;
/// See [`Distribution::coarse_buckets`].
pub(super) const HISTOGRAM_COARSENESS: u32 = 3;
/// A run gets a warning if more than this share of its CPU time is in a kernel that was not sampled.
const UNSAMPLED_WARNING_SHARE: f64 = 0.1;

/// What a side keeps of a run, besides its figures.
pub(super) struct Run {
    pub began_unix_ns: u64,
    pub settings: Settings,
    pub trust: Trust,
    /// How the command ended, as in "with status 2", if it did not succeed.
    pub failure: Option<String>,
}

/// The runs of one build or command.
#[derive(Default)]
pub struct Side {
    pub label: String,
    /// The functions that were muted in any run.
    pub muted: BTreeSet<String>,
    /// The functions that some run was told to mute from its start.
    muted_from_start: BTreeSet<String>,
    /// Whether the call paths' weights are nanoseconds. Otherwise they are counts of samples.
    pub has_times: bool,
    /// The functions that get the figures that only a gate uses, such as their p99.
    gated_names: GatedNames,
    gated_labels: GatedNames,
    /// Whether any run says where its threads slept.
    pub(super) knows_waits: bool,
    pub(super) runs: Vec<Run>,
    pub(super) figures: BTreeMap<FigureKey, Figure>,
    /// The self weight of each call path, summed over all runs.
    pub(super) paths: FxHashMap<Vec<String>, f64>,
    /// The durations of each function and request over all runs, by each bucket's start.
    pub(super) histograms: BTreeMap<String, BTreeMap<u64, Bucket>>,
}

impl Side {
    /// A side that will keep the figures that `gates` need.
    pub fn new(label: String, gates: &[Gate]) -> Self {
        Self {
            label,
            gated_names: GatedNames::new(gates),
            gated_labels: GatedNames::with_labels(gates),
            ..Self::default()
        }
    }

    /// How many runs have been added.
    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    /// Whether the two sides ran in rounds of one run each, so that their runs can be paired.
    pub(super) fn took_turns_with(&self, other: &Self) -> bool {
        let starts = |round: usize| [self, other].map(|side| side.runs[round].began_unix_ns);
        self.runs() == other.runs()
            && (1..self.runs())
                .all(|round| starts(round - 1).iter().max() < starts(round).iter().min())
    }

    /// The functions that were muted during any run, or from its start.
    pub(super) fn muted_names(&self) -> BTreeSet<&str> {
        let names = self.muted.iter().chain(&self.muted_from_start);
        names.map(String::as_str).collect()
    }

    pub(super) fn is_muted(&self, name: &str) -> bool {
        self.muted.contains(name) || self.muted_from_start.contains(name)
    }

    /// Whether the runs were recorded in a way that gives figures like `key`, under any name.
    pub(super) fn has_measured(&self, key: &FigureKey) -> bool {
        // Only gated functions have totals and counts, so look for the matching metric that all have.
        let metric = match key.metric {
            Metric::BlockedNs => return self.knows_waits,
            Metric::TotalCpuNs => Metric::CpuNs,
            Metric::TotalSamples => Metric::Samples,
            Metric::TotalNs | Metric::Count => Metric::SelfNs,
            other => other,
        };
        let mut keys = self.figures.keys();
        keys.any(|key| key.category.is_part_of_run() && key.metric == metric)
    }

    /// Adds the whole dataset as one run.
    pub fn add(&mut self, dataset: &Dataset) {
        let passes = SharedPasses::new(dataset);
        let profile = passes.samples();
        let threads = threads::rows(profile);
        let threads_cpu_ns = threads
            .iter()
            .filter_map(|row| row.cpu_ns)
            .reduce(u64::saturating_add);
        let calls = calls::from_passes(&passes);
        self.add_run_times(dataset, threads_cpu_ns);
        self.add_samples(profile);
        self.add_calls(&passes, &calls.rows);
        self.add_gated_calls(&passes, &calls.rows);
        self.add_waits(&passes);
        self.add_requests(dataset);
        self.add_counters(dataset);

        let mut trust = calls.trust;
        trust.drop_no_calls_hint();
        if profile.unsampled().weight > UNSAMPLED_WARNING_SHARE * profile.weight {
            trust.warnings.push(syscalls::KERNEL_NOT_SAMPLED.into());
        }
        trust.complete &= profile.trust().complete;
        let run = &dataset.recordings[0].definitions().run;
        self.muted_from_start
            .extend(run.settings.muted.iter().flatten().cloned());
        self.runs.push(Run {
            began_unix_ns: run.began_unix_ns,
            settings: run.settings.clone(),
            trust,
            failure: dataset
                .recordings
                .iter()
                .find_map(|recording| failure(recording.definitions().end.as_ref()?)),
        });
    }

    /// Adds a run's call paths, for a flame graph. The same run must also go to [`Self::add`].
    pub fn add_paths(&mut self, dataset: &Dataset) {
        let mut tree = tree::of_samples(dataset, false);
        let sampling = tree.trust.sampling.as_ref();
        if sampling.is_none_or(|sampling| sampling.samples == 0) {
            tree = tree::tree(dataset, false).one_layer();
        }
        self.has_times = tree.has_times;
        let Ok(()) = tree.walk(|row| {
            let self_weight = row.self_ns.unwrap_or(row.own_count);
            if self_weight > 0 {
                let path = row.path.iter().map(|&name| name.into()).collect();
                *self.paths.entry(path).or_default() += self_weight as f64;
            }
            Ok::<_, Infallible>(())
        });
    }

    /// Adds to a figure of the run that is being added. So functions of the same name add up.
    pub(super) fn add_value(&mut self, key: FigureKey, value: f64, resolution: f64) {
        let figure = self.figures.entry(key).or_default();
        *figure.by_run.entry(self.runs.len()).or_default() += value;
        figure.resolution = figure.resolution.max(resolution);
    }

    /// As [`Self::add_value`], for a traced time before the hooks' cost is subtracted.
    pub(super) fn add_raw_value(&mut self, key: FigureKey, value: f64) {
        let figure = self.figures.entry(key).or_default();
        *figure.raw_by_run.entry(self.runs.len()).or_default() += value;
    }

    fn add_histogram(&mut self, name: &str, durations: &Distribution) {
        let buckets = self.histograms.entry(name.into()).or_default();
        for bucket in durations.coarse_buckets(HISTOGRAM_COARSENESS) {
            let empty = Bucket { count: 0, ..bucket };
            buckets.entry(bucket.from_ns).or_insert(empty).count += bucket.count;
        }
    }

    /// Adds the wall time and the CPU time. The totals that were measured when the target ended are
    /// preferred, but apply only if the dataset is one whole run.
    fn add_run_times(&mut self, dataset: &Dataset, threads_cpu_ns: Option<u64>) {
        let definitions = dataset.recordings[0].definitions();
        let settings = &definitions.run.settings;
        let filter = &dataset.filter;
        let is_whole_run = dataset.recordings.len() == 1
            && filter.from_ns.is_none()
            && filter.to_ns.is_none()
            && settings.delay_ns == 0
            && settings.duration_ns.is_none();

        let length_ns = dataset.time_range().length();
        let mut wall_ns = (length_ns > 0).then_some(length_ns);
        let mut cpu_ns = threads_cpu_ns;
        if is_whole_run && let Some(end) = &definitions.end {
            wall_ns = end.wall_ns.or(wall_ns);
            if filter.pid.is_none() && filter.thread.is_none() {
                cpu_ns = end.cpu_ns.or(cpu_ns);
            }
        }
        for (metric, ns) in [(Metric::WallNs, wall_ns), (Metric::CpuNs, cpu_ns)] {
            if let Some(ns) = ns {
                self.add_value(
                    FigureKey::new(Category::Run, RUN_NAME, metric),
                    ns as f64,
                    0.0,
                );
            }
        }
    }

    /// Charges each sample to its system call, or else to its innermost function.
    fn add_samples(&mut self, profile: &SampleProfile) {
        let dataset = profile.dataset;
        let unsampled = profile.unsampled();
        let samples = profile.sampling().samples + unsampled.samples;
        let total_ns = profile.total_ns();
        let metric = if total_ns.is_some() {
            Metric::CpuNs
        } else {
            Metric::Samples
        };
        let total = total_ns.unwrap_or(samples) as f64;
        let per_sample = total / samples.max(1) as f64;
        let mut add = |category, name, value| {
            self.add_value(FigureKey::new(category, name, metric), value, per_sample);
        };

        if metric == Metric::Samples && samples > 0 {
            add(Category::Run, RUN_NAME, total);
        }
        for &SampledStack {
            recording,
            stack,
            amount,
        } in &profile.stacks
        {
            if !dataset.is_named_on(recording, stack) {
                continue;
            }
            let value = total * profile.share(amount);
            match syscalls::kernel_entry(dataset, recording, stack) {
                Some(entry) => add(Category::Syscall, entry, value),
                None => add(
                    Category::Function,
                    dataset.catalog.name(recording.stacks.leaf(stack)),
                    value,
                ),
            }
        }
        if unsampled.samples > 0 {
            add(
                Category::Syscall,
                IN_KERNEL,
                total * profile.share(unsampled),
            );
        }

        let total_metric = match metric {
            Metric::CpuNs => Metric::TotalCpuNs,
            _ => Metric::TotalSamples,
        };
        for (name, share) in self.gated_shares(profile) {
            let key = FigureKey::new(Category::Function, name, total_metric);
            self.add_value(key, total * share, per_sample);
        }
    }

    /// For each gated function, the share of the samples that have it anywhere in their stack.
    fn gated_shares<'a>(&self, profile: &'a SampleProfile) -> BTreeMap<&'a str, f64> {
        let dataset = profile.dataset;
        let catalog = &dataset.catalog;
        let gated: FxHashSet<_> = catalog
            .symbols()
            .filter(|&symbol| {
                dataset.is_named(symbol) && self.gated_names.contains(catalog.name(symbol))
            })
            .collect();
        let mut shares = BTreeMap::new();
        if gated.is_empty() {
            return shares;
        }
        for sampled in &profile.stacks {
            let symbols = sampled.recording.stacks.symbols(sampled.stack);
            // A recursive function counts once.
            let names: BTreeSet<_> = symbols
                .filter(|symbol| gated.contains(symbol))
                .map(|symbol| catalog.name(symbol))
                .collect();
            for name in names {
                *shares.entry(name).or_default() += profile.share(sampled.amount);
            }
        }
        shares
    }

    fn add_calls(&mut self, passes: &SharedPasses, rows: &[calls::Row]) {
        for row in rows {
            if row.muted {
                self.muted.insert(row.name.clone());
            } else {
                let key = FigureKey::new(Category::Function, &row.name, Metric::SelfNs);
                self.add_value(key, row.self_ns as f64, 0.0);
            }
        }
        for row in rows.iter().take(MAX_HISTOGRAM_FUNCTIONS) {
            if row.timed() > 1
                && let Some(function) = passes.calls().stats.get(row.symbol)
            {
                self.add_histogram(&row.name, &function.durations.corrected);
            }
        }
    }

    /// Adds the totals and the latencies of the gated functions and spans.
    fn add_gated_calls(&mut self, passes: &SharedPasses, rows: &[calls::Row]) {
        // Percentiles do not add up, so functions of the same name are merged first.
        let mut durations_by_name: BTreeMap<&str, Durations> = BTreeMap::new();
        for row in rows {
            if row.muted || !self.gated_names.contains(&row.name) {
                continue;
            }
            let key = |metric| FigureKey::new(Category::Function, &row.name, metric);
            self.add_raw_value(key(Metric::SelfNs), row.raw_self_ns as f64);
            self.add_value(key(Metric::TotalNs), row.total_ns as f64, 0.0);
            self.add_raw_value(key(Metric::TotalNs), row.raw_total_ns as f64);
            self.add_value(key(Metric::Count), row.count as f64, 0.0);
            for metric in [Metric::SelfNs, Metric::TotalNs, Metric::Count] {
                let figure = self.figures.entry(key(metric)).or_default();
                figure.is_lower_bound |= row.count_is_lower_bound;
            }
            if let Some(function) = passes.calls().stats.get(row.symbol) {
                let durations = durations_by_name.entry(&row.name).or_default();
                durations.merge(&function.durations);
            }
        }
        for (name, durations) in durations_by_name {
            let timing = durations.timing();
            let (Some(corrected), Some(raw)) = (timing.corrected(), timing.raw()) else {
                continue;
            };
            self.add_latencies(Category::Function, name, &corrected);
            for (metric, ns) in latencies(&raw) {
                self.add_raw_value(FigureKey::new(Category::Function, name, metric), ns);
            }
        }
    }

    fn add_latencies(&mut self, category: Category, name: &str, spread: &Spread) {
        for (metric, ns) in latencies(spread) {
            let key = FigureKey::new(category, name, metric);
            self.add_value(key, ns, PERCENTILE_RESOLUTION * ns);
        }
    }

    /// Idle waits are left out: a faster program has more of them.
    fn add_waits(&mut self, passes: &SharedPasses) {
        for row in waits::rows(passes).iter().filter(|row| row.has_place()) {
            self.knows_waits = true;
            if !row.idle {
                let key = FigureKey::new(Category::Wait, &row.name, Metric::BlockedNs);
                self.add_value(key, row.total_ns as f64, 0.0);
            }
        }
    }

    fn add_requests(&mut self, dataset: &Dataset) {
        let stats = RequestStats::new(dataset);
        for (&name, latencies) in &stats.by_name {
            self.add_histogram(dataset.catalog.name(name), &latencies.durations);
        }
        // There may be a thousand labels, so only those that a gate names are compared.
        let mut labelled = requests::label_rows(dataset, &stats);
        for row in &mut labelled {
            row.name = requests::full_name(&row.name, row.label.as_deref());
        }
        labelled.retain(|row| self.gated_labels.contains(&row.name));
        for row in requests::rows(dataset, &stats).into_iter().chain(labelled) {
            let Some(spread) = row.timing.corrected() else {
                continue;
            };
            let key = |metric| FigureKey::new(Category::Request, &row.name, metric);
            self.add_value(key(Metric::RatePerS), row.rate_per_s, 0.0);
            self.add_value(key(Metric::Count), row.count as f64, 0.0);
            self.add_latencies(Category::Request, &row.name, &spread);
        }
    }

    fn add_counters(&mut self, dataset: &Dataset) {
        for row in counters(dataset, false).rows {
            // A gauge may be negative, and then a ratio means nothing.
            if let Some(total) = row.total
                && total >= 0.0
            {
                let resolution = if row.unit == Unit::Events { 1.0 } else { 0.0 };
                let key = FigureKey::new(Category::Counter, &row.name, Metric::Count);
                self.add_value(key, total, resolution);
            }
        }
    }
}

fn failure(end: &End) -> Option<String> {
    match (&end.signal, end.exit_code) {
        // These are how a user stops a server.
        (Some(signal), _) if signal.ends_with("INT") || signal.ends_with("TERM") => None,
        (Some(signal), _) => Some(format!("by {signal}")),
        (None, Some(0) | None) => None,
        (None, Some(code)) => Some(format!("with status {code}")),
    }
}

fn latencies(spread: &Spread) -> [(Metric, f64); 6] {
    [
        (Metric::MeanNs, spread.mean),
        (Metric::P50Ns, spread.p50 as f64),
        (Metric::P90Ns, spread.p90 as f64),
        (Metric::P99Ns, spread.p99 as f64),
        (Metric::P999Ns, spread.p999 as f64),
        (Metric::MaxNs, spread.max as f64),
    ]
}
