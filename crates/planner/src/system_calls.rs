//! Finds room for hooks on both sides of a function's system calls.
//!
//! Each system call gets a plan of its own, so that it can be patched without its function. Its region
//! holds no jump, and nothing jumps into it, so the function's own plan need only keep clear of it.

use std::ops::Range;

use crate::elf::ElfFile;
use crate::function::Function;
use crate::instruction::{Flow, NumberWrite, Role};
use crate::plan::{Entry, FunctionPlan, Region, Route};
use crate::survey::Survey;

/// How many instructions a region may take in, before its system call and after it.
const MAX_NEIGHBOURS: usize = 4;

/// Plans the system calls of `function` that may be wanted, and pins the instructions that they displace.
pub fn plan(
    file: &ElfFile<'_>,
    survey: &Survey,
    function: &mut Function<'_>,
    is_wanted: &dyn Fn(u32) -> bool,
) -> Vec<FunctionPlan> {
    let mut plans = Vec::new();
    for index in 0..function.instructions.len() {
        let instruction = function.instructions[index];
        if instruction.role != Role::Pinned
            || instruction.address == function.start
            || !file.arch.is_system_call(file.bytes_of(&instruction))
        {
            continue;
        }
        let finder = Finder {
            file,
            survey,
            function,
        };
        let number = finder.number_at(index);
        if !number.is_none_or(is_wanted) {
            continue;
        }
        let Some(run) = finder.run_around(index) else {
            continue;
        };
        let code = function.code(&run);
        for displaced in &mut function.instructions[run] {
            displaced.role = Role::Pinned;
        }
        let address = instruction.address;
        plans.push(FunctionPlan {
            start: address,
            entry: Entry::SystemCall { address, number },
            exits: Vec::new(),
            tail_targets: Vec::new(),
            regions: vec![Region {
                code,
                route: Route::Jump,
            }],
            retargeted: Vec::new(),
        });
    }
    plans
}

struct Finder<'a> {
    file: &'a ElfFile<'a>,
    survey: &'a Survey,
    function: &'a Function<'a>,
}

impl Finder<'_> {
    /// The number of the system call at `index`, if the code just before it loads a constant.
    fn number_at(&self, index: usize) -> Option<u32> {
        const MAX_DISTANCE: usize = 16;
        for later in (1..=index).rev().take(MAX_DISTANCE) {
            let earlier = &self.function.instructions[later - 1];
            if !self.only_follows_previous(later) || earlier.flow.is_call() {
                return None;
            }
            match self.file.arch.number_write(self.file.bytes_of(earlier)) {
                NumberWrite::None => {}
                NumberWrite::Constant(number) => return Some(number),
                NumberWrite::Unknown => return None,
            }
        }
        None
    }

    /// Whether the instruction at `index` is reached only from the one before it.
    fn only_follows_previous(&self, index: usize) -> bool {
        let address = self.function.instructions[index].address;
        let part = self.function.part_at(address);
        part.is_some_and(|part| part.code.start < address)
            && index != self.function.entry
            && !self.survey.may_be_entered(address)
            && !self.function.jumps_to.contains_key(&address)
    }

    /// The indexes of the instructions to displace with the system call at `index`. Later instructions are
    /// preferred, because the function's entry hook may need the earlier ones.
    fn run_around(&self, index: usize) -> Option<Range<usize>> {
        let starts = (index.saturating_sub(MAX_NEIGHBOURS)..=index).rev();
        let last_end = self
            .function
            .instructions
            .len()
            .min(index + 1 + MAX_NEIGHBOURS);
        let mut runs = starts.flat_map(|start| (index + 1..=last_end).map(move |end| start..end));
        runs.find(|run| self.has_room(run, index) && self.can_displace(run, index))
    }

    /// Whether a jump fits in `run`, and is safe for a thread that sleeps in the call at `index`.
    ///
    /// The kernel restarts a call by stepping back over its instruction. A thread that sleeps in the
    /// call is moved to the stub only if the next instruction is displaced. Otherwise the jump must
    /// replace the call's instruction exactly, or leave it whole.
    fn has_room(&self, run: &Range<usize>, index: usize) -> bool {
        let code = self.function.code(run);
        let jump_end = code.start + self.file.arch.jump_bytes();
        let call = &self.function.instructions[index];
        jump_end <= code.end
            && (run.end > index + 1 || jump_end <= call.address || self.file.arch.has_fixed_width())
    }

    fn can_displace(&self, run: &Range<usize>, index: usize) -> bool {
        let is_plain = |other: usize| {
            let instruction = &self.function.instructions[other];
            instruction.role == Role::Movable && instruction.flow == Flow::Next
        };
        run.clone().all(|other| {
            (other == index || is_plain(other))
                && (other == run.start || self.only_follows_previous(other))
        })
    }
}
