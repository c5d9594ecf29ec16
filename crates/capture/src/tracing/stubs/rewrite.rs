//! Patches functions in a process whose threads are stopped, or gives them their own bytes back.
//!
//! The recorder may be killed at any moment, and the threads then run on. The kernel completes a write
//! within one page even so. So threads are moved, and pages written, in an order that leaves working code
//! after each step. The exception is a function whose writes depend on each other across pages: its
//! writes follow each other at once, which leaves a few microseconds in which a kill would break it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustc_hash::FxHashMap;
use taillight_planner::Write;
use taillight_ptrace::Stopped;

use super::area::PlacedFile;
use super::assembly::AreaFunction;
use super::error::PatchError;
use super::memory::ProcessMemory;

/// The smallest size of a page.
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Patch,
    Restore,
}

/// A change to some of one file's functions, worked out before the threads are stopped.
pub struct Rewrite<'a> {
    file: &'a PlacedFile,
    functions: &'a [&'a AreaFunction],
    direction: Direction,
    /// The run-time address and the length of each run of pages that is written.
    runs: BTreeMap<u64, usize>,
    /// The moves of threads to make before the writes, by the run-time address that a thread is stopped at.
    moves_before: FxHashMap<u64, Move>,
    /// The moves to make after the writes, keyed in the same way.
    moves_after: FxHashMap<u64, Move>,
}

/// A new instruction pointer for a stopped thread.
struct Move {
    /// In [`Rewrite::functions`].
    function: usize,
    to: u64,
}

/// The run-time addresses of the pages that a function's patch changes.
pub fn pages_of<'a>(file: &'a PlacedFile, function: &'a AreaFunction) -> impl Iterator<Item = u64> {
    function
        .writes
        .iter()
        .flat_map(|write| pages_of_write(file, write))
}

/// The pages of the write's first and last byte, which may be the same page.
fn pages_of_write(file: &PlacedFile, write: &Write) -> [u64; 2] {
    let first = write.address.wrapping_add(file.bias);
    [first, first.wrapping_add(write.bytes.len() as u64 - 1)]
        .map(|byte| byte / PAGE_BYTES * PAGE_BYTES)
}

impl<'a> Rewrite<'a> {
    pub fn new(
        file: &'a PlacedFile,
        functions: &'a [&'a AreaFunction],
        direction: Direction,
    ) -> Self {
        let mut runs = BTreeMap::<u64, usize>::new();
        let mut pages = Vec::from_iter(
            functions
                .iter()
                .flat_map(|function| pages_of(file, function)),
        );
        pages.dedup();
        for page in BTreeSet::from_iter(pages) {
            match runs.last_entry() {
                Some(mut run) if run.key() + *run.get() as u64 == page => {
                    *run.get_mut() += PAGE_BYTES as usize
                }
                _ => _ = runs.insert(page, PAGE_BYTES as usize),
            }
        }
        let displaced = functions
            .iter()
            .map(|function| function.displaced.len())
            .sum();
        let mut rewrite = Self {
            file,
            functions,
            direction,
            runs,
            moves_before: FxHashMap::default(),
            moves_after: FxHashMap::default(),
        };
        match direction {
            Direction::Patch => rewrite.moves_before.reserve(displaced),
            Direction::Restore => rewrite.moves_after.reserve(displaced),
        }
        for index in 0..functions.len() {
            rewrite.plan_moves(index);
        }
        rewrite
    }

    fn plan_moves(&mut self, function: usize) {
        let AreaFunction {
            hops, displaced, ..
        } = self.functions[function];
        let at = |address: u64| address.wrapping_add(self.file.bias);
        let move_to = |address| Move {
            function,
            to: at(address),
        };
        let displaced = displaced.iter();
        if self.direction == Direction::Patch {
            (self.moves_before).extend(displaced.map(|it| (at(it.original), move_to(it.in_stub))));
        } else {
            // The short jump that leads to a hop changes no register, so it can run again.
            let hops = hops.iter();
            (self.moves_before)
                .extend(hops.map(|hop| (at(hop.address), move_to(hop.region_start))));
            (self.moves_after).extend(displaced.map(|it| (at(it.in_stub), move_to(it.original))));
        }
    }

    /// Has the kernel make its private copies of the pages now, which shortens the stop. Only for a file
    /// that cannot be unloaded meanwhile.
    pub fn copy_pages(&self, memory: &ProcessMemory) -> io::Result<()> {
        for (&start, &length) in &self.runs {
            memory.write(start, &memory.read(start, length)?)?;
        }
        Ok(())
    }

    /// Makes the change. Returns the functions whose code is neither the file's nor the patch's, as
    /// under a debugger's breakpoint. Those are left as they are.
    pub fn apply(
        &self,
        memory: &ProcessMemory,
        stopped: &mut Stopped,
    ) -> Result<Vec<&'a AreaFunction>, PatchError> {
        let Some(mut pages) = self.read_pages(memory) else {
            return Ok(Vec::new());
        };
        let states = Vec::from_iter(
            self.functions
                .iter()
                .map(|function| self.state(function, &mut pages)),
        );
        let mut move_threads = |moves: &FxHashMap<u64, Move>| {
            stopped.move_threads(|address| {
                let found = moves.get(&address)?;
                (states[found.function] == State::Due).then_some(found.to)
            })
        };

        move_threads(&self.moves_before)?;
        let with_state = |wanted| {
            let functions = self.functions.iter().zip(&states);
            functions.filter_map(move |(&function, &state)| (state == wanted).then_some(function))
        };
        for function in with_state(State::Due) {
            let needs_separate_writes = self.needs_separate_writes(function);
            for write in &function.writes {
                let address = write.address.wrapping_add(self.file.bias);
                let bytes = self.wanted(write);
                pages.at(address, bytes.len()).copy_from_slice(bytes);
                if needs_separate_writes {
                    memory.write(address, bytes)?;
                }
            }
        }
        if states.contains(&State::Due) {
            for (&start, bytes) in &pages.runs {
                memory.write(start, bytes)?;
            }
        }
        if !self.moves_after.is_empty() {
            move_threads(&self.moves_after)?;
        }
        Ok(with_state(State::Foreign).collect())
    }

    /// Whether any of the functions has yet to be changed. The threads need not be stopped.
    pub fn is_due(&self, memory: &ProcessMemory) -> bool {
        // One write is enough to show that a file was never patched, and reading all its pages takes long.
        let mut writes = self.functions.iter().flat_map(|function| &function.writes);
        if self.direction == Direction::Patch
            && let Some(write) = writes.next()
            && memory.holds(
                write.address.wrapping_add(self.file.bias),
                self.original(write),
            )
        {
            return true;
        }
        let is_due = |state| {
            state == State::Due || (state == State::Foreign && self.direction == Direction::Patch)
        };
        (self.read_pages(memory)).is_some_and(|mut pages| {
            self.functions
                .iter()
                .any(|function| is_due(self.state(function, &mut pages)))
        })
    }

    pub fn functions_to_patch(&self) -> &'a [&'a AreaFunction] {
        match self.direction {
            Direction::Patch => self.functions,
            Direction::Restore => &[],
        }
    }

    pub fn file(&self) -> &'a PlacedFile {
        self.file
    }

    /// `None` if the file has been unloaded.
    fn read_pages(&self, memory: &ProcessMemory) -> Option<Pages> {
        if !memory.holds(
            self.file.addresses().start,
            self.file.planned.code.signature(),
        ) {
            return None;
        }
        let mut pages = Pages::default();
        for (&start, &length) in &self.runs {
            pages.runs.insert(start, memory.read(start, length).ok()?);
        }
        Some(pages)
    }

    fn original(&self, write: &Write) -> &'a [u8] {
        self.file
            .planned
            .original(write.address, write.bytes.len())
            .unwrap_or_default()
    }

    fn wanted(&self, write: &'a Write) -> &'a [u8] {
        match self.direction {
            Direction::Patch => &write.bytes,
            Direction::Restore => self.original(write),
        }
    }

    fn state(&self, function: &'a AreaFunction, pages: &mut Pages) -> State {
        let mut state = State::Done;
        for write in &function.writes {
            let held = pages.at(
                write.address.wrapping_add(self.file.bias),
                write.bytes.len(),
            );
            if held != write.bytes && held != self.original(write) {
                return State::Foreign;
            }
            if held != self.wanted(write) {
                state = State::Due;
            }
        }
        state
    }

    /// Whether writing page after page would leave the function broken in between.
    fn needs_separate_writes(&self, function: &AreaFunction) -> bool {
        let differ = |[first, last]: [u64; 2]| first != last;
        let mut pages = pages_of(self.file, function);
        let first_page = pages.next();
        (function.writes.iter()).any(|write| differ(pages_of_write(self.file, write)))
            || (function.has_dependent_writes && pages.any(|page| Some(page) != first_page))
    }
}

/// How a function's code in the process compares with the code that is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// At least one of its writes has yet to be made.
    Due,
    Done,
    /// It holds bytes that are neither the file's nor the patch's, such as a breakpoint.
    Foreign,
}

/// Copies of runs of pages, by address.
#[derive(Default)]
struct Pages {
    runs: BTreeMap<u64, Vec<u8>>,
}

impl Pages {
    fn at(&mut self, address: u64, length: usize) -> &mut [u8] {
        let run = self.runs.range_mut(..=address).next_back();
        let (start, bytes) = run.expect("every written page was read");
        &mut bytes[(address - start) as usize..][..length]
    }
}
