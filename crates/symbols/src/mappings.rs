//! The mappings of a running process, from `/proc/PID/maps`.

use std::fs;
use std::ops::Range;

/// One mapping.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    pub is_shared: bool,
    /// The file offset of the first address.
    pub offset: u64,
    pub inode: u64,
    /// A file's path, a name such as `[vdso]`, or empty for anonymous memory.
    pub path: Vec<u8>,
}

/// Parses `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse(line: &[u8]) -> Option<Mapping> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next_text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = next_text()?.split_once('-')?;
    let permissions = next_text()?;
    let offset = next_text()?;
    let _device = next_text()?;
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        is_executable: permissions.contains('x'),
        is_shared: permissions.contains('s'),
        offset: hex(offset)?,
        inode: next_text()?.parse().ok()?,
        path: fields.next().unwrap_or_default().trim_ascii_start().into(),
    })
}

/// The mappings of process `pid`, in order of address. Empty if they cannot be read.
pub fn mappings(pid: u32) -> Vec<Mapping> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect()
}

/// Those of [`mappings`] that hold code.
pub fn executable_mappings(pid: u32) -> Vec<Mapping> {
    let mut mappings = mappings(pid);
    mappings.retain(|mapping| mapping.is_executable);
    mappings
}
