//! The code that the recorder adds to processes: stubs, and its runtime where that is injected.
//!
//! The kernel reports both as anonymous memory. One table serves all processes, since a forked child
//! has its parent's code at the same addresses. It is asked only about addresses that are in no file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, RwLock};

use crate::address_space::Code;
use crate::modules::ModuleFile;

/// Maps stub code, from `offset` up to the next row, back to the unpatched program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StubRow {
    /// In bytes from the start of the first stub.
    pub offset: u32,
    /// How far the stub has moved the stack pointer down. On AArch64 it has then saved the link
    /// register, in the upper of two words.
    pub stack_bytes: u32,
    /// Where the unpatched program would be, as an address in its file.
    pub original: u64,
}

/// Where a thread that is in a stub would be without the patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unpatched {
    pub address: u64,
    /// As in [`StubRow`].
    pub stack_bytes: u32,
}

enum Contents {
    Stubs { rows: Arc<Vec<StubRow>>, bias: u64 },
    Runtime(Arc<Code>),
}

struct Entry {
    end: u64,
    contents: Contents,
}

/// All the added code of one recording.
#[derive(Default)]
pub struct AddedCode {
    by_start: RwLock<BTreeMap<u64, Entry>>,
}

impl AddedCode {
    /// `rows` are sorted, and `bias` is that of the patched file.
    pub fn add_stubs(&self, addresses: Range<u64>, rows: Arc<Vec<StubRow>>, bias: u64) {
        self.add(addresses, Contents::Stubs { rows, bias });
    }

    /// `addresses` start at the file's address 0.
    pub fn add_runtime(&self, addresses: Range<u64>, file: Arc<ModuleFile>) {
        let code = Code::File {
            file,
            bias: addresses.start,
            module: OnceLock::new(),
        };
        self.add(addresses, Contents::Runtime(Arc::new(code)));
    }

    fn add(&self, Range { start, end }: Range<u64>, contents: Contents) {
        let mut by_start = self.by_start.write().expect("no writer panics");
        by_start.insert(start, Entry { end, contents });
    }

    fn find<T>(&self, address: u64, read: impl FnOnce(u64, &Contents) -> Option<T>) -> Option<T> {
        let by_start = self.by_start.read().expect("no writer panics");
        let (start, entry) = by_start.range(..=address).next_back()?;
        (address < entry.end).then(|| read(address - start, &entry.contents))?
    }

    /// `None` unless `address` is in a stub.
    pub fn unpatched(&self, address: u64) -> Option<Unpatched> {
        self.find(address, |offset, contents| {
            let Contents::Stubs { rows, bias } = contents else {
                return None;
            };
            let after = rows.partition_point(|row| u64::from(row.offset) <= offset);
            let row = rows[..after].last()?;
            Some(Unpatched {
                address: row.original.wrapping_add(*bias),
                stack_bytes: row.stack_bytes,
            })
        })
    }

    /// `None` unless `address` is in an injected runtime.
    pub fn runtime_at(&self, address: u64) -> Option<Arc<Code>> {
        self.find(address, |_, contents| match contents {
            Contents::Runtime(code) => Some(code.clone()),
            Contents::Stubs { .. } => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_a_stub_stands_for_the_last_row_before_it() {
        let row = |offset, stack_bytes, original| StubRow {
            offset,
            stack_bytes,
            original,
        };
        let rows = [row(0, 0, 0x10), row(5, 128, 0x10), row(24, 0, 0x14)];
        let added = AddedCode::default();
        added.add_stubs(0x1000..0x1020, Arc::new(rows.into()), 0x7000);
        let at = |address| {
            added
                .unpatched(address)
                .map(|it| (it.address, it.stack_bytes))
        };
        assert_eq!(at(0xfff), None);
        assert_eq!(at(0x1004), Some((0x7010, 0)));
        assert_eq!(at(0x1005), Some((0x7010, 128)));
        assert_eq!(at(0x101f), Some((0x7014, 0)));
        assert_eq!(at(0x1020), None);
    }
}
