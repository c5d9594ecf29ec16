//! What importers learn from the file system before they parse a file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The entries of `folder` that are not hidden, ordered by the numbers in their names.
/// An unreadable folder counts as empty.
pub fn list_folder(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries
        .filter_map(Result::ok)
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by_cached_key(|path| (number_in_name(path), path.clone()));
    paths
}

/// The last number in a file's name: 12 for `rank-12.tl`.
pub fn number_in_name(path: &Path) -> Option<u32> {
    path.file_name()?
        .to_str()?
        .rsplit(|character: char| !character.is_ascii_digit())
        .find(|digits| !digits.is_empty())?
        .parse()
        .ok()
}

/// Whether `path` is a regular file that starts with `magic`.
pub fn has_magic(path: &Path, magic: &[u8]) -> bool {
    if !path.is_file() {
        return false;
    }
    let Ok(mut file) = File::open(path) else {
        return false;
    };
    let mut start = vec![0; magic.len()];
    file.read_exact(&mut start).is_ok() && start == magic
}

/// Where to look for a binary that has moved since `recording` was made: in the user's
/// `debug_dirs`, beside the recording, and in perf's build-id cache.
pub fn binary_search_dirs(recording: &Path, debug_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let mut dirs = debug_dirs.to_vec();
    if let Some(parent) = recording.parent() {
        dirs.push(Path::new(".").join(parent));
    }
    if let Some(home) = std::env::home_dir() {
        dirs.push(home.join(".debug"));
    }
    dirs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_is_in_numeric_order_and_skips_hidden_files() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["job7-rank-10.tl", "job7-rank-2.tl", ".hidden"] {
            File::create(folder.path().join(name)).unwrap();
        }
        let paths = list_folder(folder.path());
        let numbers: Vec<_> = paths.iter().map(|path| number_in_name(path)).collect();
        assert_eq!(numbers, [Some(2), Some(10)]);
    }
}
