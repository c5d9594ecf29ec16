//! Finds the recordings among the files and folders that a user names, and opens them.
//!
//! A folder may be one LTTng trace, one MPI job with a file for each rank, or a set of separate runs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use taillight_recording::{EventSource, FILE_MAGIC};

use super::job::Job;
use super::paths::{has_magic, list_folder};
use super::{ctf, detect, folded, perf_data, pflw};
use crate::error::Error;

/// Opens every recording in `paths`, and returns each with its label for reports.
/// The ranks in one folder become one recording.
pub fn open_all(
    paths: &[&Path],
    debug_dirs: &[PathBuf],
) -> Result<Vec<(String, EventSource)>, Error> {
    let mut single_runs = Vec::new();
    let mut jobs_by_folder = BTreeMap::<PathBuf, Job>::new();
    for run in paths.iter().flat_map(|path| runs(path)) {
        let rank_files = rank_files_in(&run);
        if !rank_files.is_empty() {
            let job = Job {
                rank_files,
                expects_every_rank: true,
            };
            jobs_by_folder.insert(run, job);
        } else if is_rank_file(&run) && paths.len() > 1 {
            let folder = Path::new(".").join(&run).with_file_name("");
            let job = jobs_by_folder.entry(folder).or_default();
            job.rank_files.push(run);
        } else {
            single_runs.push(run);
        }
    }

    let mut recordings = Vec::new();
    for path in &single_runs {
        let source = detect::open(path, debug_dirs).map_err(|error| cannot_read(path, error))?;
        recordings.push((path.display().to_string(), source));
    }
    for (folder, job) in &jobs_by_folder {
        let sources = job.open(debug_dirs);
        for source in sources.map_err(|error| cannot_read(folder, error))? {
            recordings.push((folder.display().to_string(), source));
        }
    }
    Ok(recordings)
}

fn cannot_read(path: &Path, error: Error) -> Error {
    Error::Refused(format!("cannot read {}: {error}", path.display()))
}

/// The separate runs in a folder. A file, an LTTng trace or a folder of ranks is itself one run.
pub fn runs(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() && !is_part_of_lttng_session(path) {
        let mut runs = list_folder(path);
        runs.retain(|entry| may_be_run(entry));
        if !runs.is_empty() && !runs.iter().any(|run| is_rank_file(run)) {
            return runs;
        }
    }
    vec![path.into()]
}

/// Whether `path` is the recording of one MPI rank, by Taillight or by PerFlow.
fn is_rank_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.starts_with("rank-") && name.ends_with(".tl")) || pflw::is_profile(path)
}

/// Empty if `path` is not a folder.
fn rank_files_in(path: &Path) -> Vec<PathBuf> {
    let mut files = list_folder(path);
    files.retain(|file| is_rank_file(file));
    files
}

/// LTTng writes its traces to paths such as `SESSION/ust/uid/1000/64-bit/metadata`.
fn is_part_of_lttng_session(folder: &Path) -> bool {
    ["metadata", "ust", "uid", "pid", "64-bit"]
        .iter()
        .any(|name| folder.join(name).exists())
}

/// Tells recordings from the programs, sources and logs that often lie beside them.
fn may_be_run(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    if matches!(extension, Some("old" | "libmap" | "html")) {
        return false;
    }
    if path.is_dir() {
        return !ctf::find_traces(path).is_empty() || !rank_files_in(path).is_empty();
    }
    path.is_file()
        && (matches!(extension, Some("tl" | "data" | "folded"))
            || pflw::is_profile(path)
            || has_magic(path, &FILE_MAGIC[..])
            || has_magic(path, perf_data::MAGIC)
            || folded::looks_like_folded(path))
}
