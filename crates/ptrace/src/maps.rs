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
pub struct Maps(Vec<Mapping>);

impl Maps {
    pub fn read(task: Task) -> io::Result<Self> {
        Ok(Self(task.read("maps")?.lines().filter_map(parse).collect()))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Mapping> {
        self.0.iter()
    }

    pub fn containing(&self, address: u64) -> Option<&Mapping> {
        let index = self.0.partition_point(|it| it.addresses.end <= address);
        self.0.get(index).filter(|it| it.addresses.start <= address)
    }

    /// Whether `address` is in a shared glibc or musl.
    pub fn is_in_c_library(&self, address: u64) -> bool {
        const PREFIXES: [&str; 5] = [
            "libc.so",
            "libc-2.",
            "libpthread.so",
            "libpthread-2.",
            "ld-musl-",
        ];
        self.containing(address).is_some_and(|mapping| {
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
