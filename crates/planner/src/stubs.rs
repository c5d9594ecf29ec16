//! Assembles a function's stub, and the writes that lead its code there.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::elf::ElfFile;
use crate::instruction::{Flow, Instruction};
use crate::plan::{Entry, FunctionPlan, Region, Route};
use crate::refusal::StubError;
use crate::x86_64::encode::short_jump;

/// A place in a stub for the caller's code. That code must leave every register and flag, and the
/// red zone, as it found them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// The stack has grown by `stack_bytes` since the function's first instruction.
    Entry { stack_bytes: u32 },
    /// The function is about to return.
    Return,
    /// The function is about to jump to another, which returns in its place.
    TailCall,
}

/// New bytes for the file's code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// Where a thread that is stopped at a displaced instruction goes on in the stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MovedInstruction {
    pub original: u64,
    pub in_stub: u64,
}

/// All that patches one function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub stub: Vec<u8>,
    pub writes: Vec<Write>,
    pub moved: Vec<MovedInstruction>,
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
        patch: Patch::default(),
    };
    // No size depends on a target, so a first pass finds every label for the second.
    assembler.pass()?;
    assembler.patch = Patch::default();
    assembler.pass()?;
    Ok(assembler.patch)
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
                self.bytes(instruction),
                address,
                self.new_target(instruction),
            )?;
            self.patch.writes.push(Write { address, bytes });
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
            }
            Route::Redirected => {}
        }

        if self.plan.entry == (Entry::First { address: start }) {
            self.hook(Hook::Entry { stack_bytes: 0 });
        }
        let instructions = self.decode(&region.code);
        for instruction in &instructions {
            self.displace(instruction)?;
        }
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
        self.patch.moved.push(MovedInstruction {
            original,
            in_stub: self.here(),
        });
        let arch = self.file.arch;
        let code = match instruction.flow {
            Flow::Jump { .. } if self.is_exit(instruction) => return self.detour(instruction),
            Flow::Jump { .. } => arch.jump(self.here(), self.new_target(instruction))?,
            Flow::ConditionalJump { .. } => arch.conditional_jump(
                self.bytes(instruction),
                self.here(),
                self.new_target(instruction),
            )?,
            Flow::Next | Flow::Return | Flow::IndirectJump(_) => {
                if self.is_exit(instruction) {
                    self.hook(if instruction.flow == Flow::Return {
                        Hook::Return
                    } else {
                        Hook::TailCall
                    });
                }
                arch.relocate(self.bytes(instruction), original, self.here())?
            }
            Flow::Call { .. } | Flow::IndirectCall | Flow::Trap | Flow::Invalid => {
                return Err(StubError::WrongFile);
            }
        };
        self.patch.stub.extend(code);
        Ok(())
    }

    /// Adds the hook of a direct call or jump, if it has one, and a jump on to its target.
    fn detour(&mut self, instruction: &Instruction) -> Result<(), StubError> {
        let hook = match self.plan.entry {
            Entry::FirstCall {
                address,
                stack_bytes,
            } if address == instruction.address => Hook::Entry { stack_bytes },
            _ if self.is_exit(instruction) => Hook::TailCall,
            _ => return Ok(()),
        };
        self.labels
            .insert(Label::Detour(instruction.address), self.here());
        self.hook(hook);
        self.jump(original_target(instruction))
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

    fn hook(&mut self, hook: Hook) {
        let code = (self.hook_code)(hook, self.here());
        self.patch.stub.extend(code);
    }

    fn jump(&mut self, target: u64) -> Result<(), StubError> {
        let code = self.file.arch.jump(self.here(), target)?;
        self.patch.stub.extend(code);
        Ok(())
    }

    fn here(&self) -> u64 {
        self.stub_address.wrapping_add(self.patch.stub.len() as u64)
    }

    fn bytes(&self, instruction: &Instruction) -> &[u8] {
        self.file.bytes(&(instruction.address..instruction.end()))
    }

    fn decode(&self, code: &Range<u64>) -> Vec<Instruction> {
        let mut instructions = Vec::new();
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
