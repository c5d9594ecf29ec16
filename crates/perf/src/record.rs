//! Parses perf records: those of a ring, whose layout a [`Request`] sets, and the parts that
//! `perf.data` files have in common with them. See `perf_event_open(2)` for each layout.

use std::ops::Range;

use perf_event_open_sys::bindings as abi;

use crate::{Contents, Rate, Request, arch};

/// The `sample_id` that ends every record but a sample: pid and tid, time, and identifier.
const TRAILER_BYTES: usize = 24;
/// In `PERF_RECORD_MMAP2`, the device and inode or else the build id, and then `prot` and `flags`.
const FILE_ID_BYTES: usize = 24;
const PROT_AND_FLAGS_BYTES: u64 = 8;
/// In the file id, the build id follows its one-byte length and three reserved bytes.
const BUILD_ID_AT: usize = 4;

/// The event, thread and time that a record comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// See [`crate::Descriptor::id`].
    pub id: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
}

/// The kinds of `PERF_RECORD_*` that Taillight uses.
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
    /// A thread got a new name, perhaps through `exec`.
    Comm {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        by_exec: bool,
    },
    /// The origin's thread started the thread with these ids.
    Fork {
        pid: u32,
        tid: u32,
    },
    Exit,
    SwitchedIn,
    SwitchedOut {
        preempted: bool,
    },
    /// The ring was full, and the kernel dropped records.
    Lost {
        records: u64,
    },
    Throttled,
}

/// A sample whose optional fields are not parsed yet, because their layout depends on its
/// [`Request`].
#[derive(Debug)]
pub struct Body<'a> {
    in_kernel: bool,
    /// The instruction pointer.
    address: u64,
    rest: &'a [u8],
}

/// A parsed sample. Fields that were not asked for are empty.
#[derive(Clone, Copy, Default)]
pub struct Sample<'a> {
    /// The number of events that the sample stands for.
    pub weight: u64,
    pub address: u64,
    pub in_kernel: bool,
    /// The call chains, innermost first. Every address but the first of a chain is a return
    /// address.
    pub kernel_frames: &'a [[u8; 8]],
    pub user_frames: &'a [[u8; 8]],
    /// The user registers, indexed by DWARF's numbers. A thread that is exiting has none.
    pub registers: Option<[u64; arch::DWARF_NUMBERS.len()]>,
    /// A copy of the user stack, from the stack pointer up.
    pub stack: &'a [u8],
    /// A tracepoint's own record.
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

    /// The bytes up to the next NUL. The cursor does not move.
    pub fn text(&self) -> Option<&'a [u8]> {
        self.0.split(|&byte| byte == 0).next()
    }
}

/// Parses one whole record of a ring. `None` if it is malformed, or of a kind that Taillight
/// ignores.
pub fn parse(bytes: &[u8]) -> Option<(Origin, Record<'_>)> {
    let mut cursor = Cursor(bytes);
    let kind = cursor.read_u32()?;
    // The header's `misc`. The size after it is skipped.
    let flags = u32::from(u16::from_ne_bytes(*cursor.bytes(4)?.first_chunk()?));
    if kind == abi::PERF_RECORD_SAMPLE {
        let id = cursor.read_u64()?;
        let address = cursor.read_u64()?;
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
    let mut trailer = Cursor(
        cursor
            .0
            .split_off(cursor.0.len().checked_sub(TRAILER_BYTES)?..)?,
    );
    let mut origin = Origin {
        pid: trailer.read_u32()?,
        tid: trailer.read_u32()?,
        time: trailer.read_u64()?,
        id: trailer.read_u64()?,
    };
    let record = side_band(kind, flags, cursor, &mut origin)?;
    Some((origin, record))
}

/// Parses a record that is not a sample. `cursor` holds the record without its header and trailer.
/// If the record names the thread that it is about, `origin` is changed to that thread.
pub fn side_band<'a>(
    kind: u32,
    flags: u32,
    mut cursor: Cursor<'a>,
    origin: &mut Origin,
) -> Option<Record<'a>> {
    Some(match kind {
        abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
            origin.pid = cursor.read_u32()?;
            origin.tid = cursor.read_u32()?;
            let start = cursor.read_u64()?;
            let length = cursor.read_u64()?;
            let offset = cursor.read_u64()?;
            let mut build_id: &[u8] = &[];
            let mut file_id: &[u8] = &[0; FILE_ID_BYTES];
            if kind == abi::PERF_RECORD_MMAP2 {
                file_id = cursor.bytes(FILE_ID_BYTES as u64)?;
                cursor.bytes(PROT_AND_FLAGS_BYTES)?;
            }
            if flags & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                build_id = file_id[BUILD_ID_AT..].get(..file_id[0].into())?;
            }
            Record::Mmap {
                addresses: start..start.checked_add(length)?,
                offset,
                build_id,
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
            let pid = cursor.read_u32()?;
            let _parent_pid = cursor.read_u32()?;
            let tid = cursor.read_u32()?;
            if kind == abi::PERF_RECORD_FORK {
                Record::Fork { pid, tid }
            } else {
                origin.pid = pid;
                origin.tid = tid;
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
        abi::PERF_RECORD_LOST => {
            let _event_id = cursor.read_u64()?;
            Record::Lost {
                records: cursor.read_u64()?,
            }
        }
        abi::PERF_RECORD_THROTTLE => Record::Throttled,
        _ => return None,
    })
}

impl<'a> Body<'a> {
    /// Parses the sample. `request` must be the one that its event was opened with.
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
    /// Reads `PERF_SAMPLE_CALLCHAIN`, in which a marker comes before the kernel's and the user's
    /// frames.
    pub fn read_chain(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let count = cursor.read_u64()?;
        let chain = cursor.bytes(count.checked_mul(8)?)?.as_chunks().0;
        let is_marker = |word: &[u8; 8]| u64::from_ne_bytes(*word) >= abi::PERF_CONTEXT_MAX;
        let after = |marker: u64| {
            let at = chain
                .iter()
                .position(|word| *word == marker.to_ne_bytes())?;
            chain[at + 1..].split(is_marker).next()
        };
        self.kernel_frames = after(abi::PERF_CONTEXT_KERNEL).unwrap_or_default();
        self.user_frames = after(abi::PERF_CONTEXT_USER).unwrap_or_default();
        Some(())
    }

    /// Reads `PERF_SAMPLE_REGS_USER`. `mask` is the event's `sample_regs_user`, which in a `perf.data`
    /// file may differ from Taillight's own. A register that it lacks reads as 0.
    pub fn read_registers(&mut self, cursor: &mut Cursor, mask: u64) -> Option<()> {
        if cursor.read_u64()? == abi::PERF_SAMPLE_REGS_ABI_NONE.into() {
            return Some(());
        }
        let registers = self.registers.insert([0; _]);
        let mut dwarf_numbers = arch::DWARF_NUMBERS.into_iter();
        for bit in (0..u64::BITS).map(|index| 1 << index) {
            let value = if mask & bit != 0 {
                cursor.read_u64()?
            } else {
                0
            };
            if arch::REGISTER_MASK & bit != 0 {
                registers[dwarf_numbers.next()?] = value;
            }
        }
        Some(())
    }

    /// Reads `PERF_SAMPLE_STACK_USER`, of which the kernel may have filled only a part.
    pub fn read_stack(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        let size = cursor.read_u64()?;
        if size > 0 {
            let bytes = cursor.bytes(size)?;
            let filled = cursor.read_u64()?;
            self.stack = bytes.get(..filled as usize)?;
        }
        Some(())
    }
}
