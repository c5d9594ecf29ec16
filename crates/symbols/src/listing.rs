//! Function names that come from text and not from ELF: the kernel's `/proc/kallsyms`, and a JIT
//! compiler's `perf-PID.map`.

use std::collections::BTreeMap;
use std::io::BufRead;

use crate::demangle::demangle;

/// The function that holds some address.
pub struct Listed {
    pub start: u64,
    pub name: String,
    /// The kernel module that holds the function.
    pub module: Option<String>,
}

/// `/proc/kallsyms` gives no sizes, so a function is taken to reach the next one, or at most this far.
const LARGEST_KERNEL_FUNCTION: u64 = 1 << 20;

struct Entry {
    end: u64,
    /// The mangled name and, after a tab, any kernel module.
    text: Box<[u8]>,
}

/// The functions of one text file.
#[derive(Default)]
pub struct Listing {
    by_start: BTreeMap<u64, Entry>,
}

/// The hexadecimal number that starts `line`, and what follows the space after it.
fn split_hex(line: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(digits).ok()?.trim_start_matches("0x");
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii()))
}

impl Listing {
    /// Parses `/proc/kallsyms`. The result is empty if the kernel hides its addresses, which then
    /// read as 0.
    pub fn of_kernel(text: &[u8]) -> Self {
        let function = |line| match split_hex(line)? {
            // Padding before a function has a symbol too.
            (start @ 1.., [b't' | b'T' | b'w' | b'W', b' ', name @ ..])
                if !name.starts_with(b"__pfx_") =>
            {
                let end = start.saturating_add(LARGEST_KERNEL_FUNCTION);
                Some((
                    start,
                    Entry {
                        end,
                        text: name.into(),
                    },
                ))
            }
            _ => None,
        };
        let lines = text.split(|&byte| byte == b'\n');
        Self {
            by_start: lines.filter_map(function).collect(),
        }
    }

    /// Adds the complete lines of a `perf-PID.map`, and returns their length in bytes, for the next
    /// read to start from.
    pub fn add_perf_map(&mut self, mut text: impl BufRead) -> u64 {
        let mut line = Vec::new();
        let mut bytes = 0;
        while text.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            if let Some((start, rest)) = split_hex(&line)
                && let Some((size, name)) = split_hex(rest)
            {
                // New code replaces what was there.
                let end = start.saturating_add(size);
                while let Some((&old, _)) = self.by_start.range(start..end).next() {
                    self.by_start.remove(&old);
                }
                self.by_start.insert(
                    start,
                    Entry {
                        end,
                        text: name.into(),
                    },
                );
            }
            bytes += line.len() as u64;
            line.clear();
        }
        bytes
    }

    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<Listed> {
        let (&start, entry) = self.by_start.range(..=address).next_back()?;
        if address >= entry.end {
            return None;
        }
        let mut parts = entry.text.splitn(2, |&byte| byte == b'\t');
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
        let find = |address| {
            listing
                .find(address)
                .map(|listed| (listed.name, listed.module))
        };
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
