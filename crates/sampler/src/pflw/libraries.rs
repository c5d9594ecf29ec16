//! Reads and writes PerFlow's `.libmap` file, which lists a process's mappings.
//!
//! The header has the rank at byte 8 and the number of rows at byte 12. A row has a start and an
//! end address, an "executable" flag at byte 16, and at byte 24 the length of the path that follows
//! its 32 bytes. Numbers are little-endian.

use std::ffi::OsString;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::{Error, Flaw, bytes, expect_end, header, number, open, within, write_atomically};

const MAGIC: &[u8; 4] = b"PMLP";
const MOST_LIBRARIES: u64 = 1 << 16;
const LONGEST_NAME: u64 = 4096;

/// One executable mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    /// Where it was at run time.
    pub addresses: Range<u64>,
    /// The file that was mapped.
    pub path: PathBuf,
}

/// What a `.libmap` file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryMap {
    /// The process's MPI rank, or 0.
    pub rank: u32,
    /// Rows that are not executable are left out.
    pub libraries: Vec<Library>,
}

impl LibraryMap {
    /// Reads the whole file, which checks its integrity.
    pub fn read(path: &Path) -> Result<Self, Error> {
        open(path, Self::decode)
    }

    /// As [`Self::read`], from any source.
    pub fn decode(mut from: impl Read) -> Result<Self, Flaw> {
        let header = header(&mut from, MAGIC)?;
        let mut libraries = Vec::new();
        for _ in 0..within(number(&header[12..16]), MOST_LIBRARIES)? {
            let row = bytes::<32>(&mut from)?;
            let addresses = number(&row[..8])..number(&row[8..16]);
            let is_executable = row[16] != 0;
            let length = number(&row[24..28]);
            if length > LONGEST_NAME || addresses.is_empty() {
                return Err(Flaw::Damaged(
                    "a library has no extent, or a name that is too long",
                ));
            }
            let mut name = vec![0; length as usize];
            from.read_exact(&mut name)?;
            if is_executable {
                let path = OsString::from_vec(name).into();
                libraries.push(Library { addresses, path });
            }
        }
        expect_end(from).map(|()| Self {
            rank: number(&header[8..12]) as u32,
            libraries,
        })
    }

    /// Replaces the file atomically.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let padding = [0; 2];
        let rows = self.libraries.len() as u32;
        let fields = [&padding[..], &self.rank.to_le_bytes(), &rows.to_le_bytes()];
        write_atomically(path, MAGIC, &fields, |out| {
            for Library { addresses, path } in &self.libraries {
                let name = path.as_os_str().as_encoded_bytes();
                let is_executable = 1;
                for word in [
                    addresses.start,
                    addresses.end,
                    is_executable,
                    name.len() as u64,
                ] {
                    out.write_all(&word.to_le_bytes())?;
                }
                out.write_all(name)?;
            }
            Ok(())
        })
    }
}
