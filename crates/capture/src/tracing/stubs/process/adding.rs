//! Puts new areas in a process, and the runtime with them.

use std::ops::Range;

use rustc_hash::FxHashMap;
use taillight_ptrace::Stopped;
use taillight_runtime::abi::invitation;

use super::{InstalledArea, PatchedProcess, check_filters};
use crate::tracing::stubs::area::{AssembledArea, PlacedFile};
use crate::tracing::stubs::catalog::StubFunction;
use crate::tracing::stubs::context::{Context, Pause};
use crate::tracing::stubs::error::PatchError;
use crate::tracing::stubs::memory::Region;
use crate::tracing::stubs::rewrite::Direction;
use crate::tracing::stubs::runtime::{self, ListedArea, Runtime};
use crate::tracing::stubs::{assembly, free_space, hook_code};

/// Another thread may map the chosen addresses first.
const PLACEMENT_ATTEMPTS: usize = 4;

/// Functions to patch in one file.
pub struct NewArea {
    pub file: PlacedFile,
    /// Sorted indices in the file's plan.
    pub functions: Vec<u32>,
}

impl NewArea {
    pub fn functions(&self) -> impl Iterator<Item = StubFunction> {
        (self.functions.iter()).filter_map(|&index| self.file.planned.function(index as usize))
    }
}

impl PatchedProcess {
    /// Refuses a process whose hooks could not reach the recorder, or that a stop might kill.
    pub fn check_patchable(&self) -> Result<(), PatchError> {
        check_filters(self.memory.tid)?;
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        match namespace(&self.memory.tid.to_string()) {
            Some(other) if Some(&other) != namespace("self").as_ref() => {
                Err(PatchError::OtherNamespace)
            }
            _ => Ok(()),
        }
    }

    /// Puts the stubs of `wanted` in place, with the runtime, and has the process connect at its first stub.
    /// Their functions are then pending.
    pub fn add_areas(
        &mut self,
        wanted: &[NewArea],
        context: &Context,
        pause: Pause,
    ) -> Result<(), PatchError> {
        let mut attempts = 1..PLACEMENT_ATTEMPTS;
        let mut remaining = Vec::from_iter(wanted);
        loop {
            match self.try_add_areas(&mut remaining, context, pause) {
                Err(PatchError::Mapping(error))
                    if error.raw_os_error() == Some(libc::EEXIST) && attempts.next().is_some() => {}
                result => return result,
            }
        }
    }

    /// Removes from `wanted` the areas that it adds.
    fn try_add_areas(
        &mut self,
        wanted: &mut Vec<&NewArea>,
        context: &Context,
        pause: Pause,
    ) -> Result<(), PatchError> {
        let mut regions = self.memory.regions()?;
        let clock_gettime = context
            .clock_gettime_in(&regions)
            .ok_or(PatchError::NoVdso)?;
        let mut assembled = Vec::new();
        let mut unmapped = Vec::new();
        for new in wanted.iter() {
            let reused = self
                .stale_area_like(new)
                .map(|index| self.areas[index].area.addresses.start);
            let address = reused.map_or_else(|| place(new, &regions), Ok)?;
            let area = context.assemble(&new.file, &new.functions, address)?;
            if reused.is_none() {
                reserve(&mut regions, area.area.addresses.clone());
                unmapped.push(area.area.addresses.clone());
            }
            assembled.push(area);
        }
        let runtime = self.map(&unmapped, context, pause)?;
        runtime.prepare(&self.memory, &regions, context.session, clock_gettime)?;
        runtime.set_values(&self.memory, &context.selection.value_reads())?;
        runtime.invite(&self.memory, invitation::JOIN)?;
        context.register_runtime(runtime);

        for (new, mut assembled) in wanted.drain(..).zip(assembled) {
            let address = assembled.area.addresses.start;
            self.memory.write(
                address,
                assembled.bytes(runtime.entry_points(), context.session.tag),
            )?;
            let AssembledArea { area, rows, .. } = assembled;
            match self.stale_area_like(new) {
                Some(index) => _ = self.areas.remove(index),
                None => {
                    let listed = ListedArea {
                        addresses: area.addresses.clone(),
                        unwind_index: area.unwind_index,
                    };
                    runtime.list_area(&self.memory, &listed)?;
                }
            }
            context.register_stubs(&area, rows);
            let mut installed = InstalledArea {
                area,
                is_stale: false,
                pending: FxHashMap::default(),
            };
            installed.change_all(Direction::Patch);
            self.areas.push(installed);
        }
        Ok(())
    }

    /// An earlier recording's area for the same functions. Only the numbers of its sites differ.
    fn stale_area_like(&self, new: &NewArea) -> Option<usize> {
        self.areas.iter().position(|installed| {
            let area = &installed.area;
            installed.is_stale && area.file.is_same_as(&new.file) && area.listed == new.functions
        })
    }

    /// Maps `ranges` for stubs, and the runtime if the process has none.
    fn map(
        &mut self,
        ranges: &[Range<u64>],
        context: &Context,
        pause: Pause,
    ) -> Result<Runtime, PatchError> {
        if let (Some(runtime), []) = (self.runtime, ranges) {
            return Ok(runtime);
        }
        let work = |stopped: &mut Stopped| {
            for thread in stopped.threads() {
                check_filters(thread.tid)?;
            }
            self.memory.check_alive()?;
            for range in ranges {
                runtime::map(
                    stopped,
                    range.clone(),
                    libc::PROT_EXEC,
                    libc::MAP_FIXED_NOREPLACE,
                )?;
            }
            self.runtime
                .map_or_else(|| Runtime::inject(&self.memory, stopped), Ok)
        };
        let stop = context.stopper.stop_one(self.pid, work);
        let runtime = context.record_stop(self.pid, stop, pause)??;
        Ok(*self.runtime.insert(runtime))
    }
}

fn place(new: &NewArea, regions: &[Region]) -> Result<u64, PatchError> {
    let bytes = assembly::max_area_bytes(&new.file.planned, &new.functions);
    free_space::choose(regions, &new.file.addresses(), bytes, hook_code::REACH)
        .ok_or(PatchError::NoSpace)
}

fn reserve(regions: &mut Vec<Region>, addresses: Range<u64>) {
    let index = regions.partition_point(|region| region.addresses.start < addresses.start);
    let region = Region {
        addresses,
        is_executable: true,
        name: String::new(),
    };
    regions.insert(index, region);
}
