//! Assembles a function's stub, and the writes that lead its code there.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::arch::Arch;
use crate::elf::ElfFile;
use crate::instruction::{Flow, Instruction};
use crate::plan::{Entry, FunctionPlan, Region, Route};
use crate::refusal::StubError;
use crate::x86_64::decode::writes_arguments;
use crate::x86_64::encode::short_jump;

/// A place in a stub for the caller's code. That code must leave every register and flag, and the
/// red zone, as it found them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The stack has grown by `stack_bytes` since the function's first instruction.
    Entry { stack_bytes: u32 },
    /// The function is about to return.
    Return,
    /// The function is about to jump to another, which returns in its place. An indirect jump has no `target`.
    TailCall { target: Option<u64> },
    /// A system call is about to be made.
    SystemCall,
    /// It has returned.
    SystemReturn,
}

/// New bytes for the file's code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// A run of a stub's code, which lasts until the next piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub in_stub: u64,
    /// Where the unpatched program would be, with the same stack and registers.
    pub original: u64,
    pub kind: PieceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    /// The displaced instruction at `original`. A thread that is stopped there goes on here.
    Displaced,
    Hook(Hook),
    /// A jump to `original`, or the end of a hook that comes before it.
    Onward,
}

/// A full jump that a region's short jump leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub address: u64,
    pub region_start: u64,
}

/// All that patches one function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub stub: Vec<u8>,
    pub writes: Vec<Write>,
    /// In order of address.
    pub pieces: Vec<Piece>,
    pub hops: Vec<Hop>,
    /// Whether the code may be wrong while only some of the writes are made.
    pub has_dependent_writes: bool,
}

impl Patch {
    /// An empty patch, whose lists will seldom have to grow.
    fn with_room_for(plan: &FunctionPlan) -> Self {
        let places = plan.regions.len() + plan.retargeted.len();
        Self {
            stub: Vec::with_capacity(48 * places),
            writes: Vec::with_capacity(places),
            pieces: Vec::with_capacity(5 * places),
            ..Self::default()
        }
    }
}

/// Assembles the patch of `plan`, for a stub at `stub_address`. A stub below the file's first
/// address has an address that has wrapped around.
///
/// `hook_code` gives the code for a hook at an address. Its length must not depend on that address.
pub fn assemble(
    file: &ElfFile<'_>,
    plan: &FunctionPlan,
    stub_address: u64,
    hook_code: impl Fn(Hook, u64) -> Vec<u8>,
) -> Result<Patch, StubError> {
    let mut assembler = Assembler {
        file,
        plan,
        stub_address,
        hook_code: &hook_code,
        labels: BTreeMap::new(),
        needs_labels: false,
        system_call_end: None,
        patch: Patch::with_room_for(plan),
    };
    // No size depends on a target, so a first pass finds every label for the second.
    assembler.pass()?;
    if assembler.needs_labels {
        assembler.patch = Patch::with_room_for(plan);
        assembler.pass()?;
    }
    Ok(assembler.patch)
}

/// Whether the registers that hold arguments are unchanged where the entry hook of `plan` runs.
pub fn keeps_arguments(file: &ElfFile<'_>, plan: &FunctionPlan) -> bool {
    match plan.entry {
        Entry::First { .. } | Entry::SystemCall { .. } => true,
        Entry::FirstCall { address, .. } => {
            file.arch == Arch::X86_64 && !writes_arguments(file.bytes(&(plan.start..address)))
        }
    }
}

/// A place in the stub, named by an address in the function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// A displaced instruction. It is after the entry hook, and before an exit hook.
    Displaced(u64),
    /// The hook that a call or a jump runs on the way to its own target.
    Detour(u64),
}

struct Assembler<'a> {
    file: &'a ElfFile<'a>,
    plan: &'a FunctionPlan,
    stub_address: u64,
    hook_code: &'a dyn Fn(Hook, u64) -> Vec<u8>,
    labels: BTreeMap<Label, u64>,
    /// Whether a jump was assembled whose target may be a label that was not known yet.
    needs_labels: bool,
    /// Where the system call that was just assembled ends, in the file.
    system_call_end: Option<u64>,
    patch: Patch,
}

impl Assembler<'_> {
    fn pass(&mut self) -> Result<(), StubError> {
        for region in &self.plan.regions {
            self.region(region)?;
        }
        for &address in &self.plan.retargeted {
            const MAX_INSTRUCTION_BYTES: u64 = 15;
            let decoded = self.decode(&(address..address.saturating_add(MAX_INSTRUCTION_BYTES)));
            let instruction = decoded
                .first()
                .filter(|first| first.reaches_far)
                .ok_or(StubError::WrongFile)?;
            self.detour(instruction)?;
            let bytes = self.file.arch.retarget(
                self.file.bytes_of(instruction),
                address,
                self.new_target(instruction),
            )?;
            self.patch.writes.push(Write { address, bytes });
            self.patch.has_dependent_writes = true;
        }
        Ok(())
    }

    fn region(&mut self, region: &Region) -> Result<(), StubError> {
        let start = region.code.start;
        match region.route {
            Route::Jump => self.write_jump_to_here(start)?,
            Route::Hop { address } => {
                self.patch.writes.push(Write {
                    address: start,
                    bytes: short_jump(start, address)?,
                });
                self.write_jump_to_here(address)?;
                self.patch.hops.push(Hop {
                    address,
                    region_start: start,
                });
                self.patch.has_dependent_writes = true;
            }
            Route::Redirected => {}
        }

        if self.plan.entry == (Entry::First { address: start }) {
            self.hook(Hook::Entry { stack_bytes: 0 }, start);
        }
        let instructions = self.decode(&region.code);
        for instruction in &instructions {
            self.displace(instruction)?;
        }
        self.end_system_call(region.code.end);
        if instructions
            .last()
            .ok_or(StubError::WrongFile)?
            .flow
            .continues()
        {
            self.jump(region.code.end)?;
        }
        for instruction in &instructions {
            if matches!(instruction.flow, Flow::ConditionalJump { .. }) {
                self.detour(instruction)?;
            }
        }
        Ok(())
    }

    fn write_jump_to_here(&mut self, address: u64) -> Result<(), StubError> {
        let bytes = self.file.arch.jump(address, self.here())?;
        self.patch.writes.push(Write { address, bytes });
        Ok(())
    }

    fn displace(&mut self, instruction: &Instruction) -> Result<(), StubError> {
        let original = instruction.address;
        self.labels.insert(Label::Displaced(original), self.here());
        let is_system_call = self.system_call() == Some(original);
        if is_system_call {
            // A thread that sleeps in the call is moved to the instruction itself, past the hook.
            self.hook(Hook::SystemCall, original);
        }
        self.begin_piece(PieceKind::Displaced, original);
        if is_system_call {
            self.patch
                .stub
                .extend_from_slice(self.file.bytes_of(instruction));
            self.system_call_end = Some(instruction.end());
            return Ok(());
        }
        if self.end_system_call(original) {
            self.begin_piece(PieceKind::Onward, original);
        }
        if let Some(target) = instruction.flow.jump_target() {
            let is_inside =
                |region: &Region| region.code.start < target && target < region.code.end;
            self.patch.has_dependent_writes |= self.plan.regions.iter().any(is_inside);
            self.needs_labels |= instruction.flow.continues() || !self.is_exit(instruction);
        }
        let arch = self.file.arch;
        let code = match instruction.flow {
            Flow::Jump { .. } if self.is_exit(instruction) => return self.detour(instruction),
            Flow::Jump { .. } => arch.jump(self.here(), self.new_target(instruction))?,
            Flow::ConditionalJump { .. } => arch.conditional_jump(
                self.file.bytes_of(instruction),
                self.here(),
                self.new_target(instruction),
            )?,
            Flow::Next | Flow::Return | Flow::IndirectJump(_) => {
                if self.is_exit(instruction) {
                    let hook = match instruction.flow {
                        Flow::Return => Hook::Return,
                        _ => Hook::TailCall { target: None },
                    };
                    self.hook(hook, original);
                    self.begin_piece(PieceKind::Onward, original);
                }
                arch.relocate(self.file.bytes_of(instruction), original, self.here())?
            }
            Flow::Call { .. } | Flow::IndirectCall | Flow::Trap | Flow::Invalid => {
                return Err(StubError::WrongFile);
            }
        };
        self.patch.stub.extend(code);
        Ok(())
    }

    fn system_call(&self) -> Option<u64> {
        match self.plan.entry {
            Entry::SystemCall { address, .. } => Some(address),
            _ => None,
        }
    }

    /// Adds the second hook of a system call, if one ends at `original`. Returns whether it did.
    fn end_system_call(&mut self, original: u64) -> bool {
        let has_ended = self
            .system_call_end
            .take_if(|end| *end == original)
            .is_some();
        if has_ended {
            self.hook(Hook::SystemReturn, original);
        }
        has_ended
    }

    /// Adds the hook of a direct call or jump, if it has one, and a jump on to its target.
    fn detour(&mut self, instruction: &Instruction) -> Result<(), StubError> {
        let target = original_target(instruction);
        let hook = match self.plan.entry {
            Entry::FirstCall {
                address,
                stack_bytes,
            } if address == instruction.address => Hook::Entry { stack_bytes },
            _ if self.is_exit(instruction) => Hook::TailCall {
                target: Some(target),
            },
            _ => return Ok(()),
        };
        self.labels
            .insert(Label::Detour(instruction.address), self.here());
        // A call has pushed its return address by now, as at its target.
        let is_call = matches!(hook, Hook::Entry { .. });
        self.hook(hook, if is_call { target } else { instruction.address });
        self.jump(target)
    }

    /// Where a direct call or jump goes once the function is patched.
    fn new_target(&self, instruction: &Instruction) -> u64 {
        let target = original_target(instruction);
        let detour = self.labels.get(&Label::Detour(instruction.address));
        detour
            .or_else(|| self.labels.get(&Label::Displaced(target)))
            .copied()
            .unwrap_or(target)
    }

    fn is_exit(&self, instruction: &Instruction) -> bool {
        self.plan.exits.binary_search(&instruction.address).is_ok()
    }

    fn begin_piece(&mut self, kind: PieceKind, original: u64) {
        self.patch.pieces.push(Piece {
            in_stub: self.here(),
            original,
            kind,
        });
    }

    fn hook(&mut self, hook: Hook, original: u64) {
        self.begin_piece(PieceKind::Hook(hook), original);
        let code = (self.hook_code)(hook, self.here());
        self.patch.stub.extend(code);
    }

    fn jump(&mut self, target: u64) -> Result<(), StubError> {
        self.begin_piece(PieceKind::Onward, target);
        let code = self.file.arch.jump(self.here(), target)?;
        self.patch.stub.extend(code);
        Ok(())
    }

    fn here(&self) -> u64 {
        self.stub_address.wrapping_add(self.patch.stub.len() as u64)
    }

    fn decode(&self, code: &Range<u64>) -> Vec<Instruction> {
        let mut instructions = Vec::with_capacity(8);
        self.file
            .decode(code, |instruction| instructions.push(instruction));
        instructions
    }
}

/// The target of a direct call or jump, or the next instruction for any other.
fn original_target(instruction: &Instruction) -> u64 {
    match instruction.flow {
        Flow::Call { target } | Flow::Jump { target } | Flow::ConditionalJump { target } => target,
        _ => instruction.end(),
    }
}
