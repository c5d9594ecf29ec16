//! PerFlow's files: a `.pflw` of counted stacks, and beside it a `.libmap` of where the code was.

mod libraries;
mod profile;

use std::fs::{File, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use libraries::{Library, LibraryMap};
pub use profile::{Compression, Entry, Header, MAGIC, Profile};

const VERSION: u16 = 1;
const HEADER_BYTES: usize = 64;

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}: {flaw}")]
#[non_exhaustive]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub flaw: Flaw,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Flaw {
    /// It is another kind of file.
    #[error("it has the wrong magic number, so it is another kind of file")]
    Magic,
    /// A later PerFlow wrote it.
    #[error("it has version {0}, and Taillight reads version {VERSION}")]
    Version(u16),
    /// It ends before all that its header promises.
    #[error("it is cut short")]
    CutShort,
    /// A stack has over 4,096 frames.
    #[error("it has a stack of depth {0}, past the limit of {most}", most = profile::DEEPEST)]
    Depth(u32),
    /// It has over 16,777,216 stacks, 134,217,728 frames or 2^53 samples, or over 65,536 libraries.
    #[error("it has a count of {0}, past the limit of {1}")]
    Count(u64, u64),
    /// It breaks the format in another way.
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    /// Reading or decompressing failed.
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof {
            Self::CutShort
        } else {
            Self::Io(error)
        }
    }
}

/// The `.libmap` that belongs to a `.pflw` or `.pflw.gz`.
pub fn map_path(profile: &Path) -> PathBuf {
    if profile
        .extension()
        .is_some_and(|extension| extension == "gz")
    {
        profile.with_extension("").with_extension("libmap")
    } else {
        profile.with_extension("libmap")
    }
}

fn open<T>(path: &Path, read: impl FnOnce(BufReader<File>) -> Result<T, Flaw>) -> Result<T, Error> {
    File::open(path)
        .map_err(Flaw::Io)
        .and_then(|file| read(BufReader::new(file)))
        .map_err(|flaw| Error {
            path: path.into(),
            flaw,
        })
}

fn bytes<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

/// The little-endian number in up to eight bytes.
fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Checks a count from a file against its limit.
fn within(count: u64, most: u64) -> Result<u64, Flaw> {
    if count <= most {
        Ok(count)
    } else {
        Err(Flaw::Count(count, most))
    }
}

/// Reads the header that both kinds of file have, and checks its magic number and version.
fn header(from: &mut impl Read, magic: &[u8; 4]) -> Result<Vec<u8>, Flaw> {
    let mut header = Vec::new();
    from.take(HEADER_BYTES as u64).read_to_end(&mut header)?;
    match header.get(4..6).map(number) {
        _ if !magic.starts_with(&header[..header.len().min(4)]) => Err(Flaw::Magic),
        Some(version) if version != VERSION.into() => Err(Flaw::Version(version as u16)),
        _ if header.len() < HEADER_BYTES => Err(Flaw::CutShort),
        _ => Ok(header),
    }
}

fn expect_end(mut from: impl Read) -> Result<(), Flaw> {
    if from.read(&mut [0])? == 0 {
        Ok(())
    } else {
        Err(Flaw::Damaged("it holds more than its header says"))
    }
}

/// Writes a header and a body to a temporary file, and renames that to `path`. `fields` are the
/// header's bytes between the version and the time.
fn write_atomically(
    path: &Path,
    magic: &[u8; 4],
    fields: &[&[u8]],
    body: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let seconds = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let mut header = [
        magic,
        &VERSION.to_le_bytes()[..],
        &fields.concat(),
        &seconds.to_le_bytes(),
    ]
    .concat();
    header.resize(HEADER_BYTES, 0);
    let folder = std::path::absolute(path)?.with_file_name("");
    let mut out = BufWriter::new(
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?,
    );
    out.write_all(&header).and_then(|()| body(&mut out))?;
    out.into_inner()?.persist(path)?;
    Ok(())
}
