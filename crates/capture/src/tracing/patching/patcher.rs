//! Keeps one process's hook calls in line with their mute levels.
//!
//! A hook call is wanted while its mute level is at most the process's trace level.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use rustc_hash::{FxHashMap, FxHashSet};
use taillight_runtime::abi::{Patch, mute_level};
use taillight_symbols::FileAddress;

use super::file_code::{FileCode, PAGE_BYTES};
use super::page::{HookCall, Page};
use super::{IndirectCall, arch};
use crate::sys::RemoteMemory;
use crate::tracing::connect::image::ProcessImage;

/// A process that keeps unloading modules may interrupt that many attempts.
const UNDO_ATTEMPTS: usize = 1000;

/// The instructions that call hooks, as muting sees them.
pub trait HookCalls {
    /// Notes the mute level of an instruction that may call a hook. One that has never been above
    /// `trace_level` is not looked at.
    fn set_mute_level(&mut self, instruction: Patch, mute_level: u32, trace_level: u32);

    /// Brings back the calls that are wanted at `trace_level`. Returns `false` if it has to be called
    /// again, because the process is unloading a module.
    fn restore(&mut self, trace_level: u32) -> bool;

    /// Patches out the calls that are not wanted at `trace_level`. Returns as [`Self::restore`] does.
    fn patch_out(&mut self, trace_level: u32) -> bool;
}

/// Changes the code of one process.
pub struct HookCallPatcher {
    image: Arc<ProcessImage>,
    /// By index of module.
    files: FxHashMap<u16, FileCode>,
    /// By module and run-time address of the page's start.
    pages: BTreeMap<Patch, Page>,
    /// The run-time addresses of the GOT slots that are known to lead to a hook.
    hook_slots: FxHashSet<u64>,
    /// Slots that led elsewhere, since the last change of code. Lazy binding may fill them later.
    other_slots: FxHashSet<u64>,
    /// The instructions in the process's list of patches.
    listed: FxHashSet<u64>,
    /// Why code could not be changed, if that has been tried.
    pub failure: Option<String>,
    /// Whether the last change is incomplete, because the process was unloading a module.
    was_interrupted: bool,
}

/// Brings back the hook calls that were patched out in the process's parent, or by an earlier recorder.
/// If that fails, the process is marked as having run patched.
pub fn undo_inherited(image: &Arc<ProcessImage>) {
    let mut patcher = HookCallPatcher::new(image.clone());
    for word in patcher.listed.clone() {
        let instruction = Patch::unpack(word);
        if let Some(call) = patcher.recognise(instruction) {
            let hook_call = HookCall {
                call,
                mute_level: mute_level::ALWAYS,
                is_muted: true,
            };
            patcher.add(instruction, hook_call);
        }
    }
    let is_complete = (0..UNDO_ATTEMPTS).any(|_| patcher.restore(mute_level::ALWAYS));
    // The list stays as it is, since a child that was forked before the undoing may yet copy it.
    if patcher.failure.is_some() || !is_complete {
        image.control().ran_patched.store(1, Relaxed);
    }
}

impl HookCallPatcher {
    pub fn new(image: Arc<ProcessImage>) -> Self {
        let count = image.control().patch_count.load(Acquire) as usize;
        let listed = image.memory().patches().iter().take(count);
        Self {
            listed: listed.map(|word| word.load(Relaxed)).collect(),
            image,
            files: FxHashMap::default(),
            pages: BTreeMap::new(),
            hook_slots: FxHashSet::default(),
            other_slots: FxHashSet::default(),
            failure: None,
            was_interrupted: false,
        }
    }

    fn file(&mut self, module: u16) -> Option<&mut FileCode> {
        Some(match self.files.entry(module) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(FileCode::new(self.image.module(module)?)),
        })
    }

    fn recognise(&mut self, instruction: Patch) -> Option<IndirectCall> {
        let file = self.file(instruction.module)?;
        let address = FileAddress::from_run_time(instruction.address, file.module.bias);
        let is_bias_aligned = file.module.bias.is_multiple_of(PAGE_BYTES as u64);
        arch::recognise(file, address).filter(|_| is_bias_aligned)
    }

    /// Whether the call's GOT slot now holds the address of a hook.
    fn leads_to_hook(&mut self, module: u16, call: &IndirectCall) -> bool {
        let slot = call.got_slot.at_run_time(self.files[&module].module.bias);
        if !self.hook_slots.contains(&slot) && self.other_slots.insert(slot) {
            let mut word = [0; 8];
            let hooks = &self.image.control().hooks;
            if let Ok(remote) = &self.image.remote
                && remote.read(slot, &mut word).is_ok()
                && (hooks.iter()).any(|hook| hook.load(Relaxed) == u64::from_ne_bytes(word))
            {
                self.hook_slots.insert(slot);
            }
        }
        self.hook_slots.contains(&slot)
    }

    /// Adds the instruction to the process's list of patches. Returns `false` if that is full.
    fn list(&mut self, instruction: Patch) -> bool {
        if !self.listed.contains(&instruction.pack()) {
            let Some(word) = self.image.memory().patches().get(self.listed.len()) else {
                return false;
            };
            word.store(instruction.pack(), Relaxed);
            self.listed.insert(instruction.pack());
            let count = self.listed.len() as u32;
            self.image.control().patch_count.store(count, SeqCst);
        }
        true
    }

    /// The instruction must have been recognised.
    fn add(&mut self, instruction: Patch, hook_call: HookCall) {
        let file = self.file(instruction.module).expect("it was recognised");
        let address = FileAddress::from_run_time(instruction.address, file.module.bias);
        let original = file.page(address).expect("it was recognised");
        let page = self.pages.entry(page_of(instruction)).or_insert(Page {
            original,
            calls: BTreeMap::new(),
        });
        page.calls.insert(offset_of(instruction), hook_call);
    }

    /// Mutes or restores each call whose mute level `is_chosen`.
    fn change(&mut self, to_muted: bool, is_chosen: impl Fn(u32) -> bool) {
        self.other_slots.clear();
        self.was_interrupted = false;
        let memory = self.image.memory();
        let control = memory.control();
        for (start, page) in &mut self.pages {
            let is_due = |call: &HookCall| call.is_muted != to_muted && is_chosen(call.mute_level);
            if !page.calls.values().any(is_due) {
                continue;
            }
            let remote = match &self.image.remote {
                Ok(remote) => remote,
                Err(error) => return note_failure(&mut self.failure, error),
            };
            // `dlclose` raises `unloading` and then reads `patching`, so one side sees the other.
            control.patching.store(1, SeqCst);
            let mut result = Ok(());
            if control.unloading.load(SeqCst) != 0 {
                self.was_interrupted = true;
            } else if memory.modules()[usize::from(start.module)]
                .is_unloaded
                .load(SeqCst)
                == 0
            {
                result = rewrite(remote, start.address, &control.patching, |contents| {
                    page.change(contents, to_muted, &is_chosen)
                });
            }
            control.patching.store(0, SeqCst);
            if let Err(error) = result {
                return note_failure(&mut self.failure, &error);
            }
        }
    }
}

impl HookCalls for HookCallPatcher {
    fn set_mute_level(&mut self, instruction: Patch, mute_level: u32, trace_level: u32) {
        let page = self.pages.get_mut(&page_of(instruction));
        if let Some(known) = page.and_then(|page| page.calls.get_mut(&offset_of(instruction))) {
            known.mute_level = mute_level;
        } else if mute_level > trace_level {
            if let Err(error) = &self.image.remote {
                note_failure(&mut self.failure, error);
            } else if let Some(call) = self.recognise(instruction)
                && self.leads_to_hook(instruction.module, &call)
                && self.list(instruction)
            {
                let hook_call = HookCall {
                    call,
                    mute_level,
                    is_muted: false,
                };
                self.add(instruction, hook_call);
            }
        }
    }

    fn restore(&mut self, trace_level: u32) -> bool {
        self.change(false, |mute_level| mute_level <= trace_level);
        !self.was_interrupted
    }

    fn patch_out(&mut self, trace_level: u32) -> bool {
        self.change(true, |mute_level| mute_level > trace_level);
        !self.was_interrupted
    }
}

/// Reads the page at `address`, lets `change` edit it, and writes back the ranges that `change` returns.
/// `dlclose` clears `patching` if it has waited too long, and nothing more is written then.
fn rewrite(
    remote: &RemoteMemory,
    address: u64,
    patching: &AtomicU32,
    change: impl FnOnce(&mut [u8; PAGE_BYTES]) -> Vec<std::ops::Range<usize>>,
) -> io::Result<()> {
    let mut contents = [0; PAGE_BYTES];
    remote.read(address, &mut contents)?;
    for range in change(&mut contents) {
        if patching.load(SeqCst) == 0 {
            break;
        }
        remote.write(address + range.start as u64, &contents[range])?;
    }
    Ok(())
}

fn note_failure(failure: &mut Option<String>, error: &io::Error) {
    if !RemoteMemory::means_ended(error) {
        *failure = Some(error.to_string());
    }
}

fn offset_of(instruction: Patch) -> usize {
    instruction.address as usize % PAGE_BYTES
}

fn page_of(instruction: Patch) -> Patch {
    Patch {
        address: instruction.address - offset_of(instruction) as u64,
        ..instruction
    }
}
