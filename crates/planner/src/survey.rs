//! Reads a whole file once, to find every way into its code.
//!
//! The sets of targets are over-estimated, since a false target at worst leaves a function without
//! room for a jump. Which code belongs to which function is never guessed.

use std::ops::Range;

use crate::address_set::AddressSet;
use crate::elf::ElfFile;
use crate::frames::{self, Part, part_at};
use crate::instruction::{Flow, Instruction, Origin, Reference, Role};
use crate::landing_pads::landing_pads;
use crate::refusal::{FileRefusal, Refusal};

/// A direct jump, or an entry of a jump table, that leads out of its part.
pub struct Crossing {
    /// The index of the part that it leaves.
    pub from: usize,
    pub target: u64,
    pub is_conditional: bool,
}

/// An address of data that a part takes, and which may be a jump table.
pub struct DataReference {
    pub part: usize,
    pub address: u64,
}

/// What is known of all the code in a file.
pub struct Survey {
    pub parts: Vec<Part>,
    pub instruction_starts: AddressSet,
    /// Addresses that are reached by something that cannot be redirected: a call, a table, a
    /// pointer, an exception, or code that has no FDE.
    pub fixed_targets: AddressSet,
    /// The targets of the parts' direct calls.
    pub called: AddressSet,
    /// The targets of the parts' direct jumps.
    pub jump_targets: AddressSet,
    /// The addresses that pointers in data hold. They are fixed targets too.
    pub pointer_targets: AddressSet,
    /// Constants in instructions that may be addresses. No region may hold one.
    pub possible_targets: AddressSet,
    /// Addresses that an instruction takes, such as the base of a computed jump.
    pub taken: AddressSet,
    /// Padding that follows a return or a jump, in or between parts.
    pub padding_runs: Vec<Range<u64>>,
    pub crossings: Vec<Crossing>,
    pub data_references: Vec<DataReference>,
    /// For each part, whether it has an indirect jump that may use a table.
    pub may_switch: Vec<bool>,
    /// For each part, whether it takes the address of a table of offsets. `jump_tables` sets this.
    pub has_offset_table: Vec<bool>,
}

impl Survey {
    pub fn of(file: &ElfFile<'_>) -> Result<Self, FileRefusal> {
        let parts = frames::read_parts(file)?;
        let empty = || AddressSet::new(file.code_span.clone());
        let mut scanner = Scanner {
            file,
            accessed: empty(),
            leaf_starts: empty(),
            maybe_copied: Vec::new(),
            follows_dead_end: false,
            survey: Survey {
                may_switch: vec![false; parts.len()],
                has_offset_table: vec![false; parts.len()],
                parts,
                instruction_starts: empty(),
                fixed_targets: empty(),
                called: empty(),
                jump_targets: empty(),
                pointer_targets: empty(),
                possible_targets: empty(),
                taken: empty(),
                padding_runs: Vec::new(),
                crossings: Vec::new(),
                data_references: Vec::new(),
            },
        };
        scanner.scan_code();
        scanner.scan_pointers();
        scanner.scan_landing_pads();
        scanner.refuse_parts_used_by_address();
        scanner.refuse_restartable_sequences();
        Ok(scanner.survey)
    }

    /// Adds a run of padding, and merges it with the last run if the two touch.
    fn add_padding(&mut self, padding: Range<u64>) {
        match self.padding_runs.last_mut() {
            Some(run) if run.end == padding.start => run.end = padding.end,
            _ => self.padding_runs.push(padding),
        }
    }

    /// Whether control may arrive at `address` by a way that a patch cannot change.
    pub fn may_be_entered(&self, address: u64) -> bool {
        self.fixed_targets.contains(address) || self.possible_targets.contains(address)
    }
}

struct Scanner<'a> {
    file: &'a ElfFile<'a>,
    survey: Survey,
    /// Code that an instruction reads or writes.
    accessed: AddressSet,
    /// The starts of the parts that make no call, and so might work as copies.
    leaf_starts: AddressSet,
    /// The addresses that are taken by code which may also map executable memory.
    maybe_copied: Vec<u64>,
    /// Whether the last instruction that was not padding never continues to the next.
    follows_dead_end: bool,
}

impl Scanner<'_> {
    fn scan_code(&mut self) {
        let mut index = 0;
        for section in self.file.sections.iter().filter(|section| section.is_code) {
            let end = section.range().end;
            let mut scanned = section.address;
            self.follows_dead_end = false;
            while let Some(part) = self
                .survey
                .parts
                .get(index)
                .filter(|part| part.code.start < end)
            {
                let code = part.code.clone();
                self.scan_gap(scanned..code.start);
                self.scan_part(index, &code);
                scanned = code.end;
                index += 1;
            }
            self.scan_gap(scanned..end);
            self.note_padding_after_section(end);
        }
    }

    /// The linker aligns the next section of code with bytes that belong to no section.
    fn note_padding_after_section(&mut self, end: u64) {
        const MAX_ALIGNMENT: u64 = 64;
        let mut sections = self.file.sections.iter();
        if self.follows_dead_end
            && let Some(next) = sections.find(|section| section.address >= end)
            && next.is_code
            && next.address - end < MAX_ALIGNMENT
        {
            self.survey.add_padding(end..next.address);
        }
    }

    /// Scans bytes that have no FDE: padding, data, or code that is never patched.
    fn scan_gap(&mut self, gap: Range<u64>) {
        self.file.decode(&gap, |instruction| {
            self.note_position(&instruction);
            // What follows may be data that looks like padding.
            self.follows_dead_end &= instruction.role == Role::Padding;
            let target = match (instruction.flow, instruction.reference) {
                (Flow::Call { target }, _) | (_, Some(Reference::Taken(target))) => Some(target),
                (flow, _) => flow.jump_target(),
            };
            if let Some(target) = target {
                self.survey.fixed_targets.insert(target);
            }
        });
    }

    fn scan_part(&mut self, index: usize, code: &Range<u64>) {
        let first_crossing = self.survey.crossings.len();
        let mut is_decodable = true;
        let mut makes_calls = false;
        let mut may_map_code = false;
        let mut taken = Vec::new();
        let bytes = self.file.bytes(code);
        self.follows_dead_end = false;
        self.file.decode(code, |instruction| {
            self.note_position(&instruction);
            self.note_reference(index, &instruction);
            makes_calls |= instruction.flow.is_call();
            let offsets = (instruction.address - code.start) as usize
                ..(instruction.end() - code.start) as usize;
            may_map_code |= bytes
                .get(offsets)
                .is_some_and(|bytes| self.file.arch.passes_executable_protection(bytes));
            if let Some(Reference::Taken(address) | Reference::Constant(address)) =
                instruction.reference
            {
                taken.push(address);
            }
            match instruction.flow {
                Flow::Invalid => is_decodable = false,
                Flow::Call { target } => {
                    self.survey.called.insert(target);
                    self.survey.fixed_targets.insert(target);
                }
                Flow::Jump { target } | Flow::ConditionalJump { target } => {
                    self.survey.jump_targets.insert(target);
                    if !code.contains(&target) {
                        let is_conditional = instruction.flow.continues();
                        self.survey.crossings.push(Crossing {
                            from: index,
                            target,
                            is_conditional,
                        });
                    }
                }
                Flow::IndirectJump(origin) if origin != Origin::Variable => {
                    self.survey.may_switch[index] = true
                }
                _ => {}
            }
        });
        if !makes_calls {
            self.leaf_starts.insert(code.start);
        } else if may_map_code {
            self.maybe_copied.extend(taken);
        }
        if !is_decodable {
            self.survey.parts[index].refuse(Refusal::Undecodable);
            // Its jumps may be data that was read as code, so they join it to nothing.
            for crossing in self.survey.crossings.drain(first_crossing..) {
                self.survey.fixed_targets.insert(crossing.target);
            }
        }
    }

    fn note_position(&mut self, instruction: &Instruction) {
        self.survey.instruction_starts.insert(instruction.address);
        if instruction.role != Role::Padding {
            // A debugger may resume a program after a trap.
            self.follows_dead_end = !instruction.flow.continues() && instruction.flow != Flow::Trap;
        } else if self.follows_dead_end {
            self.survey
                .add_padding(instruction.address..instruction.end());
        }
    }

    fn note_reference(&mut self, part: usize, instruction: &Instruction) {
        match instruction.reference {
            Some(Reference::Taken(address)) => {
                self.survey.taken.insert(address);
                self.survey.fixed_targets.insert(address);
                if self
                    .file
                    .section_at(address)
                    .is_some_and(|section| !section.is_code)
                {
                    self.survey
                        .data_references
                        .push(DataReference { part, address });
                }
            }
            Some(Reference::Accessed(address)) => {
                self.accessed.insert(address);
                self.survey.possible_targets.insert(address);
            }
            Some(Reference::Constant(value)) if self.file.has_fixed_addresses => {
                self.survey.possible_targets.insert(value)
            }
            _ => {}
        }
    }

    /// Reads every aligned word as a pointer. That covers absolute jump tables and exported
    /// symbols, and relocations too, whose addends are such words.
    fn scan_pointers(&mut self) {
        for section in self
            .file
            .sections
            .iter()
            .filter(|section| section.can_hold_pointers)
        {
            for address in section.words() {
                if self.survey.instruction_starts.contains(address) {
                    self.survey.pointer_targets.insert(address);
                    self.survey.fixed_targets.insert(address);
                }
            }
        }
    }

    fn scan_landing_pads(&mut self) {
        for part in &mut self.survey.parts {
            let Some(lsda) = part.lsda else { continue };
            let max_call_sites = part.code.end - part.code.start;
            match landing_pads(self.file, lsda, part.code.start, max_call_sites) {
                Ok(pads) => {
                    for pad in pads {
                        self.survey.fixed_targets.insert(pad);
                    }
                }
                Err(_) => part.refuse(Refusal::BadUnwindInformation),
            }
        }
    }

    fn refuse_parts_used_by_address(&mut self) {
        // A simple code generator may copy a leaf function to new memory. In a copy of patched code,
        // the relative jump to the stub would land at a wrong address.
        for &address in self
            .maybe_copied
            .iter()
            .filter(|&&address| self.leaf_starts.contains(address))
        {
            self.accessed.insert(address);
        }
        for part in &mut self.survey.parts {
            if self.accessed.contains_any(part.code.clone()) {
                part.refuse(Refusal::DataInCode);
            }
            if self
                .survey
                .called
                .contains_any(part.code.start + 1..part.code.end)
            {
                part.refuse(Refusal::CalledInside);
            }
        }
    }

    /// The section `__rseq_cs` holds the kernel's `struct rseq_cs` for each sequence. Each points
    /// to the sequence's start and to its abort handler.
    fn refuse_restartable_sequences(&mut self) {
        let Some(descriptors) = self.file.section_named("__rseq_cs") else {
            return;
        };
        for address in self.file.pointers_in(descriptors) {
            if let Some(part) = part_at(&self.survey.parts, address) {
                self.survey.parts[part].refuse(Refusal::RestartableSequence);
            }
        }
    }
}
