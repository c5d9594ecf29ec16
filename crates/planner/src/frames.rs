//! Reads `.eh_frame`: where each part of a function is, and the state of its frame at each address.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::iter;
use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, EhFrame, EndianSlice, LittleEndian,
    Pointer, UnwindContext, UnwindSection,
};

use crate::arch::Arch;
use crate::elf::ElfFile;
use crate::refusal::{FileRefusal, Refusal};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;

/// A CIE is run again for each of its FDEs, so a long one would take quadratic time.
const MAX_CIE_BYTES: usize = 256;

/// The state of a function's frame, by the rule for its CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The stack pointer is this many bytes below where it was at the function's entry.
    Pushed(i64),
    /// The CFA is found from another register, or by an expression.
    Other,
}

impl Frame {
    pub const EMPTY: Self = Self::Pushed(0);
}

struct FrameChange {
    address: u64,
    frame: Frame,
}

/// The code of one FDE: a whole function, or a piece that the compiler split off as cold.
pub struct Part {
    pub code: Range<u64>,
    /// The address of its exception table.
    pub lsda: Option<u64>,
    /// Why the function that holds this part must be left alone.
    pub refusal: Option<Refusal>,
    changes: Vec<FrameChange>,
}

impl Part {
    pub fn frame_at(&self, address: u64) -> Frame {
        let after = self
            .changes
            .partition_point(|change| change.address <= address);
        self.changes[..after]
            .last()
            .map_or(Frame::Other, |change| change.frame)
    }

    /// Whether it could be a function's first part. Only a cold part starts with a frame.
    pub fn starts_without_frame(&self) -> bool {
        self.frame_at(self.code.start) == Frame::EMPTY
    }

    pub fn never_has_frame(&self) -> bool {
        self.changes
            .iter()
            .all(|change| change.frame == Frame::EMPTY)
    }

    /// Keeps the first reason that it is given.
    pub fn refuse(&mut self, reason: Refusal) {
        self.refusal.get_or_insert(reason);
    }
}

/// The index of the part that holds `address`, among sorted parts.
pub fn part_at(parts: &[impl Borrow<Part>], address: u64) -> Option<usize> {
    let index = parts.partition_point(|part| part.borrow().code.end <= address);
    parts
        .get(index)
        .is_some_and(|part| part.borrow().code.start <= address)
        .then_some(index)
}

/// Every part of the file's code outside the PLT. They are sorted, and no two overlap.
pub fn read_parts(file: &ElfFile<'_>) -> Result<Vec<Part>, FileRefusal> {
    let section = file
        .section_named(".eh_frame")
        .ok_or(FileRefusal::NoUnwindTable)?;
    let mut eh_frame = EhFrame::new(section.bytes, LittleEndian);
    eh_frame.set_address_size(8);
    if file.arch == Arch::AArch64 {
        eh_frame.set_vendor(gimli::Vendor::AArch64);
    }
    let bases = BaseAddresses::default().set_eh_frame(section.address);
    let mut reader = FdeReader {
        arch: file.arch,
        eh_frame,
        bases: &bases,
        context: UnwindContext::new(),
    };

    let mut parts = Vec::new();
    let mut cies = HashMap::new();
    let mut entries = eh_frame.entries(&bases);
    while let Some(entry) = entries.next().map_err(FileRefusal::malformed)? {
        let partial = match entry {
            CieOrFde::Cie(cie) if cie.entry_len() > MAX_CIE_BYTES => {
                return Err(FileRefusal::malformed("a CIE in .eh_frame is too long"));
            }
            CieOrFde::Cie(cie) => {
                cies.insert(cie.offset(), cie);
                continue;
            }
            CieOrFde::Fde(partial) => partial,
        };
        let fde = partial
            .parse(|_, _, offset| cies.get(&offset.0).cloned().ok_or(gimli::Error::NotCieId));
        let fde = fde.map_err(FileRefusal::malformed)?;
        let is_in_code = file
            .section_at(fde.initial_address())
            .is_some_and(|section| {
                let is_plt = section.name.starts_with(b".plt") || section.name == b".iplt";
                section.is_code
                    && !is_plt
                    && fde.len() <= section.range().end - fde.initial_address()
            });
        if is_in_code && fde.len() > 0 {
            parts.push(reader.part(&fde));
        }
    }
    Ok(without_overlaps(parts))
}

struct FdeReader<'a> {
    arch: Arch,
    eh_frame: EhFrame<Slice<'a>>,
    bases: &'a BaseAddresses,
    context: UnwindContext<usize>,
}

impl<'a> FdeReader<'a> {
    fn part(&mut self, fde: &Fde<'a>) -> Part {
        let mut part = Part {
            code: fde.initial_address()..fde.end_address(),
            lsda: None,
            refusal: None,
            changes: Vec::new(),
        };
        match fde.lsda() {
            Some(Pointer::Direct(address)) => part.lsda = Some(address),
            Some(Pointer::Indirect(_)) => part.refuse(Refusal::BadUnwindInformation),
            None => {}
        }
        if fde.is_signal_trampoline() || self.has_no_return_address(fde) {
            part.refuse(Refusal::NotCalled);
        }
        if self.read_rows(fde, &mut part).is_err() {
            part.refuse(Refusal::BadUnwindInformation);
        }
        part
    }

    /// Whether the FDE or its CIE says so. A row cannot tell that from having no rule, which on
    /// AArch64 means that the return address is still in its register.
    fn has_no_return_address(&self, fde: &Fde<'a>) -> bool {
        let undefined = CallFrameInstruction::Undefined {
            register: fde.cie().return_address_register(),
        };
        let lists = [
            fde.cie().instructions(&self.eh_frame, self.bases),
            fde.instructions(&self.eh_frame, self.bases),
        ];
        lists.into_iter().any(|mut list| {
            iter::from_fn(|| list.next().ok().flatten()).any(|instruction| instruction == undefined)
        })
    }

    fn read_rows(&mut self, fde: &Fde<'a>, part: &mut Part) -> gimli::Result<()> {
        let mut rows = fde.rows(&self.eh_frame, self.bases, &mut self.context)?;
        while let Some(row) = rows.next_row()? {
            let frame = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset }
                    if register == self.arch.stack_pointer() =>
                {
                    Frame::Pushed(offset.saturating_sub(self.arch.entry_cfa_offset()))
                }
                _ => Frame::Other,
            };
            if part.changes.last().is_none_or(|last| last.frame != frame) {
                part.changes.push(FrameChange {
                    address: row.start_address(),
                    frame,
                });
            }
        }
        Ok(())
    }
}

/// Sorts the parts, and makes one refused part of any that overlap.
fn without_overlaps(mut parts: Vec<Part>) -> Vec<Part> {
    parts.sort_by_key(|part| part.code.start);
    parts.dedup_by(|later, earlier| {
        let overlaps = later.code.start < earlier.code.end;
        // A linker that folds identical functions may keep the FDE of each.
        if overlaps && (later.code != earlier.code || later.lsda != earlier.lsda) {
            earlier.code.end = earlier.code.end.max(later.code.end);
            earlier.refuse(Refusal::SharedCode);
        }
        overlaps
    });
    parts
}
