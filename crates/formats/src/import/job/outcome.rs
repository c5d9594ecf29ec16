//! What became of each rank when an MPI job was merged, and the warnings that say so.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;

use taillight_analysis::ranks::ranges;
use taillight_recording::{End, EventSource, Run, Warning};

use crate::import::paths::number_in_name;

/// Bounds the search for missing ranks, since the job's size comes from a file.
const MAX_RANKS: u32 = 1 << 24;
const MAX_WARNINGS: usize = 20;

/// A rank's file that was left out.
pub struct Failure {
    /// Going by the file's name.
    rank: Option<u32>,
    pub message: String,
}

impl Failure {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self {
            rank: number_in_name(path),
            message: format!("{} is left out: {cause}", path.display()),
        }
    }
}

/// What is kept of a batch of ranks' files once their events are merged.
#[derive(Default)]
pub struct BatchOutcome {
    /// The ranks that were merged.
    pub ranks: Vec<u32>,
    pub failures: Vec<Failure>,
    pub end: Option<End>,
    warnings: Vec<Warning>,
    /// The batch was recorded on another host than the reference run, so by another clock.
    has_other_clock: bool,
}

impl BatchOutcome {
    /// Notes that `source` was merged into the job whose run is `reference`.
    pub fn note_merged(&mut self, source: &EventSource, reference: &Run) {
        let definitions = &source.definitions;
        let processes = definitions.processes.values();
        let process_ranks = processes.filter_map(|process| process.rank.as_ref());
        let ranks = definitions.run.rank.iter().chain(process_ranks);
        self.ranks = ranks.map(|rank| rank.number).collect();
        self.warnings = source.warnings();
        self.end = definitions.end.clone();
        self.has_other_clock = definitions.run.boot_id != reference.boot_id;
    }
}

/// The merged recording's warnings: missing ranks, files left out, and then the ranks' own warnings.
pub fn job_warnings(
    batches: &[BatchOutcome],
    job_size: Option<u32>,
    expects_every_rank: bool,
) -> Vec<Warning> {
    let mut seen = BTreeSet::new();
    for batch in batches {
        seen.extend(batch.ranks.iter().copied());
        seen.extend(batch.failures.iter().filter_map(|failure| failure.rank));
    }

    let mut warnings = Vec::new();
    if expects_every_rank {
        let end = job_size
            .or(seen.last().copied())
            .unwrap_or(0)
            .min(MAX_RANKS);
        let missing: Vec<_> = (0..end).filter(|rank| !seen.contains(rank)).collect();
        if !missing.is_empty() {
            warnings.push(Warning {
                text: format!("missing: {}", name_ranks(&missing)),
                incomplete: true,
            });
        }
    }
    for failure in batches.iter().flat_map(|batch| &batch.failures) {
        warnings.push(Warning {
            text: failure.message.clone(),
            incomplete: true,
        });
    }
    warnings.extend(grouped_rank_warnings(batches, seen.len()));

    if warnings.len() > MAX_WARNINGS {
        let rest = warnings.split_off(MAX_WARNINGS);
        warnings.push(Warning {
            text: format!(
                "and {} more. A report on a rank's own file shows its warnings",
                rest.len()
            ),
            incomplete: rest.iter().any(|warning| warning.incomplete),
        });
    }
    if batches.iter().any(|batch| batch.has_other_clock) {
        warnings.push(Warning {
            text: "the ranks ran on several hosts, whose clocks differ. A rank's times are its own, and say nothing of which came first".into(),
            incomplete: false,
        });
    }
    warnings
}

/// Each distinct warning once, with the ranks that gave it unless all `rank_count` did.
/// Warnings of missing data come first.
fn grouped_rank_warnings(batches: &[BatchOutcome], rank_count: usize) -> Vec<Warning> {
    let mut ranks_by_warning = BTreeMap::<_, Vec<u32>>::new();
    for batch in batches {
        for warning in &batch.warnings {
            let is_harmless = !warning.incomplete;
            let ranks = ranks_by_warning.entry((is_harmless, &warning.text));
            ranks.or_default().extend(&batch.ranks);
        }
    }
    let mut warnings = Vec::new();
    for ((is_harmless, text), ranks) in ranks_by_warning {
        let text = if ranks.len() == rank_count {
            text.clone()
        } else {
            format!("{}: {text}", name_ranks(&ranks))
        };
        warnings.push(Warning {
            text,
            incomplete: !is_harmless,
        });
    }
    warnings
}

/// "rank 3", or "ranks" and a list of ranges.
fn name_ranks(ranks: &[u32]) -> String {
    let noun = if ranks.len() > 1 { "ranks" } else { "rank" };
    format!("{noun} {}", ranges(ranks))
}
