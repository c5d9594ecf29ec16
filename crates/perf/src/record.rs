//! The records that a [`Request`] gives.

use std::ops::Range;

use perf_event_open_sys::bindings as abi;

use crate::{Contents, Rate, Request, arch};

/// What every record has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// See [`crate::Descriptor::id`].
    pub id: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
}

#[derive(Debug)]
pub enum Record<'a> {
    Sample(Body<'a>),
    /// Code was mapped. The build id may be empty.
    Mmap {
        addresses: Range<u64>,
        offset: u64,
        build_id: &'a [u8],
        path: &'a [u8],
    },
    Comm {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        by_exec: bool,
    },
    /// The record's thread started this one.
    Fork {
        pid: u32,
        tid: u32,
    },
    Exit,
    SwitchedIn,
    SwitchedOut {
        preempted: bool,
    },
    Lost {
        records: u64,
    },
    Throttled,
}

/// A sample, which takes its request to read.
#[derive(Debug)]
pub struct Body<'a> {
    in_kernel: bool,
    address: u64,
    rest: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub struct Sample<'a> {
    pub weight: u64,
    pub address: u64,
    pub in_kernel: bool,
    /// Innermost first. All but the first of each are return addresses.
    pub kernel_frames: &'a [[u8; 8]],
    pub user_frames: &'a [[u8; 8]],
    /// By DWARF's numbers. A thread that is ending has none.
    pub registers: Option<[u64; arch::DWARF_NUMBERS.len()]>,
    /// From the stack pointer up.
    pub stack: &'a [u8],
    pub raw: &'a [u8],
}

/// Reads a record's fields from the front.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn read_u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(8)?.first_chunk()?))
    }

    pub fn read_u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.bytes(4)?.first_chunk()?))
    }

    pub fn text(&self) -> Option<&'a [u8]> {
        self.0.split(|&byte| byte == 0).next()
    }
}

/// `None` for a kind of record that is of no use.
pub fn parse(bytes: &[u8]) -> Option<(Origin, Record<'_>)> {
    let mut cursor = Cursor(bytes);
    let (kind, flags) = (
        cursor.read_u32()?,
        u32::from(u16::from_ne_bytes(*cursor.bytes(4)?.first_chunk()?)),
    );
    if kind == abi::PERF_RECORD_SAMPLE {
        let (id, address) = (cursor.read_u64()?, cursor.read_u64()?);
        let origin = Origin {
            id,
            pid: cursor.read_u32()?,
            tid: cursor.read_u32()?,
            time: cursor.read_u64()?,
        };
        let in_kernel = flags & abi::PERF_RECORD_MISC_CPUMODE_MASK != abi::PERF_RECORD_MISC_USER;
        return Some((
            origin,
            Record::Sample(Body {
                in_kernel,
                address,
                rest: cursor.0,
            }),
        ));
    }
    let mut trailer = Cursor(cursor.0.split_off(cursor.0.len().checked_sub(24)?..)?);
    let mut origin = Origin {
        pid: trailer.read_u32()?,
        tid: trailer.read_u32()?,
        time: trailer.read_u64()?,
        id: trailer.read_u64()?,
    };
    let record = side_band(kind, flags, cursor, &mut origin)?;
    Some((origin, record))
}

/// A record that is not a sample, without its header and trailer.
pub fn side_band<'a>(
    kind: u32,
    flags: u32,
    mut cursor: Cursor<'a>,
    origin: &mut Origin,
) -> Option<Record<'a>> {
    Some(match kind {
        abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
            (origin.pid, origin.tid) = (cursor.read_u32()?, cursor.read_u32()?);
            let (start, length, offset) =
                (cursor.read_u64()?, cursor.read_u64()?, cursor.read_u64()?);
            let file = if kind == abi::PERF_RECORD_MMAP {
                &[0; 24]
            } else {
                &cursor.bytes(32)?[..24]
            };
            let id_bytes = if flags & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                file[0].into()
            } else {
                0
            };
            Record::Mmap {
                addresses: start..start.checked_add(length)?,
                offset,
                build_id: file[4..].get(..id_bytes)?,
                path: cursor.text()?,
            }
        }
        abi::PERF_RECORD_COMM => Record::Comm {
            pid: cursor.read_u32()?,
            tid: cursor.read_u32()?,
            name: cursor.text()?,
            by_exec: flags & abi::PERF_RECORD_MISC_COMM_EXEC != 0,
        },
        abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
            let (pid, _, tid) = (cursor.read_u32()?, cursor.read_u32()?, cursor.read_u32()?);
            if kind == abi::PERF_RECORD_FORK {
                Record::Fork { pid, tid }
            } else {
                (origin.pid, origin.tid) = (pid, tid);
                Record::Exit
            }
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE
            if flags & abi::PERF_RECORD_MISC_SWITCH_OUT == 0 =>
        {
            Record::SwitchedIn
        }
        abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => Record::SwitchedOut {
            preempted: flags & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
        },
        abi::PERF_RECORD_LOST => Record::Lost {
            records: cursor.read_u64().and(cursor.read_u64())?,
        },
        abi::PERF_RECORD_THROTTLE => Record::Throttled,
        _ => return None,
    })
}

impl<'a> Body<'a> {
    pub fn read(&self, request: &Request) -> Option<Sample<'a>> {
        let mut cursor = Cursor(self.rest);
        let weight = if let Rate::Period(period) = request.rate {
            period
        } else {
            cursor.read_u64()?
        };
        let mut sample = Sample {
            weight,
            address: self.address,
            in_kernel: self.in_kernel,
            ..Sample::default()
        };
        if request.contents == Contents::Raw {
            let size = cursor.read_u32()?;
            sample.raw = cursor.bytes(size.into())?;
        }
        if !matches!(request.contents, Contents::Stack { .. }) {
            return Some(sample);
        }
        sample.read_chain(&mut cursor)?;
        sample.read_registers(&mut cursor, arch::REGISTER_MASK)?;
        sample.read_stack(&mut cursor)?;
        Some(sample)
    }
}

impl<'a> Sample<'a> {
    pub fn read_chain(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let count = cursor.read_u64()?;
        let chain = cursor.bytes(count.checked_mul(8)?)?.as_chunks().0;
        let is_marker = |read_u64: &[u8; 8]| u64::from_ne_bytes(*read_u64) >= abi::PERF_CONTEXT_MAX;
        let after = |marker: u64| {
            let rest = &chain[chain
                .iter()
                .position(|read_u64| *read_u64 == marker.to_ne_bytes())?
                + 1..];
            rest.split(is_marker).next()
        };
        self.kernel_frames = after(abi::PERF_CONTEXT_KERNEL).unwrap_or_default();
        self.user_frames = after(abi::PERF_CONTEXT_USER).unwrap_or_default();
        Some(())
    }

    /// `mask` has perf's numbers of the registers that were asked for.
    pub fn read_registers(&mut self, cursor: &mut Cursor, mask: u64) -> Option<()> {
        if cursor.read_u64()? != abi::PERF_SAMPLE_REGS_ABI_NONE.into() {
            let (registers, mut numbers) = (
                self.registers.insert([0; _]),
                arch::DWARF_NUMBERS.into_iter(),
            );
            for bit in (0..64)
                .map(|bit| 1 << bit)
                .filter(|bit| (mask | arch::REGISTER_MASK) & bit != 0)
            {
                let value = if mask & bit != 0 {
                    cursor.read_u64()?
                } else {
                    0
                };
                if arch::REGISTER_MASK & bit != 0 {
                    registers[numbers.next()?] = value;
                }
            }
        }
        Some(())
    }

    pub fn read_stack(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        if let room @ 1.. = cursor.read_u64()? {
            self.stack = cursor.bytes(room)?.get(..cursor.read_u64()? as usize)?;
        }
        Some(())
    }
}
