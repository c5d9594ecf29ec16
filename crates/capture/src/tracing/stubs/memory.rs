//! The memory of a process that is to be patched, and its mappings.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use taillight_builder::procfs;

/// The memory of one process image. After `exec` or exit, every access fails.
pub struct ProcessMemory {
    file: File,
    /// A thread that was alive at first. The main thread may have exited, and then shows no memory.
    pub tid: u32,
}

/// One line of `/proc/PID/maps`.
pub struct Region {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    /// A path, a name such as `[stack]`, or empty for anonymous memory.
    pub name: String,
}

impl ProcessMemory {
    pub fn open(pid: u32) -> io::Result<Self> {
        let is_alive = |&tid: &u32| procfs::status(pid, tid).is_some_and(|it| !it.has_exited());
        let tid =
            (procfs::threads(pid).into_iter().find(is_alive)).ok_or(io::ErrorKind::NotFound)?;
        let path = format!("/proc/{pid}/task/{tid}/mem");
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self { file, tid })
    }

    /// Whether the process has exited, or called `exec`. The kernel then reads nothing, and gives no error.
    pub fn has_ended(&self) -> bool {
        self.file
            .read_at(&mut [0], 0)
            .is_ok_and(|length| length == 0)
    }

    pub fn check_alive(&self) -> io::Result<()> {
        if self.has_ended() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(())
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    pub fn read_words(&self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        let bytes = self.read(address, count * size_of::<u64>())?;
        Ok(Vec::from_iter(
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|word| u64::from_ne_bytes(*word)),
        ))
    }

    pub fn holds(&self, address: u64, bytes: &[u8]) -> bool {
        self.read(address, bytes.len())
            .is_ok_and(|held| held == bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    pub fn write_words(&self, address: u64, words: &[u64]) -> io::Result<()> {
        self.write(
            address,
            &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())),
        )
    }

    /// In order of address.
    pub fn regions(&self) -> io::Result<Vec<Region>> {
        let maps = fs::read(format!("/proc/{}/maps", self.tid))?;
        Ok(String::from_utf8_lossy(&maps)
            .lines()
            .filter_map(parse_region)
            .collect())
    }

    /// The value of one entry of the auxiliary vector.
    pub fn auxiliary(&self, kind: u64) -> io::Result<Option<u64>> {
        let bytes = fs::read(format!("/proc/{}/auxv", self.tid))?;
        let mut pairs = bytes.as_chunks().0.as_chunks().0.iter();
        let found = pairs.find(|[key, _]| u64::from_ne_bytes(*key) == kind);
        Ok(found.map(|[_, value]| u64::from_ne_bytes(*value)))
    }
}

/// Parses `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse_region(line: &str) -> Option<Region> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    Some(Region {
        addresses: hex(start)?..hex(end)?,
        is_executable: fields.next()?.contains('x'),
        name: fields.nth(3).unwrap_or_default().trim_start().into(),
    })
}
