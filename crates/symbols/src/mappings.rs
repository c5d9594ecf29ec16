//! The executable mappings of a running process, from `/proc/PID/maps`.

use std::fs;
use std::ops::Range;

/// One executable mapping.
pub struct Mapping {
    pub addresses: Range<u64>,
    /// The file offset of the first address.
    pub offset: u64,
    /// A file's path, a name such as `[vdso]`, or empty for anonymous memory.
    pub path: Vec<u8>,
}

/// Parses `START-END PERMISSIONS OFFSET DEVICE INODE PATH`, if the mapping is executable.
fn parse_executable(line: &[u8]) -> Option<Mapping> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next_text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = next_text()?.split_once('-')?;
    let permissions = next_text()?;
    let offset = next_text()?;
    if !permissions.contains('x') {
        return None;
    }
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        path: fields.nth(2).unwrap_or_default().trim_ascii_start().into(),
    })
}

/// The executable mappings of process `pid`. Empty if they cannot be read.
pub fn executable_mappings(pid: u32) -> Vec<Mapping> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n')
        .filter_map(parse_executable)
        .collect()
}
