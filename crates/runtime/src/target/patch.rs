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
struct Proven {
    patch: Patch,
    instruction: Instruction,
    muted: bool,
    /// Which load of the module `muted` speaks of.
    load: u32,
}

/// Parallel to `Control::patches`, but private, so that a forked child knows what it inherited.
static PROVEN: AtomicPtr<Option<Proven>> = AtomicPtr::new(core::ptr::null_mut());
static PROVEN_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Runs `unload` while no code is being patched, and keeps patching off until it returns.
pub fn hold_off<T>(unload: impl FnOnce() -> T) -> T {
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
    if PROVEN_COUNT.load(Relaxed) > 0 {
        Patcher::lock(None).apply(|_| Some(false));
        PROVEN_COUNT.store(0, Relaxed);
    }
}

/// The right to change code. What it made writable is read-only again once it is dropped.
pub struct Patcher<'a> {
    failures: Option<&'a Failures>,
    proven: &'static mut [Option<Proven>],
    /// For each module that was to be changed, the span of its patches, and whether it became writable.
    spans: [(u16, Range<usize>, bool); 256],
    span_count: usize,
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
            proven: &mut [],
            spans: [const { (0, 0..0, false) }; 256],
            span_count: 0,
        };
        patcher.borrow_list();
        patcher
    }

    fn borrow_list(&mut self) {
        let list = PROVEN.load(Acquire);
        if !list.is_null() {
            // SAFETY: that many entries are initialised, and the lock makes this their only user.
            self.proven =
                unsafe { core::slice::from_raw_parts_mut(list, PROVEN_COUNT.load(Relaxed)) };
        }
    }

    /// Takes in the recorder's list as it is now.
    pub fn new(control: &'a Control) -> Self {
        let mut patcher = Self::lock(Some(&control.reply.unwritable));
        let count = SITES.min(control.patch_count.load(Acquire) as usize);
        if let Err(why) = patcher.grow(count) {
            why.count_in(&control.reply.unwritable);
        }
        for (known, word) in patcher.proven.iter_mut().zip(&control.patches) {
            let patch = Patch::unpack(word.load(Relaxed));
            match known {
                Some(known) => known.patch.rank = patch.rank,
                None => *known = prove(patch),
            }
        }
        patcher
    }

    fn grow(&mut self, count: usize) -> sys::Result<()> {
        if PROVEN.load(Relaxed).is_null() {
            PROVEN.store(
                sys::map(SITES * size_of::<Option<Proven>>())? as *mut _,
                Release,
            );
        }
        for index in self.proven.len()..count {
            // SAFETY: the mapping has room for `SITES` entries.
            unsafe { PROVEN.load(Relaxed).add(index).write(None) };
        }
        PROVEN_COUNT.fetch_max(count, Release);
        self.borrow_list();
        Ok(())
    }

    /// Brings back the calls that are recorded at `level`.
    pub fn restore(&mut self, level: u32) {
        self.apply(|rank| (rank <= level).then_some(false));
    }

    /// Patches out the calls that are not recorded at `level`.
    pub fn mute(&mut self, level: u32) {
        self.apply(|rank| (rank > level).then_some(true));
    }

    /// `wanted` says, from a patch's rank, whether it should be muted.
    fn apply(&mut self, wanted: impl Fn(u32) -> Option<bool>) {
        for index in 0..self.proven.len() {
            let Some(mut entry) = self.proven[index] else {
                continue;
            };
            let Some((_, load)) = modules::code(entry.patch.module) else {
                continue;
            };
            let was_muted = entry.muted && entry.load == load;
            if let Some(muted) = wanted(entry.patch.rank).filter(|&muted| muted != was_muted)
                && self.make_writable(entry.patch.module)
            {
                // A fork may come between any two of these, so the list errs towards "muted".
                (entry.muted, entry.load) = (true, load);
                self.proven[index] = Some(entry);
                // SAFETY: proven at this address, in a module that is loaded and now writable.
                unsafe { entry.instruction.write(entry.patch.address as usize, muted) };
                self.proven[index] = Some(Proven { muted, ..entry });
            }
        }
    }

    fn make_writable(&mut self, module: u16) -> bool {
        let known = self
            .spans
            .iter()
            .take(self.span_count)
            .find(|span| span.0 == module);
        if let Some((_, _, writable)) = known {
            return *writable;
        }
        if self.span_count == self.spans.len() {
            self.protect_again();
        }
        let addresses = self
            .proven
            .iter()
            .flatten()
            .filter(|entry| entry.patch.module == module);
        let addresses = addresses.map(|entry| entry.patch.address as usize);
        let span = addresses.clone().min().unwrap_or(0)..addresses.max().unwrap_or(0) + 1;
        // SAFETY: this only adds a right.
        let result = unsafe { sys::protect(&span, sys::READ | sys::WRITE | sys::EXECUTE) };
        if let (Err(why), Some(failures)) = (result, self.failures) {
            why.count_in(failures);
        }
        self.spans[self.span_count] = (module, span, result.is_ok());
        self.span_count += 1;
        result.is_ok()
    }

    fn protect_again(&mut self) {
        for (_, span, _) in self
            .spans
            .iter()
            .take(self.span_count)
            .filter(|span| span.2)
        {
            // SAFETY: the loader maps code with these rights.
            let _ = unsafe { sys::protect(span, sys::READ | sys::EXECUTE) };
        }
        self.span_count = 0;
    }
}

impl Drop for Patcher<'_> {
    fn drop(&mut self) {
        self.protect_again();
        PROCESS.code_users.store(0, SeqCst);
    }
}

fn prove(patch: Patch) -> Option<Proven> {
    let (code, load) = modules::code(patch.module)?;
    // SAFETY: the module is loaded, and the recorder found the instruction by decoding its file.
    let instruction = unsafe { Instruction::recognise(patch.address as usize, &code) }?;
    Some(Proven {
        patch,
        instruction,
        muted: false,
        load,
    })
}
