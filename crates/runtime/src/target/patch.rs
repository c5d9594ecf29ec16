//! Patches hook calls out of the program's code, and back in.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::arch::Instruction;
use super::process::PROCESS;
use super::{modules, sys};
use crate::abi::{Control, Failures, Patch, SITES};

/// One of the recorder's patches, once it is proven to be a hook call.
#[derive(Clone, Copy)]
struct CheckedPatch {
    patch: Patch,
    instruction: Instruction,
    muted: bool,
    /// Which load of the module `muted` speaks of.
    load: u32,
}

/// Parallel to `Control::patches`, but private, so that a forked child knows what it inherited.
static CHECKED: AtomicPtr<Option<CheckedPatch>> = AtomicPtr::new(core::ptr::null_mut());
static CHECKED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Runs `unload` while no code is being patched, and keeps patching off until it returns.
pub fn without_patching<T>(unload: impl FnOnce() -> T) -> T {
    let users = &PROCESS.code_users;
    while users
        .fetch_update(SeqCst, SeqCst, |n| (n >= 0).then_some(n + 1))
        .is_err()
    {
        sys::sleep(100_000);
    }
    let result = unload();
    // A fork inside `unload` has reset the count.
    let _ = users.fetch_update(SeqCst, SeqCst, |n| (n > 0).then_some(n - 1));
    result
}

/// Brings back every call that was patched out in a parent process, or for an earlier recorder.
pub fn undo_inherited() {
    if CHECKED_COUNT.load(Relaxed) > 0 {
        Patcher::lock(None).apply(|_| Some(false));
        CHECKED_COUNT.store(0, Relaxed);
    }
}

/// The code of one module, from its first patch to its last.
struct ModuleCode {
    module: u16,
    addresses: Range<usize>,
    is_writable: bool,
}

/// The right to change code. What it made writable is read-only again once it is dropped.
pub struct Patcher<'a> {
    failures: Option<&'a Failures>,
    checked: &'static mut [Option<CheckedPatch>],
    /// The first `module_count` are the modules that were to be changed.
    modules: [ModuleCode; 256],
    module_count: usize,
}

impl<'a> Patcher<'a> {
    fn lock(failures: Option<&'a Failures>) -> Self {
        while PROCESS
            .code_users
            .compare_exchange(0, -1, SeqCst, SeqCst)
            .is_err()
        {
            sys::sleep(100_000);
        }
        let mut patcher = Self {
            failures,
            checked: &mut [],
            modules: [const {
                ModuleCode {
                    module: 0,
                    addresses: 0..0,
                    is_writable: false,
                }
            }; 256],
            module_count: 0,
        };
        patcher.borrow_list();
        patcher
    }

    fn borrow_list(&mut self) {
        let list = CHECKED.load(Acquire);
        if !list.is_null() {
            // SAFETY: that many entries are initialised, and the lock makes this their only user.
            self.checked =
                unsafe { core::slice::from_raw_parts_mut(list, CHECKED_COUNT.load(Relaxed)) };
        }
    }

    /// Takes in the recorder's list as it is now.
    pub fn new(control: &'a Control) -> Self {
        let mut patcher = Self::lock(Some(&control.reply.unwritable));
        let count = SITES.min(control.patch_count.load(Acquire) as usize);
        if let Err(why) = patcher.grow(count) {
            why.count_in(&control.reply.unwritable);
        }
        for (known, word) in patcher.checked.iter_mut().zip(&control.patches) {
            let patch = Patch::unpack(word.load(Relaxed));
            match known {
                Some(known) => known.patch.mute_level = patch.mute_level,
                None => *known = check(patch),
            }
        }
        patcher
    }

    fn grow(&mut self, count: usize) -> sys::Result<()> {
        if CHECKED.load(Relaxed).is_null() {
            CHECKED.store(
                sys::map(SITES * size_of::<Option<CheckedPatch>>())? as *mut _,
                Release,
            );
        }
        for index in self.checked.len()..count {
            // SAFETY: the mapping has room for `SITES` entries.
            unsafe { CHECKED.load(Relaxed).add(index).write(None) };
        }
        CHECKED_COUNT.fetch_max(count, Release);
        self.borrow_list();
        Ok(())
    }

    /// Brings back the calls that are recorded at `level`.
    pub fn restore(&mut self, level: u32) {
        self.apply(|mute_level| (mute_level <= level).then_some(false));
    }

    /// Patches out the calls that are not recorded at `level`.
    pub fn mute(&mut self, level: u32) {
        self.apply(|mute_level| (mute_level > level).then_some(true));
    }

    /// `wanted` says, from a patch's mute level, whether it should be muted.
    fn apply(&mut self, wanted: impl Fn(u32) -> Option<bool>) {
        for index in 0..self.checked.len() {
            let Some(mut entry) = self.checked[index] else {
                continue;
            };
            let Some((_, load)) = modules::code(entry.patch.module) else {
                continue;
            };
            let was_muted = entry.muted && entry.load == load;
            if let Some(muted) = wanted(entry.patch.mute_level).filter(|&muted| muted != was_muted)
                && self.make_writable(entry.patch.module)
            {
                // A fork may come between any two of these, so the list errs towards "muted".
                entry.muted = true;
                entry.load = load;
                self.checked[index] = Some(entry);
                // SAFETY: proven at this address, in a module that is loaded and now writable.
                unsafe { entry.instruction.write(entry.patch.address as usize, muted) };
                self.checked[index] = Some(CheckedPatch { muted, ..entry });
            }
        }
    }

    fn make_writable(&mut self, module: u16) -> bool {
        let known = self
            .modules
            .iter()
            .take(self.module_count)
            .find(|code| code.module == module);
        if let Some(code) = known {
            return code.is_writable;
        }
        if self.module_count == self.modules.len() {
            self.protect_again();
        }
        let addresses = self
            .checked
            .iter()
            .flatten()
            .filter(|entry| entry.patch.module == module);
        let addresses = addresses.map(|entry| entry.patch.address as usize);
        let extent = addresses.clone().min().unwrap_or(0)..addresses.max().unwrap_or(0) + 1;
        // SAFETY: this only adds a right.
        let result = unsafe { sys::protect(&extent, sys::READ | sys::WRITE | sys::EXECUTE) };
        if let (Err(why), Some(failures)) = (result, self.failures) {
            why.count_in(failures);
        }
        self.modules[self.module_count] = ModuleCode {
            module,
            addresses: extent,
            is_writable: result.is_ok(),
        };
        self.module_count += 1;
        result.is_ok()
    }

    fn protect_again(&mut self) {
        for code in self
            .modules
            .iter()
            .take(self.module_count)
            .filter(|code| code.is_writable)
        {
            // SAFETY: the loader maps code with these rights.
            let _ = unsafe { sys::protect(&code.addresses, sys::READ | sys::EXECUTE) };
        }
        self.module_count = 0;
    }
}

impl Drop for Patcher<'_> {
    fn drop(&mut self) {
        self.protect_again();
        PROCESS.code_users.store(0, SeqCst);
    }
}

fn check(patch: Patch) -> Option<CheckedPatch> {
    let (code, load) = modules::code(patch.module)?;
    // SAFETY: the module is loaded, and the recorder found the instruction by decoding its file.
    let instruction = unsafe { Instruction::recognise(patch.address as usize, &code) }?;
    Some(CheckedPatch {
        patch,
        instruction,
        muted: false,
        load,
    })
}
