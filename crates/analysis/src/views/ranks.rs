//! `--view ranks`: how each function's samples are spread over the ranks of an MPI job, and which
//! ranks the others wait for. Only amounts of samples are compared, so the ranks' clocks do not matter.
//!
//! A sample counts by its weight. At a set frequency, a rank that is mostly in the kernel gets as
//! many samples of user cycles as any other, with shorter periods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::StackId;

use super::excess::Excess;
use super::late_ranks::{self, Late};
use crate::dataset::Dataset;
use crate::dataset::catalog::Symbol;
use crate::dataset::trust::Trust;
use crate::passes::samples::profile::{Amount, SampleProfile};
use crate::stats::phases;

/// A straggler works over this many times as long as the median rank.
const STRAGGLER_RATIO: f64 = 1.1;
/// A straggler's excess is also more than sampling noise: this many standard deviations, plus as many
/// samples.
const STRAGGLER_DEVIATIONS: f64 = 4.0;
/// A function is minor if on every rank it has less than this share of a mean rank's samples.
const MINOR_SHARE: f64 = 0.01;
/// Rows are ordered by their maximum less this much of their mean. It is below 1, so that a hot and
/// balanced function comes before a rare and unbalanced one.
const MEAN_DISCOUNT: f64 = 0.9;
/// Weighs a sample against a sleep, where the time that a sample stands for is not known.
const USUAL_SAMPLE_NS: f64 = 1e6;

const MPI_FUNCTION_PREFIXES: [&str; 4] = ["MPI_", "PMPI_", "MPIR_", "pmpi_"];
const MPI_LIBRARY_PREFIXES: [&str; 4] = ["libmpi.", "libmpi_", "libmpich", "libmpifort"];

/// One function's samples, over all ranks. Unless a field says otherwise, they are those in its own code.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    /// Samples, in the order of [`Ranks::ranks`].
    pub self_by_rank: Vec<u64>,
    pub min: u64,
    pub mean: f64,
    pub max: u64,
    /// The maximum over the mean.
    pub imbalance: f64,
    /// The lowest rank that has the maximum.
    pub max_rank: u32,
    /// Whether most of its samples are inside MPI calls, where a rank waits for others.
    pub in_mpi: bool,
    /// These two include its callees.
    pub total_by_rank: Vec<u64>,
    pub total_imbalance: f64,
}

/// The totals of one rank.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RankTotals {
    pub rank: u32,
    pub host: Option<String>,
    pub samples: u64,
    /// The samples inside MPI calls.
    pub mpi_samples: u64,
    /// The two counts as CPU time, if a sample's time is known.
    pub cpu_ns: Option<u64>,
    pub mpi_ns: Option<u64>,
}

impl RankTotals {
    /// The samples outside MPI calls.
    pub fn work(&self) -> u64 {
        self.samples - self.mpi_samples
    }
}

/// The whole view.
#[derive(Serialize)]
pub struct Ranks {
    /// Functions outside MPI come first, and among them the one whose maximum is furthest above its
    /// mean. Minor functions come last, and after them those that have only callees' samples.
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// Each rank's totals, in order of rank.
    pub ranks: Vec<RankTotals>,
    /// The ranks that work longest outside MPI, the worst first.
    pub stragglers: Vec<u32>,
    /// What the first of those runs more of than the others.
    #[serde(skip)]
    pub straggler_place: Option<String>,
    /// The ranks that came late to collectives, the worst first.
    pub late: Vec<Late>,
    /// The CPU time that a sample stands for, on average.
    pub sample_ns: Option<f64>,
    #[serde(skip)]
    pub trust: Trust,
}

/// Formats ascending numbers as in `0-3,8`.
pub fn ranges(numbers: &[u32]) -> String {
    let mut texts = Vec::new();
    for consecutive in numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)) {
        texts.push(match consecutive {
            [first, .., last] => format!("{first}-{last}"),
            _ => consecutive[0].to_string(),
        });
    }
    texts.join(",")
}

pub fn ranks(dataset: &Dataset) -> Ranks {
    from_profile(&SampleProfile::new(dataset), usize::MAX)
}

pub(crate) fn from_profile(profile: &SampleProfile, max_rows: usize) -> Ranks {
    let dataset = profile.dataset;
    let mut job = JobSamples::count(profile);
    let samples: f64 = job.ranks.iter().map(|rank| rank.samples as f64).sum();
    let sample_ns = match profile.total_ns() {
        Some(ns) if samples > 0.0 => Some(ns as f64 / samples),
        _ => None,
    };
    for rank in &mut job.ranks {
        rank.cpu_ns = sample_ns.map(|ns| (ns * rank.samples as f64) as u64);
        rank.mpi_ns = sample_ns.map(|ns| (ns * rank.mpi_samples as f64) as u64);
    }

    let mut rows = Vec::new();
    for (symbol, function) in job.functions {
        if dataset.is_named(symbol) {
            rows.extend(row(dataset.catalog.name(symbol), function, &job.ranks));
        }
    }
    let minor_below = MINOR_SHARE * samples / job.ranks.len() as f64;
    let is_minor = |row: &Row| (row.max as f64) < minor_below;
    let excess = |row: &Row| row.max as f64 - MEAN_DISCOUNT * row.mean;
    rows.sort_by(|a, b| {
        (is_minor(a), a.max == 0)
            .cmp(&(is_minor(b), b.max == 0))
            .then(a.in_mpi.cmp(&b.in_mpi))
            .then(excess(b).total_cmp(&excess(a)))
            .then_with(|| a.name.cmp(&b.name))
    });
    rows.truncate(max_rows);
    let stragglers = stragglers(&job.ranks);
    let mut warnings = Vec::new();
    let late = late_ranks::find(dataset, sample_ns.unwrap_or(USUAL_SAMPLE_NS), &mut warnings);
    let mut trust = profile.trust();
    trust.warnings.extend(warnings);
    Ranks {
        rows,
        straggler_place: stragglers
            .first()
            .and_then(|&rank| extra_work(profile, rank, job.ranks.len())),
        stragglers,
        late,
        ranks: job.ranks,
        sample_ns,
        trust,
    }
}

/// Where `rank` has more samples outside MPI than the mean of the other ranks.
fn extra_work(profile: &SampleProfile, rank: u32, ranks: usize) -> Option<String> {
    let mut excess = Excess::default();
    let mean_weight = SampleCounter::new(profile).mean_weight;
    for thread in &profile.threads {
        let recording = thread.recording;
        let Some(own) = recording.definitions().rank_of(thread.thread.process) else {
            continue;
        };
        let share = if own.number == rank {
            1.0
        } else {
            -1.0 / (ranks - 1) as f64
        };
        for (&stack, amount) in &thread.stacks {
            if !recording
                .stacks
                .symbols(stack)
                .any(|symbol| is_mpi(profile.dataset, symbol))
            {
                excess.add(recording, stack, share * amount.weight / mean_weight);
            }
        }
    }
    excess.place(profile.dataset)
}

/// Turns weights into whole numbers of samples of the mean weight.
struct SampleCounter {
    mean_weight: f64,
    /// What rounding has left over so far, in samples.
    remainder: f64,
}

impl SampleCounter {
    fn new(profile: &SampleProfile) -> Self {
        let all: Amount = profile.threads.iter().map(|thread| thread.total()).sum();
        Self {
            mean_weight: all.weight / all.samples as f64,
            remainder: 0.0,
        }
    }

    fn count(&mut self, amount: Amount) -> u64 {
        if !self.mean_weight.is_normal() {
            return amount.samples;
        }
        let exact = amount.weight / self.mean_weight + self.remainder;
        let samples = exact.round().max(0.0);
        self.remainder = exact - samples;
        samples as u64
    }
}

/// Where a sample landed.
struct SampleLocation {
    function: Symbol,
    /// Each function on the stack, once.
    on_stack: Vec<Symbol>,
    /// Whether any frame of the stack is MPI's.
    in_mpi: bool,
}

/// One function's samples.
struct SamplesByRank {
    /// These two are of its own code.
    by_rank: Vec<u64>,
    in_mpi: u64,
    /// These two include its callees.
    total_by_rank: Vec<u64>,
    total_in_mpi: u64,
}

/// A job's samples, by rank and by function.
struct JobSamples {
    ranks: Vec<RankTotals>,
    functions: FxHashMap<Symbol, SamplesByRank>,
}

impl JobSamples {
    fn count(profile: &SampleProfile) -> Self {
        let dataset = profile.dataset;
        let mut job = Self {
            ranks: selected_ranks(dataset),
            functions: FxHashMap::default(),
        };
        // By the recording's index and the stack. Ranks share most of their stacks.
        let mut locations: FxHashMap<(usize, StackId), SampleLocation> = FxHashMap::default();
        let mut counter = SampleCounter::new(profile);
        for thread in &profile.threads {
            let recording = thread.recording;
            let Some(rank) = recording.definitions().rank_of(thread.thread.process) else {
                continue;
            };
            let Ok(rank_index) = job
                .ranks
                .binary_search_by_key(&rank.number, |totals| totals.rank)
            else {
                continue;
            };
            for (&stack, amount) in &thread.stacks {
                let location = locations
                    .entry((recording.index, stack))
                    .or_insert_with(|| SampleLocation {
                        function: recording.stacks.leaf(stack),
                        on_stack: Vec::from_iter(BTreeSet::from_iter(
                            recording.stacks.symbols(stack),
                        )),
                        in_mpi: recording
                            .stacks
                            .symbols(stack)
                            .any(|symbol| is_mpi(dataset, symbol)),
                    });
                job.add(rank_index, location, counter.count(*amount));
            }
            let in_kernel = SampleLocation {
                function: Symbol::IN_KERNEL,
                on_stack: vec![Symbol::IN_KERNEL],
                in_mpi: false,
            };
            job.add(rank_index, &in_kernel, counter.count(thread.unsampled));
        }
        job
    }

    fn add(&mut self, rank_index: usize, location: &SampleLocation, samples: u64) {
        if samples == 0 {
            return;
        }
        for &symbol in &location.on_stack {
            let function = self
                .functions
                .entry(symbol)
                .or_insert_with(|| SamplesByRank {
                    by_rank: vec![0; self.ranks.len()],
                    in_mpi: 0,
                    total_by_rank: vec![0; self.ranks.len()],
                    total_in_mpi: 0,
                });
            function.total_by_rank[rank_index] =
                function.total_by_rank[rank_index].saturating_add(samples);
            function.total_in_mpi =
                function
                    .total_in_mpi
                    .saturating_add(if location.in_mpi { samples } else { 0 });
        }
        let function = self
            .functions
            .get_mut(&location.function)
            .expect("it is on the stack");
        let rank = &mut self.ranks[rank_index];
        function.by_rank[rank_index] = function.by_rank[rank_index].saturating_add(samples);
        rank.samples = rank.samples.saturating_add(samples);
        if location.in_mpi {
            function.in_mpi = function.in_mpi.saturating_add(samples);
            rank.mpi_samples = rank.mpi_samples.saturating_add(samples);
        }
    }
}

/// The ranks that the filter selects, in order, with nothing counted yet.
fn selected_ranks(dataset: &Dataset) -> Vec<RankTotals> {
    let mut by_number = BTreeMap::new();
    for recording in &dataset.recordings {
        let definitions = recording.definitions();
        for &process in recording.selected.keys() {
            if let Some(rank) = definitions.rank_of(process) {
                let host = rank.host.as_ref().unwrap_or(&definitions.run.host);
                let totals = RankTotals {
                    rank: rank.number,
                    host: (!host.is_empty()).then(|| host.clone()),
                    ..RankTotals::default()
                };
                by_number.insert(rank.number, totals);
            }
        }
    }
    by_number.into_values().collect()
}

fn is_mpi(dataset: &Dataset, symbol: Symbol) -> bool {
    let has_prefix =
        |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    let entry = dataset.catalog.entry(symbol);
    let module = entry.module.as_deref().unwrap_or_default();
    has_prefix(&entry.name, &MPI_FUNCTION_PREFIXES) || has_prefix(module, &MPI_LIBRARY_PREFIXES)
}

/// `None` if there are no ranks.
fn row(name: &str, function: SamplesByRank, ranks: &[RankTotals]) -> Option<Row> {
    let by_rank = function.by_rank;
    let sum: f64 = by_rank.iter().map(|&samples| samples as f64).sum();
    let mean = sum / ranks.len() as f64;
    let max = *by_rank.iter().max()?;
    let max_index = by_rank.iter().position(|&samples| samples == max)?;
    let total: f64 = function
        .total_by_rank
        .iter()
        .map(|&samples| samples as f64)
        .sum();
    let total_max = *function.total_by_rank.iter().max()?;
    Some(Row {
        name: name.into(),
        min: *by_rank.iter().min()?,
        mean,
        max,
        imbalance: if max > 0 { max as f64 / mean } else { 1.0 },
        max_rank: ranks[max_index].rank,
        in_mpi: if max > 0 {
            2.0 * function.in_mpi as f64 > sum
        } else {
            function.total_in_mpi as f64 == total
        },
        total_imbalance: total_max as f64 * ranks.len() as f64 / total,
        total_by_rank: function.total_by_rank,
        self_by_rank: by_rank,
    })
}

fn stragglers(ranks: &[RankTotals]) -> Vec<u32> {
    // Negating gives the lower of two middle values, so that one rank of two can be a straggler.
    let median = -phases::median(ranks.iter().map(|rank| -(rank.work() as f64)));
    // A count of samples has a standard deviation of about its square root.
    let noise_limit = median + STRAGGLER_DEVIATIONS * median.sqrt() + STRAGGLER_DEVIATIONS;
    let limit = noise_limit.max(STRAGGLER_RATIO * median);
    let mut slow: Vec<_> = ranks
        .iter()
        .filter(|rank| rank.work() as f64 > limit)
        .collect();
    slow.sort_by_key(|rank| Reverse(rank.work()));
    slow.iter().map(|rank| rank.rank).collect()
}
