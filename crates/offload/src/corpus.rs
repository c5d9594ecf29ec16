//! The data that `taillight offload` compresses: the user's files end to end, or generated text.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{Error, Result, fail};

const MOST_BYTES: u64 = 1 << 30;
const GENERATED_BYTES: usize = 2 << 20;
const VOCABULARY: usize = 4000;
const MEAN_WORDS_PER_LINE: u8 = 12;

/// Random words, of which a few are common and most are rare, as in text and logs.
fn generated() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..VOCABULARY)
        .map(|_| {
            (0..random.usize(2..11))
                .map(|_| random.lowercase())
                .collect()
        })
        .collect();
    let mut text = Vec::new();
    while text.len() < GENERATED_BYTES {
        // Log-uniform, which approximates Zipf's law.
        let word = (words.len() as f64).powf(random.f64()) as usize - 1;
        text.extend(words[word].bytes());
        if random.u8(..MEAN_WORDS_PER_LINE) == 0 {
            text.extend(format!(" {}\n", random.u16(..)).bytes());
        } else {
            text.push(b' ');
        }
    }
    text.truncate(GENERATED_BYTES);
    text
}

/// Appends a file, or every file under a folder. A symbolic link to a folder is followed only if
/// the user named it.
fn add(path: &Path, bytes: &mut Vec<u8>) -> Result<()> {
    let unreadable = |error| Error(format!("cannot read {}: {error}", path.display()));
    if path.is_dir() {
        let mut paths = path
            .read_dir()
            .and_then(|all| {
                all.map(|entry| Ok(entry?.path()))
                    .collect::<std::io::Result<Vec<_>>>()
            })
            .map_err(unreadable)?;
        paths.sort();
        for child in &paths {
            if child.is_file() || (child.is_dir() && !child.is_symlink()) {
                add(child, bytes)?;
            }
        }
        return Ok(());
    }
    let file = std::fs::File::open(path).map_err(unreadable)?;
    let room = MOST_BYTES - bytes.len() as u64;
    if file.metadata().is_ok_and(|metadata| metadata.len() > room)
        || file.take(room + 1).read_to_end(bytes).map_err(unreadable)? as u64 > room
    {
        return fail(format!(
            "with {} the corpus is larger than the limit of 1 GiB",
            path.display()
        ));
    }
    Ok(())
}

/// Reads the files and folders at `paths` into one buffer. With no path, generates text.
pub fn corpus(paths: &[PathBuf]) -> Result<Vec<u8>> {
    if paths.is_empty() {
        return Ok(generated());
    }
    let mut bytes = Vec::new();
    for path in paths {
        add(path, &mut bytes)?;
    }
    if bytes.is_empty() {
        fail(format!(
            "the corpus is empty: there are no bytes in {}",
            paths[0].display()
        ))
    } else {
        Ok(bytes)
    }
}
