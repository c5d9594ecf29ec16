//! Finds the recordings among the files and folders that a user names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use taillight_recording::EventSource;

use crate::{Error, ctf, job, open, pflw, refuse};

/// Without hidden files, in the order of the numbers in their names.
pub(crate) fn listing(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.retain(|path| {
        path.file_name()
            .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort_by_cached_key(|path| (number_in(path), path.clone()));
    paths
}

/// The last number in a file's name.
pub(crate) fn number_in(path: &Path) -> Option<u32> {
    path.file_name()?
        .to_str()?
        .rsplit(|it: char| !it.is_ascii_digit())
        .find(|digits| !digits.is_empty())?
        .parse()
        .ok()
}

fn is_rank(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.starts_with("rank-") && name.ends_with(".tl")) || pflw::is_profile(path)
}

fn is_trace(folder: &Path) -> bool {
    ["metadata", "ust", "uid", "pid", "64-bit"]
        .iter()
        .any(|name| folder.join(name).exists())
}

/// What may be a recording in a folder.
fn contents(folder: &Path) -> Vec<PathBuf> {
    let mut paths = listing(folder);
    paths.retain(|path| match path.extension().and_then(|it| it.to_str()) {
        Some("old" | "libmap" | "html") => false,
        _ if path.is_dir() => {
            !ctf::traces(path, 0).is_empty() || listing(path).iter().any(|it| is_rank(it))
        }
        _ => path.is_file() && may_be_recording(path),
    });
    paths
}

/// Programs, sources and logs often lie beside recordings.
fn may_be_recording(path: &Path) -> bool {
    let is_named = path
        .extension()
        .is_some_and(|it| ["tl", "data", "folded"].iter().any(|name| it == *name));
    let has_magic = || {
        [
            &taillight_recording::FILE_MAGIC[..],
            crate::perf_data::MAGIC,
        ]
        .iter()
        .any(|magic| crate::detect::starts_with(path, magic))
    };
    is_named || pflw::is_profile(path) || has_magic() || crate::folded::may_be(path)
}

/// The runs in a folder. Anything else, such as a trace or a folder of ranks, is one run.
pub fn runs(path: &Path) -> Vec<PathBuf> {
    let runs = if path.is_dir() && !is_trace(path) {
        contents(path)
    } else {
        Vec::new()
    };
    if runs.is_empty() || runs.iter().any(|it| is_rank(it)) {
        vec![path.into()]
    } else {
        runs
    }
}

/// Opens each recording, with what to call it. The ranks in one folder become one recording.
pub fn open_all(paths: &[&Path], folders: &[PathBuf]) -> Result<Vec<(String, EventSource)>, Error> {
    let (mut singles, mut jobs) = (Vec::new(), BTreeMap::<PathBuf, (Vec<PathBuf>, bool)>::new());
    for run in paths.iter().flat_map(|path| runs(path)) {
        let ranks: Vec<_> = if run.is_dir() {
            listing(&run).into_iter().filter(|it| is_rank(it)).collect()
        } else {
            Vec::new()
        };
        if !ranks.is_empty() {
            jobs.insert(run, (ranks, true));
        } else if is_rank(&run) && paths.len() > 1 {
            jobs.entry(Path::new(".").join(&run).with_file_name(""))
                .or_default()
                .0
                .push(run);
        } else {
            singles.push(run);
        }
    }
    let singles = singles
        .iter()
        .map(|path| (path, open(path, folders).map(|reader| vec![reader])));
    let jobs = jobs
        .iter()
        .map(|(folder, (ranks, is_whole))| (folder, job::open(ranks, folders, *is_whole)));
    let mut all = Vec::new();
    for (path, readers) in singles.chain(jobs) {
        match readers {
            Ok(readers) => all.extend(
                readers
                    .into_iter()
                    .map(|reader| (path.display().to_string(), reader)),
            ),
            Err(error) => return refuse(format!("cannot read {}: {error}", path.display())),
        }
    }
    Ok(all)
}
