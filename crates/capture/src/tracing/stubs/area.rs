//! Assembles an area: the stubs for some of one file's functions, at one address in one process.
//!
//! An area starts with a [`Header`] and the list of its functions. From those, any recorder of the same
//! build can assemble it again, and so learn how to undo its patches.

use std::ops::Range;
use std::sync::Arc;

use taillight_builder::added_code::StubRow;
use taillight_planner::{ElfFile, Entry, Hook, Patch, PieceKind, StubError};
use taillight_runtime::abi::stub_what;

use super::catalog::{PlannedFile, SiteRole, StubFunction};
use super::code_file::Lookup;
use super::eh_frame::{self, StubCode};
use super::error::FileError;
use super::hook_code::{self, HookCall};

const STUB_ALIGNMENT: usize = 16;

/// The words that an area starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub entry_points: EntryPoints,
    /// The tag of the session whose numbers of sites the stubs have.
    pub session: u64,
    pub bias: u64,
    /// Of the file's contents.
    pub checksum: u64,
    pub function_count: u64,
}

/// Where in the runtime stubs go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryPoints {
    pub hook: u64,
    pub find_object: u64,
    pub find_fde: u64,
}

impl Header {
    pub const WORDS: usize = 8;
    pub const BYTES: usize = Self::WORDS * size_of::<u64>();
    const MAGIC: u64 = u64::from_le_bytes(*b"TLSTUBS\x01");
    const HOOK_AT: u64 = 0;
    const FIND_OBJECT_AT: u64 = 8;
    const FIND_FDE_AT: u64 = 16;

    fn words(&self) -> [u64; Self::WORDS] {
        let EntryPoints {
            hook,
            find_object,
            find_fde,
        } = self.entry_points;
        [
            hook,
            find_object,
            find_fde,
            Self::MAGIC,
            self.session,
            self.bias,
            self.checksum,
            self.function_count,
        ]
    }

    pub fn parse(words: &[u64]) -> Option<Self> {
        let &[
            hook,
            find_object,
            find_fde,
            Self::MAGIC,
            session,
            bias,
            checksum,
            function_count,
        ] = words
        else {
            return None;
        };
        Some(Self {
            entry_points: EntryPoints {
                hook,
                find_object,
                find_fde,
            },
            session,
            bias,
            checksum,
            function_count,
        })
    }
}

/// A file as one process has loaded it.
#[derive(Clone)]
pub struct PlacedFile {
    pub planned: Arc<PlannedFile>,
    pub bias: u64,
}

impl PlacedFile {
    pub fn addresses(&self) -> Range<u64> {
        let extent = &self.planned.code.extent;
        extent.start.wrapping_add(self.bias)..extent.end.wrapping_add(self.bias)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.bias == other.bias && Arc::ptr_eq(&self.planned, &other.planned)
    }

    /// The file's own bytes.
    pub fn original(&self, address: u64, length: usize) -> Option<&[u8]> {
        let binary = self.planned.file.binary.as_ref().ok()?;
        let offset = binary.offset_of(taillight_symbols::FileAddress(address))? as usize;
        self.planned.code.bytes.get(offset..)?.get(..length)
    }
}

/// A function with its stub. The patch's addresses are the file's own.
pub struct AreaFunction {
    pub function: StubFunction,
    pub patch: Patch,
}

/// A function whose stub cannot be assembled.
pub struct FailedFunction {
    pub start: u64,
    pub reason: StubError,
}

/// What to assemble.
pub struct AreaPlan<'a> {
    pub file: &'a PlacedFile,
    /// Sorted indices in the file's plan.
    pub functions: &'a [u32],
    pub address: u64,
    /// The [`taillight_runtime::abi::stub_flag`]s of a site.
    pub flags_of: &'a dyn Fn(&StubFunction, SiteRole) -> u32,
}

pub struct Area {
    pub file: PlacedFile,
    /// As in [`AreaPlan`].
    pub listed: Vec<u32>,
    pub functions: Vec<AreaFunction>,
    pub failed: Vec<FailedFunction>,
    pub addresses: Range<u64>,
    /// Where the stubs are, and where their `.eh_frame_hdr` is.
    pub stubs: Range<u64>,
    pub unwind_index: u64,
}

/// An area with what is needed only to put it in place.
pub struct AssembledArea {
    pub area: Area,
    /// All of its memory, with room for the header.
    bytes: Vec<u8>,
    pub rows: Vec<StubRow>,
}

/// No area for these functions is larger.
pub fn most_bytes(file: &PlannedFile, functions: &[u32]) -> u64 {
    const BYTES_PER_PLACE: u64 = 160;
    const BYTES_PER_DISPLACED_BYTE: u64 = 16;
    let sizes = functions.iter().map(|&index| {
        let plan = &file.plan.functions[index as usize];
        let displaced: u64 = plan
            .regions
            .iter()
            .map(|region| region.code.end - region.code.start)
            .sum();
        let places = plan.regions.len() + plan.retargeted.len() + plan.exits.len();
        places as u64 * BYTES_PER_PLACE + displaced * BYTES_PER_DISPLACED_BYTE
    });
    4096 + sizes.sum::<u64>()
}

impl AssembledArea {
    pub fn new(plan: &AreaPlan) -> Result<Self, FileError> {
        let planned = &plan.file.planned;
        let elf = ElfFile::parse(&planned.code.bytes)?;
        // Room that is never used takes no memory, and growing would copy.
        let most_bytes = most_bytes(planned, plan.functions) as usize;
        let mut bytes = Vec::with_capacity(most_bytes);
        bytes.resize(Header::BYTES, 0);
        bytes.extend(plan.functions.iter().flat_map(|index| index.to_ne_bytes()));
        let stubs_at = bytes.len().next_multiple_of(STUB_ALIGNMENT);
        let in_file = plan.address.wrapping_sub(plan.file.bias);

        let mut functions = Vec::with_capacity(plan.functions.len());
        let mut failed = Vec::new();
        let mut rows = Vec::with_capacity(most_bytes / size_of::<StubRow>());
        let mut extents = Vec::new();
        for function in plan
            .functions
            .iter()
            .filter_map(|&index| planned.function(index as usize))
        {
            bytes.resize(
                bytes.len().next_multiple_of(STUB_ALIGNMENT),
                hook_code::FILLER,
            );
            match assemble(
                &elf,
                plan,
                &function,
                in_file.wrapping_add(bytes.len() as u64),
            ) {
                Ok(mut patch) => {
                    let first_row = rows.len();
                    let start = (bytes.len() - stubs_at) as u32;
                    let is_traced = lookup_kind(&function).is_none();
                    append_rows(
                        &mut rows,
                        &patch,
                        in_file.wrapping_add(stubs_at as u64),
                        is_traced,
                    );
                    bytes.extend(std::mem::take(&mut patch.stub));
                    extents.push((
                        start..(bytes.len() - stubs_at) as u32,
                        first_row..rows.len(),
                    ));
                    functions.push(AreaFunction { function, patch });
                }
                Err(reason) => failed.push(FailedFunction {
                    start: function.plan().start,
                    reason,
                }),
            }
        }
        let stubs_end = bytes.len().max(stubs_at);
        let stubs = extents.into_iter().map(|(offsets, own_rows)| StubCode {
            offsets,
            rows: &rows[own_rows],
        });
        let unwind_index = eh_frame::append(&mut bytes, stubs_at, stubs, plan.file.bias);
        let at = |offset: usize| plan.address + offset as u64;
        let area = Area {
            file: plan.file.clone(),
            listed: plan.functions.into(),
            functions,
            failed,
            addresses: plan.address..at(bytes.len()),
            stubs: at(stubs_at)..at(stubs_end),
            unwind_index: at(unwind_index),
        };
        Ok(Self { area, bytes, rows })
    }

    /// The area's memory.
    pub fn bytes(&mut self, entry_points: EntryPoints, session: u64) -> &[u8] {
        let header = Header {
            entry_points,
            session,
            bias: self.area.file.bias,
            checksum: self.area.file.planned.code.checksum.into(),
            function_count: self.area.listed.len() as u64,
        };
        self.bytes[..Header::BYTES]
            .copy_from_slice(header.words().map(u64::to_ne_bytes).as_flattened());
        &self.bytes
    }
}

/// An unwinder's look-up function is redirected to the runtime, and is not traced.
pub fn lookup_kind(function: &StubFunction) -> Option<Lookup> {
    let mut lookups = function.planned.code.lookups.iter();
    let found = lookups.find(|lookup| lookup.start == function.plan().start)?;
    Some(found.kind)
}

/// `stub_address` is in the file's terms.
fn assemble(
    elf: &ElfFile,
    area: &AreaPlan,
    function: &StubFunction,
    stub_address: u64,
) -> Result<Patch, StubError> {
    let plan = function.plan();
    let header = area.address.wrapping_sub(area.file.bias);
    match (lookup_kind(function), plan.entry) {
        (Some(kind), Entry::First { address }) => {
            let pointer = header.wrapping_add(match kind {
                Lookup::FindObject => Header::FIND_OBJECT_AT,
                Lookup::FindFde => Header::FIND_FDE_AT,
            });
            let prologue = area
                .file
                .original(plan.start, (address - plan.start) as usize);
            return taillight_planner::assemble(elf, plan, stub_address, |hook, at| match hook {
                Hook::Entry { .. } => {
                    hook_code::redirect(at, pointer, prologue.unwrap_or_default())
                }
                Hook::Return | Hook::TailCall { .. } => Vec::new(),
            });
        }
        (Some(_), Entry::FirstCall { .. }) => return Err(StubError::OutOfReach),
        (None, Entry::FirstCall { stack_bytes, .. })
            if stack_bytes > hook_code::MAX_STACK_BYTES =>
        {
            return Err(StubError::OutOfReach);
        }
        (None, _) => {}
    }
    let is_in_area = |target| {
        let callee = function.planned.function_at(target);
        callee.is_some_and(|callee| {
            lookup_kind(&callee).is_none()
                && area.functions.binary_search(&(callee.index as u32)).is_ok()
        })
    };
    taillight_planner::assemble(elf, plan, stub_address, |hook, address| {
        let role = match hook {
            Hook::Entry { .. } => SiteRole::Entry,
            Hook::Return => SiteRole::Return,
            Hook::TailCall {
                target: Some(target),
            } if is_in_area(target) => SiteRole::TailCall { target },
            Hook::TailCall { .. } => SiteRole::Jump,
        };
        hook_code::call_hook(HookCall {
            address,
            pointer: header.wrapping_add(Header::HOOK_AT),
            word: stub_what(function.site(role)) | (area.flags_of)(function, role),
            stack_bytes: stack_bytes_of(hook),
        })
    })
}

fn stack_bytes_of(hook: Hook) -> u32 {
    match hook {
        Hook::Entry { stack_bytes } => stack_bytes,
        Hook::Return | Hook::TailCall { .. } => 0,
    }
}

/// `first_stub` is in the file's terms.
fn append_rows(rows: &mut Vec<StubRow>, patch: &Patch, first_stub: u64, is_traced: bool) {
    for piece in &patch.pieces {
        let row = StubRow {
            offset: piece.in_stub.wrapping_sub(first_stub) as u32,
            stack_bytes: 0,
            original: piece.original,
        };
        rows.push(row);
        if let PieceKind::Hook(hook) = piece.kind
            && is_traced
        {
            let changes = hook_code::stack_changes(stack_bytes_of(hook));
            rows.extend(changes.into_iter().map(|change| StubRow {
                offset: row.offset + change.offset,
                stack_bytes: change.stack_bytes,
                ..row
            }));
        }
    }
}
