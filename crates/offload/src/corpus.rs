//! The data to compress.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{Error, Result, fail};

const MOST_BYTES: u64 = 1 << 30;
const GENERATED_BYTES: usize = 2 << 20;

/// Words of which a few are common and most are rare, as in text and logs.
fn generated() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..4000)
        .map(|_| {
            (0..random.usize(2..11))
                .map(|_| random.lowercase())
                .collect()
        })
        .collect();
    let mut text = Vec::new();
    while text.len() < GENERATED_BYTES {
        text.extend(words[(words.len() as f64).powf(random.f64()) as usize - 1].bytes());
        text.extend(
            if random.u8(..12) == 0 {
                format!(" {}\n", random.u16(..))
            } else {
                " ".into()
            }
            .bytes(),
        );
    }
    text.truncate(GENERATED_BYTES);
    text
}

/// A link to a folder is followed only where the user names it.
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
        return paths
            .iter()
            .filter(|it| it.is_file() || (it.is_dir() && !it.is_symlink()))
            .try_for_each(|path| add(path, bytes));
    }
    let (file, room) = (
        std::fs::File::open(path).map_err(unreadable)?,
        MOST_BYTES - bytes.len() as u64,
    );
    if file.metadata().is_ok_and(|it| it.len() > room)
        || file.take(room + 1).read_to_end(bytes).map_err(unreadable)? as u64 > room
    {
        return fail(format!(
            "with {} the corpus is larger than the limit of 1 GiB",
            path.display()
        ));
    }
    Ok(())
}

/// The files, and those in the folders, end to end. With none it is generated.
pub fn corpus(paths: &[PathBuf]) -> Result<Vec<u8>> {
    let mut bytes = if paths.is_empty() {
        generated()
    } else {
        Vec::new()
    };
    paths.iter().try_for_each(|path| add(path, &mut bytes))?;
    if bytes.is_empty() {
        fail(format!(
            "the corpus is empty: there are no bytes in {}",
            paths[0].display()
        ))
    } else {
        Ok(bytes)
    }
}
