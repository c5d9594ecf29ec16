//! Finds room for the jumps at a function's entry and exits.
//!
//! A region is a run of movable instructions that control enters only at the first. Where such a
//! run is too short for a jump, there are four remedies, from the cheapest at run time:
//!
//! 1. The jump runs on into dead padding after the last instruction.
//! 2. The region takes in a jump's target, and that jump is redirected to the stub.
//! 3. A short jump hops to dead padding nearby, which holds the full jump.
//! 4. A longer run nearby is displaced too, and the hop goes to the bytes that this frees.
//!
//! A lone `ret` that only jumps lead to needs no room, once those jumps are redirected.
//!
//! A short loop that would run partly in a stub is displaced whole, so that its
//! iterations take no extra jumps.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::address_set::AddressSet;
use crate::arch::Arch;
use crate::frames::{Frame, part_at};
use crate::function::Function;
use crate::instruction::{Flow, Instruction, Role};
use crate::plan::{Entry, FunctionPlan, Region, Route};
use crate::survey::Survey;
use crate::x86_64::encode::{SHORT_JUMP_BYTES, short_jump_reach};

/// The longest loop that is displaced whole. Two more jumps add little to an iteration of a longer one.
const MAX_LOOP_INSTRUCTIONS: usize = 24;

/// Which remedies may be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// Only those that take no padding from another function.
    InPlace,
    /// All, with a hop before the redirection of a short jump.
    PreferHops,
    /// All, with a hop only where nothing else works.
    AvoidHops,
}

/// Which jumps to the inside of a region may be redirected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Redirect {
    None,
    /// Those that reach the stub from where they are.
    Far,
    /// Also short ones, which must then be displaced as well.
    All,
}

/// Lays out `function`, and takes the padding that it uses out of `free_padding`.
pub fn lay_out(
    arch: Arch,
    survey: &Survey,
    function: &Function<'_>,
    strategy: Strategy,
    free_padding: &mut AddressSet,
) -> Option<FunctionPlan> {
    let mut layout = Layout {
        jump_bytes: arch.jump_bytes(),
        survey,
        function,
        strategy,
        free_padding,
        regions: BTreeMap::new(),
        redirected: BTreeSet::new(),
        pending: Vec::new(),
        used: BTreeSet::new(),
    };
    let entry = layout.place_hooks()?;
    let with_loops = layout
        .with_whole_loops()
        .and_then(|mut wider| Some((wider.plan(entry)?, wider.used)));
    let (plan, used) = with_loops.or_else(|| Some((layout.plan(entry)?, layout.used)))?;
    for address in used {
        free_padding.remove(address);
    }
    Some(plan)
}

#[derive(Clone)]
struct Layout<'a> {
    jump_bytes: u64,
    survey: &'a Survey,
    function: &'a Function<'a>,
    strategy: Strategy,
    free_padding: &'a AddressSet,
    /// The indexes of each region's instructions, by the first of them.
    regions: BTreeMap<usize, Range<usize>>,
    /// The calls and jumps that must lead to the stub, whether displaced or retargeted in place.
    redirected: BTreeSet<usize>,
    /// Instructions that must be displaced, and may not be in a region yet.
    pending: Vec<usize>,
    /// The bytes that full jumps will be written to.
    used: BTreeSet<u64>,
}

impl<'a> Layout<'a> {
    fn place_hooks(&mut self) -> Option<Entry> {
        let entry = self.place_entry()?;
        for &exit in &self.function.exits {
            self.redirect(exit);
        }
        self.displace_pending()?;
        Some(entry)
    }

    fn displace_pending(&mut self) -> Option<()> {
        while let Some(index) = self.pending.pop() {
            self.displace(index)?;
        }
        Some(())
    }

    /// This layout with each short loop that runs through a region displaced whole. `None` if there is
    /// no such loop, or no way to do that.
    fn with_whole_loops(&self) -> Option<Self> {
        let mut wider: Option<Self> = None;
        for (&target, jumps) in &self.function.jumps_to {
            for &last in jumps {
                let body = self.function.index_at(target)..last + 1;
                if let Some(run) = wider.as_ref().unwrap_or(self).run_around_loop(body) {
                    wider.get_or_insert_with(|| self.clone()).add_region(run);
                }
            }
        }
        let mut wider = wider?;
        wider.displace_pending()?;
        Some(wider)
    }

    /// A run that holds all of a loop's `body`, if each iteration would otherwise jump to the stub and back.
    fn run_around_loop(&self, body: Range<usize>) -> Option<Range<usize>> {
        if !(1..=MAX_LOOP_INSTRUCTIONS).contains(&body.len()) {
            return None;
        }
        let is_in_every_iteration = |region: Range<usize>| {
            region.end >= body.end || self.instruction(region.end - 1).flow.continues()
        };
        let crosses_region = body
            .clone()
            .filter_map(|index| self.region_at(index))
            .any(is_in_every_iteration);
        let start = self
            .region_at(body.start)
            .map_or(body.start, |region| region.start);
        let end = self
            .region_at(body.end - 1)
            .map_or(body.end, |region| region.end);
        (crosses_region
            && self.region_at(start) != Some(start..end)
            && (start + 1..end).all(|index| self.can_be_inside_region(index, Redirect::All)))
        .then_some(start..end)
    }

    fn plan(&mut self, entry: Entry) -> Option<FunctionPlan> {
        let routes = self.routes()?;

        let address_of = |&index: &usize| self.instruction(index).address;
        let regions = self.regions.values().map(|run| Region {
            code: self.function.code(run),
            route: routes[&run.start],
        });
        let in_place = self
            .redirected
            .iter()
            .filter(|&&index| self.region_at(index).is_none());
        let exits = self.function.exits.iter();
        let tail_targets = exits.filter_map(|&index| self.instruction(index).flow.jump_target());
        Some(FunctionPlan {
            start: self.function.start,
            entry,
            exits: self.function.exits.iter().map(address_of).collect(),
            tail_targets: Vec::from_iter(BTreeSet::from_iter(tail_targets)),
            regions: regions.collect(),
            retargeted: in_place.map(address_of).collect(),
        })
    }

    fn place_entry(&mut self) -> Option<Entry> {
        let first = self.function.entry;
        let address = self.instruction(first).address;
        if self
            .run_around(first, self.jump_bytes, Redirect::Far)
            .is_none()
            && let Some(entry) = self.place_entry_at_first_call()
        {
            return Some(entry);
        }
        self.displace(first)?;
        // A loop back to the first instruction is not a call, so it must skip the hook.
        self.redirect_jumps_to(address);
        Some(Entry::First { address })
    }

    /// Puts the entry hook on the function's first call, if that runs exactly once in every call.
    fn place_entry_at_first_call(&mut self) -> Option<Entry> {
        for index in self.function.entry..self.function.instructions.len() {
            let instruction = self.instruction(index);
            let address = instruction.address;
            if self.function.jumps_to.contains_key(&address)
                || (address != self.function.start && self.survey.may_be_entered(address))
            {
                return None;
            }
            match (instruction.flow, self.function.frame_at(address)) {
                (Flow::Next, _) if instruction.role != Role::Pinned => {}
                (Flow::Call { .. }, Frame::Pushed(bytes)) if instruction.reaches_far => {
                    let stack_bytes = u32::try_from(bytes).ok()?.checked_add(8)?;
                    self.redirected.insert(index);
                    return Some(Entry::FirstCall {
                        address,
                        stack_bytes,
                    });
                }
                _ => return None,
            }
        }
        None
    }

    fn redirect(&mut self, index: usize) {
        if self.redirected.insert(index) && !self.instruction(index).reaches_far {
            self.pending.push(index);
        }
    }

    fn redirect_jumps_to(&mut self, address: u64) {
        for &jump in self.function.jumps_to.get(&address).into_iter().flatten() {
            self.redirect(jump);
        }
    }

    /// Puts the instruction at `index` in a region.
    fn displace(&mut self, index: usize) -> Option<()> {
        if self.region_at(index).is_some() {
            return Some(());
        }
        let full = |redirect| self.run_around(index, self.jump_bytes, redirect);
        let short = |redirect| self.run_around(index, SHORT_JUMP_BYTES, redirect);
        let run = full(Redirect::None)
            .or_else(|| full(Redirect::Far))
            .or_else(|| match self.strategy {
                Strategy::InPlace => None,
                Strategy::PreferHops => short(Redirect::Far)
                    .or_else(|| full(Redirect::All))
                    .or_else(|| short(Redirect::All)),
                Strategy::AvoidHops => full(Redirect::All)
                    .or_else(|| short(Redirect::Far))
                    .or_else(|| short(Redirect::All)),
            });
        match run {
            Some(run) => self.add_region(run),
            None if self.strategy != Strategy::InPlace && self.is_return_only_jumped_to(index) => {
                self.redirect_jumps_to(self.instruction(index).address);
                self.add_region(index..index + 1);
            }
            None => return None,
        }
        Some(())
    }

    /// Whether this is a `ret` straight after a call that is made with a frame. Such a call never
    /// returns, so only jumps lead to the `ret`.
    fn is_return_only_jumped_to(&self, index: usize) -> bool {
        let Some(previous) = index
            .checked_sub(1)
            .map(|previous| self.instruction(previous))
        else {
            return false;
        };
        let instruction = self.instruction(index);
        instruction.flow == Flow::Return
            && previous.flow.is_call()
            && matches!(self.function.frame_at(previous.address), Frame::Pushed(1..))
            && index != self.function.entry
            && !self.survey.may_be_entered(instruction.address)
    }

    /// Adds a region, which replaces those inside it.
    fn add_region(&mut self, run: Range<usize>) {
        let mut index = run.start;
        while index < run.end {
            if index > run.start {
                self.redirect_jumps_to(self.instruction(index).address);
            }
            index = self
                .regions
                .remove(&index)
                .map_or(index + 1, |replaced| replaced.end);
        }
        self.regions.insert(run.start, run);
    }

    /// A run that holds the instruction at `index` and has `room` bytes. It holds either all of
    /// an existing region or none of it.
    fn run_around(&self, index: usize, room: u64, redirect: Redirect) -> Option<Range<usize>> {
        if !self.is_movable(index) {
            return None;
        }
        let with_region = |index| self.region_at(index).unwrap_or(index..index + 1);
        let mut run = index..index + 1;
        while self.room(&run) < room {
            if self.can_be_inside_region(run.end, redirect) {
                run.end = with_region(run.end).end;
            } else if self.can_be_inside_region(run.start, redirect) {
                run.start = with_region(run.start - 1).start;
            } else {
                return None;
            }
        }
        Some(run)
    }

    /// Whether the instruction at `index` can be in one region with the instruction before it.
    fn can_be_inside_region(&self, index: usize, redirect: Redirect) -> bool {
        if index == 0
            || index == self.function.entry
            || !self.is_movable(index - 1)
            || !self.is_movable(index)
        {
            return false;
        }
        let address = self.instruction(index).address;
        let is_in_same_part = self
            .function
            .part_at(address)
            .is_some_and(|part| part.code.start < address);
        if !is_in_same_part || self.survey.may_be_entered(address) {
            return false;
        }
        let Some(jumps) = self.function.jumps_to.get(&address) else {
            return true;
        };
        match redirect {
            Redirect::None => false,
            Redirect::Far => jumps.iter().all(|&jump| self.instruction(jump).reaches_far),
            Redirect::All => jumps.iter().all(|&jump| self.is_movable(jump)),
        }
    }

    fn is_movable(&self, index: usize) -> bool {
        self.function
            .instructions
            .get(index)
            .is_some_and(|instruction| match instruction.role {
                Role::Movable => true,
                // Dead padding is room, and not code to displace. `int3` is a trap unless it is dead.
                Role::Padding => {
                    instruction.flow == Flow::Next
                        && !self.free_padding.contains(instruction.address)
                }
                Role::LandingMarker | Role::Pinned => false,
            })
    }

    /// The bytes of a run, and of as much dead padding after it as a jump could need.
    fn room(&self, run: &Range<usize>) -> u64 {
        let code = self.function.code(run);
        let padding = (code.end..code.start + self.jump_bytes)
            .take_while(|&address| self.free_padding.contains(address));
        code.end - code.start + padding.count() as u64
    }

    /// Finds each region's way to the stub. The result is keyed as `regions` is.
    fn routes(&mut self) -> Option<BTreeMap<usize, Route>> {
        let mut routes = BTreeMap::new();
        let mut short = Vec::new();
        for run in self.regions.values() {
            let start = self.function.code(run).start;
            match self.room(run) {
                room if room >= self.jump_bytes => self.used.extend(start..start + self.jump_bytes),
                SHORT_JUMP_BYTES.. => {
                    self.used.extend(start..start + SHORT_JUMP_BYTES);
                    short.push(run.start);
                }
                _ => {
                    routes.insert(run.start, Route::Redirected);
                }
            }
        }
        for first in short {
            let from = self.instruction(first).address;
            let hop = short_jump_reach(from)
                .find(|&hop| self.can_hop(from, hop))
                .or_else(|| self.make_room_for_hop(from))?;
            self.used.extend(hop..hop + self.jump_bytes);
            routes.insert(first, Route::Hop { address: hop });
        }
        for &first in self.regions.keys() {
            routes.entry(first).or_insert(Route::Jump);
        }
        Some(routes)
    }

    /// Whether the bytes at `hop` are free for the full jump of the region at `from`.
    fn can_hop(&self, from: u64, hop: u64) -> bool {
        let bytes = hop..hop + self.jump_bytes;
        if self.used.range(bytes.clone()).next().is_some() {
            return false;
        }
        if part_at(&self.survey.parts, hop).is_none() {
            return self.free_padding.contains_all(bytes);
        }
        if self.function.part_at(hop).is_none() || !self.unwinds_alike(from, hop) {
            return false;
        }
        let region = self.region_at(self.function.index_at(hop));
        region.is_some_and(|run| bytes.end <= self.function.code(&run).end)
            || self.free_padding.contains_all(bytes)
    }

    /// Whether a thread that has hopped would be unwound correctly by the rule for `hop`.
    fn unwinds_alike(&self, from: u64, hop: u64) -> bool {
        self.function.frame_at(from) == self.function.frame_at(hop)
    }

    /// Displaces a run that is long enough for its own jump and another. Returns the other's address.
    fn make_room_for_hop(&mut self, from: u64) -> Option<u64> {
        let reach = short_jump_reach(from);
        let mut first = self.function.index_at(*reach.end());
        while first > 0 {
            first -= 1;
            let hop = self.instruction(first).address + self.jump_bytes;
            if hop < *reach.start() {
                break;
            }
            let Some(run) = self.run_around(first, 2 * self.jump_bytes, Redirect::None) else {
                continue;
            };
            let is_unused =
                run.start == first && run.clone().all(|index| self.region_at(index).is_none());
            if is_unused && reach.contains(&hop) && self.unwinds_alike(from, hop) {
                self.used.extend(self.function.code(&run).start..hop);
                self.add_region(run);
                return Some(hop);
            }
        }
        None
    }

    fn region_at(&self, index: usize) -> Option<Range<usize>> {
        let (_, run) = self.regions.range(..=index).next_back()?;
        run.contains(&index).then(|| run.clone())
    }

    fn instruction(&self, index: usize) -> &'a Instruction {
        &self.function.instructions[index]
    }
}
