//! Functions that are listed as text: the kernel's, and those that a JIT compiler has made.

use std::collections::BTreeMap;
use std::io::BufRead;

use crate::demangle::demangle;

pub struct Listed {
    pub start: u64,
    pub name: String,
    /// The kernel module that holds it.
    pub module: Option<String>,
}

/// Each function's end and the rest of its line, by its start.
#[derive(Default)]
pub struct Listing(BTreeMap<u64, (u64, Box<[u8]>)>);

/// The hexadecimal number that starts `line`, and what follows the space after it.
fn number(line: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    Some((
        u64::from_str_radix(str::from_utf8(digits).ok()?.trim_start_matches("0x"), 16).ok()?,
        rest.trim_ascii(),
    ))
}

impl Listing {
    /// Reads `/proc/kallsyms`, whose addresses are all 0 where they are hidden.
    pub fn of_kernel(text: &[u8]) -> Self {
        let function = |line| match number(line)? {
            // Padding before a function has a symbol too.
            (start @ 1.., [b't' | b'T' | b'w' | b'W', b' ', name @ ..])
                if !name.starts_with(b"__pfx_") =>
            {
                Some((start, (start.saturating_add(1 << 20), name.into())))
            }
            _ => None,
        };
        Self(
            text.split(|&byte| byte == b'\n')
                .filter_map(function)
                .collect(),
        )
    }

    /// Adds the whole lines of a `perf-PID.map`, and returns how many bytes they are.
    pub fn add_perf_map(&mut self, mut text: impl BufRead) -> u64 {
        let (mut line, mut bytes) = (Vec::new(), 0);
        while text.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            if let Some((start, rest)) = number(&line)
                && let Some((size, name)) = number(rest)
            {
                // New code replaces what was there.
                let end = start.saturating_add(size);
                while let Some((&old, _)) = self.0.range(start..end).next() {
                    self.0.remove(&old);
                }
                self.0.insert(start, (end, name.into()));
            }
            bytes += line.len() as u64;
            line.clear();
        }
        bytes
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<Listed> {
        let (&start, (_, text)) = self
            .0
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)?;
        let mut parts = text.splitn(2, |&byte| byte == b'\t');
        let name = demangle(parts.next()?);
        Some(Listed {
            start,
            name,
            module: parts
                .next()
                .map(|module| String::from_utf8_lossy(module).into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_module_is_told_from_the_kernel_and_hidden_addresses_name_nothing() {
        let listing = Listing::of_kernel(
            b"ff100 T read\nff1f0 t __pfx_poll\nff200 t poll\t[igb]\nff300 D data\n",
        );
        let find = |address| listing.find(address).map(|it| (it.name, it.module));
        assert_eq!(find(0xff1f4), Some(("read".into(), None)));
        assert_eq!(find(0xff301), Some(("poll".into(), Some("[igb]".into()))));
        assert!(Listing::of_kernel(b"0000000000000000 T read\n").is_empty());
    }

    #[test]
    fn newer_code_replaces_older_and_half_a_line_waits() {
        let mut listing = Listing::default();
        let whole = "110 10 old\r\n\n0x100 0x40 JS:*parse line.js:3\n";
        assert_eq!(
            listing.add_perf_map(format!("{whole}200 10 ha").as_bytes()),
            whole.len() as u64
        );
        assert_eq!(listing.find(0x115).unwrap().name, "JS:*parse line.js:3");
        assert!(listing.find(0x140).is_none() && listing.find(0x200).is_none());
    }
}
