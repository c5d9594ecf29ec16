//! Writes mute levels to a process's control block, for its patching thread to apply.
//!
//! A site is recorded while its mute level is at most the process's trace level. Each site gets its
//! mute level, which the hook checks. Each instruction that calls a hook gets one too, so that the
//! process can patch the instruction out, and the hook is not called at all.
//!
//! A control block is the shared memory that holds one process's tracing state. A site is one place
//! in the target that calls a hook or a probe.

use std::sync::atomic::Ordering::{Relaxed, Release};

use rustc_hash::FxHashMap;
use taillight_runtime::abi::{Control, Patch, SITES, mute_level};

use crate::tracing::sites::registry::SiteRegistry;

/// An instruction that calls a hook, or jumps to one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Instruction {
    module: u16,
    address: u64,
}

/// The recorder's record of what it has put in [`Control::patches`].
#[derive(Default)]
pub struct PatchList {
    /// An instruction is listed when it first has to be patched out, and keeps its index for good.
    indices: FxHashMap<Instruction, usize>,
    /// Whether a muted or skipped function has had a hook call that cannot be patched out.
    pub has_unpatchable_calls: bool,
}

impl PatchList {
    /// Writes the latest mute level of every site and instruction, for a process at `trace_level`.
    pub fn publish(&mut self, control: &Control, sites: &SiteRegistry, trace_level: u32) {
        let mut instruction_levels: FxHashMap<Instruction, u32> = FxHashMap::default();
        for site in &sites.patch_sites {
            let site_level = sites.group(site.group).mute_level.latest();
            control.sites[site.index].wanted.store(site_level, Relaxed);
            if site.is_unpatchable && site_level > mute_level::TRACED {
                self.has_unpatchable_calls = true;
            }
            // The compiler may merge two functions' hook calls into one instruction, which has to
            // stay while either function is traced. So the lowest mute level wins.
            for &address in &site.instructions {
                let module = site.module;
                let lowest = instruction_levels
                    .entry(Instruction { module, address })
                    .or_insert(site_level);
                *lowest = site_level.min(*lowest);
            }
        }
        for (instruction, instruction_level) in instruction_levels {
            let next_index = self.indices.len();
            if instruction_level > trace_level && next_index < SITES {
                self.indices.entry(instruction).or_insert(next_index);
            }
            if let Some(&index) = self.indices.get(&instruction) {
                let patch = Patch {
                    address: instruction.address,
                    module: instruction.module,
                    mute_level: instruction_level,
                };
                control.patches[index].store(patch.pack(), Relaxed);
            }
        }
        control
            .patch_count
            .store(self.indices.len() as u32, Release);
    }
}
