//! Opens one recording: recognises its format by its contents, and calls the importer for it.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use taillight_recording::{EventSource, FILE_MAGIC, OpenError};

use super::paths::binary_search_dirs;
use super::{ctf, folded, perf_data, pflw};
use crate::error::{Error, refuse};

/// A kind of file that is recognised only in order to explain why it cannot be read.
struct Unsupported {
    magic: &'static [u8],
    cause: &'static str,
}

const UNSUPPORTED: [Unsupported; 7] = [
    Unsupported {
        magic: b"2ELIFREP",
        cause: "it is a perf.data file of a big-endian machine, which is not supported",
    },
    Unsupported {
        magic: b"PMLP",
        cause: "it is a library map. Name the .pflw file beside it, or their folder",
    },
    Unsupported {
        magic: b"PERFFILE",
        cause: "it is a perf.data file of version 1, which is not supported",
    },
    Unsupported {
        magic: b"\xc1\x1f\xfc\xc1",
        cause: "it is one stream of a CTF trace. Name the trace's folder",
    },
    Unsupported {
        magic: b"\x57\x1d\xd1\x75",
        cause: "it is the metadata of a CTF trace. Name the trace's folder",
    },
    Unsupported {
        magic: b"\x1f\x8b",
        cause: "it is compressed with gzip. Unpack it first",
    },
    Unsupported {
        magic: b"\x28\xb5\x2f\xfd",
        cause: "it is compressed with zstd. Unpack it first",
    },
];

/// Opens a recording of any supported format. The path `-` means standard input.
/// Binaries that have moved are also looked for in `debug_dirs`.
pub fn open(path: &Path, debug_dirs: &[PathBuf]) -> Result<EventSource, Error> {
    let search_dirs = binary_search_dirs(path, debug_dirs);
    let mut file = if path == Path::new("-") {
        copy_to_temporary_file(io::stdin())?
    } else {
        match path.metadata().map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_dir() => return ctf::import(path, search_dirs),
            Ok(kind) if kind.is_fifo() => copy_to_temporary_file(File::open(path)?)?,
            Ok(kind) if !kind.is_file() => {
                return refuse("it is a device or a socket, and not a recording");
            }
            _ => File::open(path)?,
        }
    };
    let mut start = Vec::new();
    (&file)
        .take(FILE_MAGIC.len() as u64)
        .read_to_end(&mut start)?;
    file.rewind()?;

    if let Some(kind) = UNSUPPORTED
        .iter()
        .find(|kind| start.starts_with(kind.magic))
    {
        refuse(kind.cause)
    } else if FILE_MAGIC.starts_with(&start) {
        // This includes a `.tl` file that ends inside its magic number, which the reader reports.
        Ok(EventSource::new(file)?)
    } else if pflw::is_profile(path) {
        pflw::import(&[path.into()], search_dirs, |_, cause| refuse(cause))
    } else if start.starts_with(perf_data::MAGIC) {
        perf_data::import(file, search_dirs)
    } else {
        folded::import(file)?.ok_or(OpenError::OtherKind.into())
    }
}

/// Readers seek, which a pipe does not allow.
fn copy_to_temporary_file(mut pipe: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    file.rewind()?;
    Ok(file)
}
