//! A process's address map.

use std::io;
use std::ops::Range;

use crate::procfs::Task;

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_private_code: bool,
    pub file_offset: u64,
    pub path: String,
}

/// The mappings in order of address, as they were just before a stop.
pub struct Maps {
    mappings: Vec<Mapping>,
    /// Where a recorder has put copies of the C library's instructions.
    pub c_library_stubs: Vec<Range<u64>>,
}

impl Maps {
    pub fn read(task: Task) -> io::Result<Self> {
        Ok(Self {
            mappings: task.read("maps")?.lines().filter_map(parse).collect(),
            c_library_stubs: Vec::new(),
        })
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mapping> {
        self.mappings.iter()
    }

    pub fn containing(&self, address: u64) -> Option<&Mapping> {
        let index = self
            .mappings
            .partition_point(|it| it.addresses.end <= address);
        self.mappings
            .get(index)
            .filter(|it| it.addresses.start <= address)
    }

    /// Whether `address` is in a shared glibc or musl, or in its stubs.
    pub fn is_in_c_library(&self, address: u64) -> bool {
        const PREFIXES: [&str; 5] = [
            "libc.so",
            "libc-2.",
            "libpthread.so",
            "libpthread-2.",
            "ld-musl-",
        ];
        self.c_library_stubs
            .iter()
            .any(|stubs| stubs.contains(&address))
            || self.containing(address).is_some_and(|mapping| {
                let name = mapping.path.rsplit('/').next().unwrap_or_default();
                PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            })
    }
}

fn parse(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        is_private_code: fields.next()? == "r-xp",
        file_offset: hex(fields.next()?)?,
        path: fields.nth(2).unwrap_or_default().trim_start().to_owned(),
    })
}
