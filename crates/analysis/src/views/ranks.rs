//! How each function's samples are spread over the ranks of a parallel job, and which ranks hold the others up.
//!
//! Only amounts are compared, never times, so the ranks' clocks do not matter.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use taillight_recording::{Rank, StackId};

use crate::dataset::recording::Recording;
use crate::passes::samples::profile::{Amount, SampleProfile};
use crate::{Dataset, Symbol, Trust, stats::phases};

/// A straggler works this many times as long as the median rank.
const STRAGGLER_RATIO: f64 = 1.1;
const MPI_LIBRARIES: [&str; 4] = ["libmpi.", "libmpi_", "libmpich", "libmpifort"];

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
    pub max_rank: u32,
    /// Whether most of its samples are inside MPI calls, where a rank waits for others.
    pub in_mpi: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub rank: u32,
    pub host: Option<String>,
    pub samples: u64,
    pub mpi_samples: u64,
    pub cpu_ns: Option<u64>,
    pub mpi_ns: Option<u64>,
}

#[derive(Serialize)]
pub struct Ranks {
    /// The program's own functions first, and among them the one whose slowest rank is furthest from the mean.
    #[serde(skip)]
    pub rows: Vec<Row>,
    pub ranks: Vec<Member>,
    /// The ranks that work longest outside MPI, the worst first.
    pub stragglers: Vec<u32>,
    /// The CPU time that a sample stands for, on average.
    pub sample_ns: Option<f64>,
    #[serde(skip)]
    pub trust: Trust,
}

impl Member {
    /// Its samples outside MPI.
    pub fn work(&self) -> u64 {
        self.samples - self.mpi_samples
    }
}

/// As in `0-3,8`.
pub fn ranges(numbers: &[u32]) -> String {
    let range = |run: &[u32]| {
        if let [first, .., last] = run {
            format!("{first}-{last}")
        } else {
            run[0].to_string()
        }
    };
    numbers
        .chunk_by(|a, b| a.checked_add(1) == Some(*b))
        .map(range)
        .collect::<Vec<_>>()
        .join(",")
}

fn is_of_mpi(dataset: &Dataset, symbol: Symbol) -> bool {
    let entry = dataset.catalog.entry(symbol);
    ["MPI_", "PMPI_", "MPIR_", "pmpi_"]
        .iter()
        .any(|prefix| entry.name.starts_with(prefix))
        || entry.module.as_ref().is_some_and(|module| {
            MPI_LIBRARIES
                .iter()
                .any(|prefix| module.starts_with(prefix))
        })
}

pub fn ranks(dataset: &Dataset) -> Ranks {
    of_survey(&SampleProfile::new(dataset), usize::MAX)
}

/// With at most `top` rows.
pub(crate) fn of_survey(profile: &SampleProfile, top: usize) -> Ranks {
    let dataset = profile.dataset;
    let member = |recording: &Recording, rank: &Rank| {
        let host = rank
            .host
            .clone()
            .or(Some(recording.source.definitions.run.host.clone()))
            .filter(|host| !host.is_empty());
        Member {
            rank: rank.number,
            host,
            samples: 0,
            mpi_samples: 0,
            cpu_ns: None,
            mpi_ns: None,
        }
    };
    let all = dataset.recordings.iter().flat_map(|recording| {
        recording.selected.keys().filter_map(move |&id| {
            Some(member(recording, recording.source.definitions.rank_of(id)?))
        })
    });
    let mut ranks: Vec<_> = all
        .map(|it| (it.rank, it))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect();
    let (mut functions, mut known) = (
        FxHashMap::<Symbol, (Vec<u64>, u64)>::default(),
        FxHashMap::default(),
    );
    let (count, mut scheduled_ns) = (ranks.len(), 0);
    for it in &profile.threads {
        let rank = it.recording.source.definitions.rank_of(it.thread.process);
        let Some(index) =
            rank.and_then(|rank| ranks.binary_search_by_key(&rank.number, |it| it.rank).ok())
        else {
            continue;
        };
        let mut classify = |stack| {
            *known
                .entry((std::ptr::from_ref(it.recording), stack))
                .or_insert_with(|| {
                    (
                        it.recording.stacks.leaf(stack),
                        it.recording
                            .stacks
                            .symbols(stack)
                            .any(|symbol| is_of_mpi(dataset, symbol)),
                    )
                })
        };
        let stacks = it
            .stacks
            .iter()
            .map(|(&stack, &amount)| (classify(stack), amount));
        for ((leaf, in_mpi), Amount { samples, .. }) in stacks
            .chain([((Symbol::IN_KERNEL, false), it.unsampled)])
            .filter(|it| it.1.samples > 0)
        {
            let (by_rank, inside) = functions.entry(leaf).or_insert_with(|| (vec![0; count], 0));
            let (member, mpi_samples) = (&mut ranks[index], samples * u64::from(in_mpi));
            for (sum, more) in [
                (&mut by_rank[index], samples),
                (inside, mpi_samples),
                (&mut member.samples, samples),
                (&mut member.mpi_samples, mpi_samples),
            ] {
                *sum = sum.saturating_add(more);
            }
        }
        scheduled_ns = it.schedule.running_ns.saturating_add(scheduled_ns);
    }
    let samples: f64 = ranks.iter().map(|it| it.samples as f64).sum();
    let of_cycles = Some(scheduled_ns).filter(|&ns| {
        ns > 0
            && profile
                .sampler()
                .is_some_and(|it| it.event.starts_with("cycles"))
    });
    let sample_ns = profile
        .ns(Amount {
            samples: 0,
            weight: profile.weight,
        })
        .or(of_cycles)
        .filter(|_| samples > 0.0)
        .map(|ns| ns as f64 / samples);
    for it in &mut ranks {
        [it.cpu_ns, it.mpi_ns] = [it.samples, it.mpi_samples]
            .map(|samples| sample_ns.map(|ns| (ns * samples as f64) as u64));
    }
    let row = |(symbol, (self_by_rank, inside)): (Symbol, (Vec<u64>, u64))| {
        let sum: f64 = self_by_rank.iter().map(|&it| it as f64).sum();
        let (max, worst) = self_by_rank
            .iter()
            .copied()
            .zip(&ranks)
            .max_by_key(|it| (it.0, std::cmp::Reverse(it.1.rank)))?;
        let (min, mean) = (*self_by_rank.iter().min()?, sum / count as f64);
        Some(Row {
            name: dataset.catalog.name(symbol).into(),
            min,
            mean,
            max,
            imbalance: max as f64 / mean,
            max_rank: worst.rank,
            in_mpi: 2.0 * inside as f64 > sum,
            self_by_rank,
        })
    };
    let mut rows: Vec<_> = functions
        .into_iter()
        .filter(|it| dataset.is_named(it.0))
        .filter_map(row)
        .collect();
    // A hot function that is even still comes before a rare one that is not.
    let weight = |row: &Row| row.max as f64 - 0.9 * row.mean;
    let least = 0.01 * samples / count as f64;
    rows.sort_by(|a, b| {
        let class = |row: &Row| ((row.max as f64) < least, row.in_mpi);
        class(a)
            .cmp(&class(b))
            .then(weight(b).total_cmp(&weight(a)))
            .then_with(|| a.name.cmp(&b.name))
    });
    rows.truncate(top);
    let usual = -phases::median(ranks.iter().map(|it| -(it.work() as f64)));
    let mut slow: Vec<_> = ranks
        .iter()
        .filter(|it| {
            it.work() as f64 > (STRAGGLER_RATIO * usual).max(usual + 4.0 * usual.sqrt() + 4.0)
        })
        .collect();
    slow.sort_by_key(|it| std::cmp::Reverse(it.work()));
    Ranks {
        rows,
        stragglers: slow.iter().map(|it| it.rank).collect(),
        ranks,
        sample_ns,
        trust: profile.trust(),
    }
}

/// The samples of one rank, or of one process that is in no job.
pub struct Stacks {
    /// The number of its recording.
    pub recording: usize,
    pub rank: Option<u32>,
    pub stacks: Vec<(StackId, u64)>,
}

pub fn stacks(dataset: &Dataset) -> (Vec<Stacks>, Trust) {
    let (profile, mut all) = (SampleProfile::new(dataset), BTreeMap::new());
    for it in profile.threads.iter().filter(|it| !it.stacks.is_empty()) {
        let recording = dataset
            .recordings
            .iter()
            .position(|recording| std::ptr::eq(recording, it.recording))
            .unwrap_or(0);
        let crate::ThreadName { rank, pid, .. } = it.recording.thread_name(it.thread);
        let own = all.entry((recording, rank.ok_or(pid))).or_insert(Stacks {
            recording,
            rank,
            stacks: Vec::new(),
        });
        own.stacks.extend(
            it.stacks
                .iter()
                .filter(|(stack, _)| {
                    it.recording
                        .stacks
                        .symbols(**stack)
                        .any(|it| dataset.is_named(it))
                })
                .map(|(&stack, amount)| (stack, amount.samples)),
        );
    }
    (all.into_values().collect(), profile.trust())
}
