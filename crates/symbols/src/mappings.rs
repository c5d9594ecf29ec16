//! Where a running process has its code.

use std::fs;
use std::ops::Range;

pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: Vec<u8>,
}

/// The mappings that hold code.
pub fn code_of(pid: u32) -> Vec<Mapping> {
    let mapping = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), rights, offset) = (text()?.split_once('-')?, text()?, number(text()?)?);
        let path = fields.nth(2).unwrap_or_default().trim_ascii_start().into();
        rights.contains('x').then_some(Mapping {
            addresses: number(start)?..number(end)?,
            offset,
            path,
        })
    };
    fs::read(format!("/proc/{pid}/maps"))
        .unwrap_or_default()
        .split(|&byte| byte == b'\n')
        .filter_map(mapping)
        .collect()
}
