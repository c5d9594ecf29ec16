//! Lets the `object` crate read ELF files on demand, with `pread`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A parsed 64-bit ELF file, whose bytes come from `R`.
pub type Elf<'a, R> = object::read::elf::ElfFile64<'a, object::Endianness, R>;

/// Reads a file at explicit offsets, so that threads can share its descriptor.
pub struct PreadFile<'a> {
    file: &'a File,
    position: u64,
}

impl PreadFile<'_> {
    pub fn cached(file: &File) -> object::ReadCache<PreadFile<'_>> {
        object::ReadCache::new(PreadFile { file, position: 0 })
    }
}

impl io::Read for PreadFile<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(into, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl io::Seek for PreadFile<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.position = match to {
            io::SeekFrom::Start(position) => position,
            io::SeekFrom::End(step) => self.file.metadata()?.len().saturating_add_signed(step),
            io::SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
