//! One function's instructions: proves that every way into them is known, and finds its exits.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::elf::ElfFile;
use crate::frames::{Frame, Part, part_at};
use crate::instruction::{Flow, Instruction, Origin, Role};
use crate::join::Group;
use crate::refusal::Refusal;
use crate::survey::Survey;

const LOCK_PREFIX: u8 = 0xf0;

/// A function whose control flow is understood. Instructions are named by their index.
pub struct Function<'a> {
    pub start: u64,
    pub parts: Vec<&'a Part>,
    /// Sorted by address.
    pub instructions: Vec<Instruction>,
    /// The first instruction after any landing marker.
    pub entry: usize,
    /// Its returns and tail calls.
    pub exits: Vec<usize>,
    /// For each address that direct jumps inside the function go to, those jumps.
    pub jumps_to: BTreeMap<u64, Vec<usize>>,
}

impl<'a> Function<'a> {
    pub fn analyse(file: &ElfFile<'_>, survey: &'a Survey, group: &Group) -> Result<Self, Refusal> {
        if let Some(reason) = group.refusal {
            return Err(reason);
        }
        let mut function = Self {
            start: survey.parts[group.first].code.start,
            parts: group
                .parts
                .iter()
                .map(|&index| &survey.parts[index])
                .collect(),
            instructions: Vec::new(),
            entry: 0,
            exits: Vec::new(),
            jumps_to: BTreeMap::new(),
        };
        for part in &function.parts {
            file.decode(&part.code, |instruction| {
                function.instructions.push(instruction)
            });
        }
        function.find_entry()?;

        let tables = Tables {
            are_unread: file.arch.has_fixed_width(),
            has_offsets: group
                .parts
                .iter()
                .any(|&index| survey.has_offset_table[index]),
            has_pointers: function
                .parts
                .iter()
                .any(|part| survey.pointer_targets.contains_any(function.inside(part))),
            never_has_frame: function.parts.iter().all(|part| part.never_has_frame()),
        };
        let jumps_indirectly = function.classify_jumps(file, &tables)?;

        // AArch64's jump tables hold offsets from an address inside the function.
        let uses_unread_table = tables.are_unread && jumps_indirectly;
        if !uses_unread_table
            && function
                .parts
                .iter()
                .any(|part| survey.taken.contains_any(function.inside(part)))
        {
            return Err(Refusal::DataInCode);
        }
        function.pin_locked_instructions(file)?;
        function.check_ends()?;
        if !uses_unread_table {
            function.check_all_is_reached(survey)?;
        }
        Ok(function)
    }

    pub fn part_at(&self, address: u64) -> Option<&'a Part> {
        part_at(&self.parts, address).map(|index| self.parts[index])
    }

    pub fn frame_at(&self, address: u64) -> Frame {
        self.part_at(address)
            .map_or(Frame::Other, |part| part.frame_at(address))
    }

    /// The index of the instruction that holds `address`, or of the next one.
    pub fn index_at(&self, address: u64) -> usize {
        self.instructions
            .partition_point(|instruction| instruction.end() <= address)
    }

    /// The addresses of the instructions with the indexes `run`.
    pub fn code(&self, run: &Range<usize>) -> Range<u64> {
        self.instructions[run.start].address..self.instructions[run.end - 1].end()
    }

    /// The addresses of a part, without the function's start.
    fn inside(&self, part: &Part) -> Range<u64> {
        part.code.start + u64::from(part.code.start == self.start)..part.code.end
    }

    fn find_entry(&mut self) -> Result<(), Refusal> {
        let first = self.index_at(self.start);
        let markers = self.instructions[first..]
            .iter()
            .position(|instruction| instruction.role != Role::LandingMarker);
        self.entry = first + markers.ok_or(Refusal::FallsThrough)?;
        Ok(())
    }

    /// Sorts jumps into exits and jumps inside the function. Returns whether one inside is indirect.
    fn classify_jumps(&mut self, file: &ElfFile<'_>, tables: &Tables) -> Result<bool, Refusal> {
        let mut jumps_indirectly = false;
        let markers = self.start..self.instructions[self.entry].address;
        for (index, instruction) in self.instructions.iter().enumerate() {
            let has_frame = || self.frame_at(instruction.address) != Frame::EMPTY;
            match instruction.flow {
                Flow::Return => self.exits.push(index),
                Flow::Jump { target } | Flow::ConditionalJump { target } => {
                    // A jump to the landing marker runs the entry hook again, as a tail call does.
                    if self.part_at(target).is_some() && !markers.contains(&target) {
                        self.jumps_to.entry(target).or_default().push(index);
                        continue;
                    }
                    // Clang ends a path that cannot run with a jump to the function's end.
                    let is_to_end = self
                        .part_at(instruction.address)
                        .is_some_and(|part| part.code.end == target);
                    if !has_frame() {
                        self.exits.push(index);
                    } else if !is_to_end {
                        return Err(Refusal::LeavesWithFrame);
                    }
                }
                Flow::IndirectJump(origin) => {
                    if !has_frame() && self.is_tail_call(file, tables, origin)? {
                        self.exits.push(index);
                    } else if tables.are_unread || tables.has_offsets || tables.has_pointers {
                        jumps_indirectly = true;
                    } else {
                        return Err(Refusal::UnknownJump);
                    }
                }
                _ => {}
            }
        }
        Ok(jumps_indirectly)
    }

    /// Whether an indirect jump that is made with no frame leaves the function.
    fn is_tail_call(
        &self,
        file: &ElfFile<'_>,
        tables: &Tables,
        origin: Origin,
    ) -> Result<bool, Refusal> {
        // This jump is made with no frame. A function that sets up a frame does so before any computed
        // goto, so only in a function that never has one can this jump be a goto.
        let may_be_computed_goto = tables.has_pointers && tables.never_has_frame;
        match origin {
            Origin::Sum => Ok(false),
            Origin::Variable => Ok(true),
            Origin::Element { table: Some(table) } => {
                // The first entry may lead to a cold part that is not known to be this function's.
                let mut entries = file
                    .bytes_from(table)
                    .as_chunks()
                    .0
                    .iter()
                    .take(4)
                    .copied()
                    .map(u64::from_le_bytes);
                Ok(!entries.any(|target| target != self.start && self.part_at(target).is_some()))
            }
            Origin::Element { table: None } => Ok(!may_be_computed_goto),
            Origin::Unknown if may_be_computed_goto => Err(Refusal::UnknownJump),
            Origin::Unknown => Ok(true),
        }
    }

    /// glibc jumps over a `lock` prefix while a process has one thread. That instruction has two
    /// starts, so it stays in place. Any other jump into an instruction is refused.
    fn pin_locked_instructions(&mut self, file: &ElfFile<'_>) -> Result<(), Refusal> {
        for &target in self.jumps_to.keys() {
            let index = self.index_at(target);
            let address = self.instructions[index].address;
            if address == target {
                continue;
            }
            if file.bytes(&(address..target)) != [LOCK_PREFIX] {
                return Err(Refusal::Undecodable);
            }
            self.instructions[index].role = Role::Pinned;
        }
        Ok(())
    }

    fn instructions_of(&self, part: &Part) -> &[Instruction] {
        &self.instructions[self.index_at(part.code.start)..self.index_at(part.code.end)]
    }

    /// Checks that no part runs past its end. A call there is to a function that never returns.
    fn check_ends(&self) -> Result<(), Refusal> {
        for part in &self.parts {
            let last = self
                .instructions_of(part)
                .iter()
                .rfind(|instruction| instruction.role != Role::Padding);
            if last.is_none_or(|last| last.flow.continues() && !last.flow.is_call()) {
                return Err(Refusal::FallsThrough);
            }
        }
        Ok(())
    }

    /// Checks that something leads to the code after each return and jump. If nothing does, that
    /// code is data, or a jump table was missed.
    fn check_all_is_reached(&self, survey: &Survey) -> Result<(), Refusal> {
        for part in &self.parts {
            let mut is_reached = true;
            for instruction in self.instructions_of(part) {
                let address = instruction.address;
                is_reached = is_reached
                    || survey.fixed_targets.contains(address)
                    || self.jumps_to.contains_key(&address);
                if instruction.role == Role::Padding || instruction.flow == Flow::Trap {
                    continue;
                }
                if !is_reached {
                    return Err(Refusal::UnreachedCode);
                }
                is_reached = instruction.flow.continues();
            }
        }
        Ok(())
    }
}

/// What is known of the tables that a function's indirect jumps may use.
struct Tables {
    /// The architecture's tables are not read, since a jump cannot land inside a region.
    are_unread: bool,
    has_offsets: bool,
    has_pointers: bool,
    never_has_frame: bool,
}
