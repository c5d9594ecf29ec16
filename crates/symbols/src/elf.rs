//! Opens ELF files for the `object` crate.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub type Elf<'a, R> = object::read::elf::ElfFile64<'a, object::Endianness, R>;

/// Reads a file at explicit offsets, so that threads can share its descriptor.
pub struct Shared<'a> {
    file: &'a File,
    position: u64,
}

impl Shared<'_> {
    pub fn cached(file: &File) -> object::ReadCache<Shared<'_>> {
        object::ReadCache::new(Shared { file, position: 0 })
    }
}

impl io::Read for Shared<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(into, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl io::Seek for Shared<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.position = match to {
            io::SeekFrom::Start(position) => position,
            io::SeekFrom::End(step) => self.file.metadata()?.len().saturating_add_signed(step),
            io::SeekFrom::Current(step) => self.position.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
