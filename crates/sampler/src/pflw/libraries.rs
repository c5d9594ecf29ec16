//! The `.libmap` file.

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
        let (header, mut libraries) = (header(&mut from, MAGIC)?, Vec::new());
        for _ in 0..within(number(&header[12..16]), MOST_LIBRARIES)? {
            let row = bytes::<32>(&mut from)?;
            let (addresses, length) =
                (number(&row[..8])..number(&row[8..16]), number(&row[24..28]));
            if length > LONGEST_NAME || addresses.is_empty() {
                return Err(Flaw::Damaged(
                    "a library has no extent, or a name that is too long",
                ));
            }
            let mut name = vec![0; length as usize];
            from.read_exact(&mut name)?;
            libraries.extend((row[16] != 0).then(|| Library {
                addresses,
                path: OsString::from_vec(name).into(),
            }));
        }
        expect_end(from).map(|()| Self {
            rank: number(&header[8..12]) as u32,
            libraries,
        })
    }

    /// Replaces the file atomically.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        write_atomically(
            path,
            MAGIC,
            &[
                &[0; 2],
                &self.rank.to_le_bytes(),
                &(self.libraries.len() as u32).to_le_bytes(),
            ],
            |out| {
                self.libraries
                    .iter()
                    .try_for_each(|Library { addresses, path }| {
                        let name = path.as_os_str().as_encoded_bytes();
                        out.write_all(
                            &[
                                [addresses.start, addresses.end, 1, name.len() as u64]
                                    .map(u64::to_le_bytes)
                                    .as_flattened(),
                                name,
                            ]
                            .concat(),
                        )
                    })
            },
        )
    }
}
