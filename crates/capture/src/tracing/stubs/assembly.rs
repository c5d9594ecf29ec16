//! Assembles the stubs for some of one file's functions. They depend on their distance from the file, and
//! not on where a process has loaded it, so all addresses here are the file's own.

use std::ops::Range;
use std::sync::Arc;

use taillight_builder::added_code::StubRow;
use taillight_planner::{ElfFile, Entry, Hook, Hop, Patch, PieceKind, StubError, Write};
use taillight_runtime::abi::{
    CLOSE_WORD, CallKind, SYSTEM_CALL_WORD, SYSTEM_RETURN_WORD, stub_what,
};

use super::catalog::{PlannedFile, SiteRole, StubFunction};
use super::code_file::Lookup;
use super::error::FileError;
use super::header::Header;
use super::hook_code::{self, HookCall};

const STUB_ALIGNMENT: usize = 16;

/// A function that has a stub, with what it takes to patch and restore it.
pub struct AreaFunction {
    pub function: StubFunction,
    /// The changes to the function's own code.
    pub writes: Vec<Write>,
    /// The full jumps that the patch's short jumps lead to.
    pub hops: Vec<Hop>,
    /// Whether the code may be wrong while only some of the writes are made.
    pub has_dependent_writes: bool,
    pub displaced: Vec<Displaced>,
}

/// Where an instruction was, and where the stub has it.
pub struct Displaced {
    pub original: u64,
    pub in_stub: u64,
}

/// A function whose stub cannot be assembled.
pub struct FailedFunction {
    pub start: u64,
    pub reason: StubError,
}

/// What to assemble.
pub struct StubsPlan<'a> {
    pub file: &'a Arc<PlannedFile>,
    /// Sorted indices in the file's plan.
    pub functions: &'a [u32],
    /// Where the area starts, as a file address. The area may lie below file address 0, and this
    /// number has then wrapped around.
    pub address: u64,
    /// The [`taillight_runtime::abi::stub_flag`]s of a site.
    pub flags_of: &'a dyn Fn(&StubFunction, SiteRole) -> u32,
}

/// Where one function's stub is.
pub struct StubExtent {
    /// From the first stub.
    pub offsets: Range<u32>,
    /// In [`Stubs::rows`].
    pub rows: Range<usize>,
}

/// An area, but for its header and its unwind information.
pub struct Stubs {
    pub file: Arc<PlannedFile>,
    /// A copy of [`StubsPlan::functions`].
    pub listed: Vec<u32>,
    /// A copy of [`StubsPlan::address`].
    pub address: u64,
    /// Room for the header, the list of functions, and the stubs from [`Self::first_stub_at`] on.
    pub bytes: Vec<u8>,
    pub first_stub_at: usize,
    pub functions: Vec<AreaFunction>,
    pub failed: Vec<FailedFunction>,
    pub extents: Vec<StubExtent>,
    pub rows: Vec<StubRow>,
}

/// An upper bound on the size of an area for `functions`, which are indices in the file's plan.
pub fn max_area_bytes(file: &PlannedFile, functions: &[u32]) -> u64 {
    const BYTES_PER_PLACE: u64 = 160;
    const BYTES_PER_DISPLACED_BYTE: u64 = 16;
    let sizes = functions.iter().map(|&index| {
        let plan = file.plan_of(index as usize);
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

impl Stubs {
    pub fn assemble(plan: &StubsPlan) -> Result<Self, FileError> {
        let elf = ElfFile::parse(&plan.file.code.bytes)?;
        // Room that is never used takes no memory, and growing would copy.
        let max_area_bytes = max_area_bytes(plan.file, plan.functions) as usize;
        let mut bytes = Vec::with_capacity(max_area_bytes);
        bytes.resize(Header::BYTES, 0);
        bytes.extend(plan.functions.iter().flat_map(|index| index.to_ne_bytes()));
        let mut stubs = Self {
            file: plan.file.clone(),
            listed: plan.functions.into(),
            address: plan.address,
            first_stub_at: bytes.len().next_multiple_of(STUB_ALIGNMENT),
            bytes,
            functions: Vec::with_capacity(plan.functions.len()),
            failed: Vec::new(),
            extents: Vec::with_capacity(plan.functions.len()),
            rows: Vec::with_capacity(max_area_bytes / size_of::<StubRow>()),
        };
        for function in
            (plan.functions.iter()).filter_map(|&index| plan.file.function(index as usize))
        {
            let start = stubs.bytes.len().next_multiple_of(STUB_ALIGNMENT);
            stubs.bytes.resize(start, hook_code::FILLER);
            match assemble(
                &elf,
                plan,
                &function,
                plan.address.wrapping_add(start as u64),
            ) {
                Ok(patch) => stubs.append(function, patch),
                Err(reason) => stubs.failed.push(FailedFunction {
                    start: function.plan().start,
                    reason,
                }),
            }
        }
        Ok(stubs)
    }

    /// Whether assembling `plan` would give these stubs.
    pub fn are_for(&self, plan: &StubsPlan) -> bool {
        Arc::ptr_eq(&self.file, plan.file)
            && self.address == plan.address
            && self.listed == plan.functions
    }

    fn append(&mut self, function: StubFunction, patch: Patch) {
        let first_row = self.rows.len();
        let start = (self.bytes.len() - self.first_stub_at) as u32;
        let first_stub = self.address.wrapping_add(self.first_stub_at as u64);
        append_rows(
            &mut self.rows,
            &patch,
            first_stub,
            lookup_kind(&function).is_none(),
        );
        self.bytes.extend(patch.stub);
        self.extents.push(StubExtent {
            offsets: start..(self.bytes.len() - self.first_stub_at) as u32,
            rows: first_row..self.rows.len(),
        });
        let displaced = (patch.pieces.iter()).filter(|piece| piece.kind == PieceKind::Displaced);
        self.functions.push(AreaFunction {
            function,
            displaced: Vec::from_iter(displaced.map(|piece| Displaced {
                original: piece.original,
                in_stub: piece.in_stub,
            })),
            writes: patch.writes,
            hops: patch.hops,
            has_dependent_writes: patch.has_dependent_writes,
        });
    }
}

/// Which of an unwinder's look-up functions this is, if it is one. Such a function is redirected to the
/// runtime, and is not traced.
pub fn lookup_kind(function: &StubFunction) -> Option<Lookup> {
    let mut lookups = function.planned.code.lookups.iter();
    let found = lookups.find(|lookup| lookup.start == function.plan().start)?;
    Some(found.kind)
}

/// Assembles the stub of one function, look-up function or system call.
fn assemble(
    elf: &ElfFile,
    area: &StubsPlan,
    function: &StubFunction,
    stub_address: u64,
) -> Result<Patch, StubError> {
    let plan = function.plan();
    let header = area.address;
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
                _ => Vec::new(),
            });
        }
        (_, Entry::SystemCall { number, .. }) => {
            let only_closes = number.and_then(CallKind::of).is_some_and(CallKind::closes);
            return taillight_planner::assemble(elf, plan, stub_address, |hook, address| {
                let word = match hook {
                    Hook::SystemCall if only_closes => CLOSE_WORD,
                    Hook::SystemCall => SYSTEM_CALL_WORD,
                    _ if only_closes => return Vec::new(),
                    _ => SYSTEM_RETURN_WORD,
                };
                hook_code::call_hook(HookCall {
                    address,
                    pointer: header.wrapping_add(Header::HOOK_AT),
                    word,
                    stack_bytes: 0,
                })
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
            Hook::SystemCall | Hook::SystemReturn => {
                unreachable!("a function's plan has no system call")
            }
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
        _ => 0,
    }
}

/// Appends the rows from which an unwinder learns, for each piece of the stub, the original address and
/// how far the stack pointer has moved. Only a stub that `is_traced` moves the stack pointer.
fn append_rows(rows: &mut Vec<StubRow>, patch: &Patch, first_stub: u64, is_traced: bool) {
    for (index, piece) in patch.pieces.iter().enumerate() {
        let is_empty =
            (patch.pieces.get(index + 1)).is_some_and(|next| next.in_stub == piece.in_stub);
        let row = StubRow {
            offset: piece.in_stub.wrapping_sub(first_stub) as u32,
            stack_bytes: 0,
            original: piece.original,
        };
        rows.push(row);
        if let PieceKind::Hook(hook) = piece.kind
            && !is_empty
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
