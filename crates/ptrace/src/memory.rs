//! A process's memory, through `/proc/PID/mem`, which can also write to code.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::maps::Maps;
use crate::procfs::Task;

/// A process's memory and its map.
pub struct AddressSpace {
    pub memory: Memory,
    pub maps: Maps,
}

pub struct Memory(File);

impl Memory {
    /// `task` must be alive: a leader that has exited has no memory.
    pub fn open(task: Task) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(task.path("mem"))?;
        Ok(Self(file))
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address)
    }

    /// Reads up to the first page that is not mapped, and returns the number of bytes.
    pub fn read_available(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.0.read_at(bytes, address).unwrap_or(0)
    }

    /// Whether the process has exited or called `exec`. `address` need not be mapped.
    pub fn is_gone(&self, address: u64) -> bool {
        matches!(self.0.read_at(&mut [0], address), Ok(0))
    }

    pub fn read_words<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    pub fn write_words(&self, address: u64, words: &[u64]) -> io::Result<()> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.write(address, &bytes)
    }
}

/// The 64-bit word at `offset`, which must be in bounds.
pub fn word_at(bytes: &[u8], offset: usize) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&bytes[offset..offset + 8]);
    u64::from_ne_bytes(word)
}
