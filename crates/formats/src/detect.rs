//! Tells kinds of file apart by their contents.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use taillight_recording::{EventSource, FILE_MAGIC, OpenError};

use crate::{Error, ctf, folded, perf_data, pflw, refuse};

/// Each is how a file starts, and why it is not read.
const REFUSED: [(&[u8], &str); 7] = [
    (
        b"2ELIFREP",
        "it is a perf.data file of a big-endian machine, which is not supported",
    ),
    (
        b"PMLP",
        "it is a library map. Name the .pflw file beside it, or their folder",
    ),
    (
        b"PERFFILE",
        "it is a perf.data file of version 1, which is not supported",
    ),
    (
        b"\xc1\x1f\xfc\xc1",
        "it is one stream of a CTF trace. Name the trace's folder",
    ),
    (
        b"\x57\x1d\xd1\x75",
        "it is the metadata of a CTF trace. Name the trace's folder",
    ),
    (b"\x1f\x8b", "it is compressed with gzip. Unpack it first"),
    (
        b"\x28\xb5\x2f\xfd",
        "it is compressed with zstd. Unpack it first",
    ),
];

fn spooled(mut pipe: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    file.rewind().map(|()| file)
}

pub fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == magic
}

/// Where to look for a program that has moved: in `folders`, beside the recording, and in perf's cache.
pub fn places(path: &Path, folders: &[PathBuf]) -> Vec<PathBuf> {
    let beside = path.parent().map(|folder| Path::new(".").join(folder));
    folders
        .iter()
        .cloned()
        .chain(beside)
        .chain(std::env::home_dir().map(|home| home.join(".debug")))
        .collect()
}

/// Opens a recording of any kind, or with `-` standard input.
pub fn open(path: &Path, folders: &[PathBuf]) -> Result<EventSource, Error> {
    let folders = places(path, folders);
    let mut file = match path.metadata().map(|it| it.file_type()) {
        _ if path == Path::new("-") => spooled(io::stdin())?,
        Ok(kind) if kind.is_dir() => return ctf::import(path, folders),
        Ok(kind) if kind.is_fifo() => spooled(File::open(path)?)?,
        Ok(kind) if !kind.is_file() => {
            return refuse("it is a device or a socket, and not a recording");
        }
        _ => File::open(path)?,
    };
    let mut start = Vec::new();
    (&file)
        .take(FILE_MAGIC.len() as u64)
        .read_to_end(&mut start)?;
    file.rewind()?;
    match REFUSED.iter().find(|it| start.starts_with(it.0)) {
        Some((_, why)) => refuse(*why),
        None if FILE_MAGIC.starts_with(&start) => Ok(EventSource::new(file)?),
        None if pflw::is_profile(path) => {
            pflw::import(&[path.into()], folders, |_, why| refuse(why))
        }
        None if start.starts_with(perf_data::MAGIC) => perf_data::import(file, folders),
        None => folded::import(file)?.ok_or(OpenError::OtherKind.into()),
    }
}
