//! Merges the ranks of an MPI job into one recording, reading them on all cores.
//!
//! A rank that cannot be read is left out with a warning, so that one crash does not hide the rest.

mod outcome;

use std::io::{BufWriter, Seek};
use std::path::PathBuf;

use rayon::prelude::*;
use taillight_recording::{EventSource, Merger, Run};

use self::outcome::{BatchOutcome, Failure, job_warnings};
use super::paths::binary_search_dirs;
use super::{detect, pflw, untimed};
use crate::error::{Error, refuse};

/// PFLW files in one batch share their symbol tables, so small batches would repeat that work.
const MIN_PFLW_BATCH: usize = 64;

/// The files of one MPI job.
#[derive(Default)]
pub struct Job {
    /// One file for each rank: all `.tl`, or all PFLW.
    pub rank_files: Vec<PathBuf>,
    /// The user named the job's folder and not single ranks, so a missing rank gets a warning.
    pub expects_every_rank: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Taillight,
    Pflw,
}

impl Job {
    /// Returns one merged recording. Flight recordings are not merged, and give one for each rank.
    pub fn open(&self, debug_dirs: &[PathBuf]) -> Result<Vec<EventSource>, Error> {
        let format = self.format()?;
        let run = self.reference_run(format);
        if run.settings.flight_bytes.is_some() {
            let files = self.rank_files.iter();
            return files.map(|path| detect::open(path, debug_dirs)).collect();
        }
        Ok(vec![self.merge(format, &run, debug_dirs)?])
    }

    fn format(&self) -> Result<Format, Error> {
        let files = self.rank_files.iter();
        match files.filter(|path| pflw::is_profile(path)).count() {
            0 => Ok(Format::Taillight),
            count if count == self.rank_files.len() => Ok(Format::Pflw),
            _ => refuse("it holds both PFLW files and Taillight's ranks. Name one kind"),
        }
    }

    /// The run that all ranks must belong to: the first readable rank's. PFLW does not describe runs.
    fn reference_run(&self, format: Format) -> Run {
        if format == Format::Taillight {
            for path in &self.rank_files {
                if let Ok(source) = EventSource::open(path)
                    && source.definitions.run.rank.is_some()
                {
                    return source.definitions.run;
                }
            }
        }
        Run {
            imported_from: Some("PFLW".into()),
            began_ns: untimed::TIME,
            ..Run::default()
        }
    }

    fn merge(
        &self,
        format: Format,
        run: &Run,
        debug_dirs: &[PathBuf],
    ) -> Result<EventSource, Error> {
        let files_per_core = self.rank_files.len().div_ceil(rayon::current_num_threads());
        let batch_size = match format {
            Format::Taillight => 1,
            Format::Pflw => files_per_core.max(MIN_PFLW_BATCH),
        };
        let mut file = tempfile::tempfile()?;
        let merger = Merger::new(BufWriter::new(&file), run)?;
        let merge_batch = |batch: &[PathBuf]| {
            let mut outcome = BatchOutcome::default();
            match open_batch(batch, format, debug_dirs, &mut outcome.failures) {
                Ok(source) => match mismatch(&source.definitions.run, run) {
                    Some(cause) => outcome.failures.push(Failure::new(&batch[0], cause)),
                    None => {
                        merger.add(&source)?;
                        outcome.note_merged(&source, run);
                    }
                },
                Err(error) => outcome.failures.push(Failure::new(&batch[0], error)),
            }
            Ok(outcome)
        };
        let outcomes: Vec<BatchOutcome> = self
            .rank_files
            .par_chunks(batch_size)
            .map(merge_batch)
            .collect::<Result<_, Error>>()?;

        if outcomes.iter().all(|batch| batch.ranks.is_empty())
            && let Some(failure) = outcomes.iter().find_map(|batch| batch.failures.first())
        {
            return refuse(format!("no rank can be read. {}", failure.message));
        }
        let worst_end = outcomes
            .iter()
            .filter_map(|batch| batch.end.clone())
            .max_by_key(|end| (end.signal.is_some(), end.exit_code));
        merger.finish(worst_end.unwrap_or_default())?;

        file.rewind()?;
        let mut merged = EventSource::new(file)?;
        let definitions = &mut merged.definitions;
        let job_size = run.rank.as_ref().and_then(|rank| rank.of);
        definitions.warnings = job_warnings(&outcomes, job_size, self.expects_every_rank);
        if definitions.run.command.is_empty()
            && let Some(thread) = definitions.threads.values().next()
        {
            definitions.run.command = vec![thread.name.clone()];
        }
        Ok(merged)
    }
}

/// Opens one `.tl` file, or imports several PFLW files and adds the unreadable ones to `failures`.
fn open_batch(
    batch: &[PathBuf],
    format: Format,
    debug_dirs: &[PathBuf],
    failures: &mut Vec<Failure>,
) -> Result<EventSource, Error> {
    match format {
        Format::Taillight => Ok(EventSource::open(&batch[0])?),
        Format::Pflw => {
            let search_dirs = binary_search_dirs(&batch[0], debug_dirs);
            pflw::import(batch, search_dirs, |path, cause| {
                failures.push(Failure::new(path, cause));
                Ok(())
            })
        }
    }
}

/// Whether two job names are equal, or differ only in that one ends in a Slurm step's number. Under
/// `sbatch`, Open MPI's ranks on the first node have no step, and those on the other nodes have one.
fn is_same_job(one: &str, other: &str) -> bool {
    let adds_step = |longer: &str, shorter: &str| {
        longer
            .rsplit_once(' ')
            .is_some_and(|(job, _)| job == shorter && job.contains(' '))
    };
    one == other || adds_step(one, other) || adds_step(other, one)
}

/// Why a file that records `run` does not belong to the job of `reference`. `None` if it belongs.
fn mismatch(run: &Run, reference: &Run) -> Option<&'static str> {
    match (&run.rank, &reference.rank) {
        (None, None) => None,
        (Some(rank), Some(expected))
            if rank.of == expected.of && is_same_job(&rank.job, &expected.job) =>
        {
            None
        }
        (Some(_), _) => Some("it is of another run"),
        (None, Some(_)) => Some("it is cut short"),
    }
}
