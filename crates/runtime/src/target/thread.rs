//! Gives each thread a ring, and takes it back.
//!
//! An ended thread's ring goes to the next new thread, since making one takes milliseconds.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::counters::Counters;
use super::process::PROCESS;
use super::writer::Writer;
use super::{arch, loader, session, sys};
use crate::abi::{Control, marker};

/// Rings kept for threads yet to come.
const SPARE_RINGS: usize = 4;

/// Also what a wiped page reads as.
const VACANT: u32 = 0;
const IN_USE: u32 = 1;
/// Its thread is ending, but may call hooks until the kernel says that it is gone.
const LEAVING: u32 = 2;

/// A thread's state. It has a page of its own, which is wiped in a forked child and never unmapped.
#[repr(C)]
pub struct Thread {
    /// First, because the hooks take the thread's TLS word for a writer.
    pub writer: Writer,
    pub counters: Counters,
    state: AtomicU32,
    id: AtomicU32,
    /// The process's generation when the ring was opened.
    generation: AtomicU32,
    next: AtomicPtr<Thread>,
}

/// Stands for a thread that could get no ring.
// SAFETY: zeroes are valid for every field.
static REFUSED: Thread = unsafe { core::mem::zeroed() };

impl Thread {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: the list holds only pages that stay mapped.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        core::iter::successors(follow(&PROCESS.threads), move |thread| follow(&thread.next))
    }

    fn own() -> Option<&'static Self> {
        // SAFETY: the word is zero or was set by `take_ring`.
        let thread = unsafe { (arch::thread_slot() as *const Self).as_ref() };
        thread.filter(|thread| thread.state.load(Relaxed) != VACANT)
    }

    pub fn current(control: &Control) -> Option<&'static Self> {
        if arch::thread_slot() == &raw const REFUSED as usize {
            return None;
        }
        Self::own()
            .filter(|thread| thread.is_current())
            .or_else(|| Self::take_ring(control))
    }

    fn is_current(&self) -> bool {
        self.generation.load(Relaxed) == PROCESS.generation.load(Relaxed)
    }

    fn open(&self, control: &Control) -> sys::Result<&Self> {
        self.writer.open(control)?;
        self.generation
            .store(PROCESS.generation.load(Relaxed), Relaxed);
        Ok(self)
    }

    #[cold]
    fn take_ring(control: &Control) -> Option<&'static Self> {
        let (blocked, began) = (sys::SignalsBlocked::new(), PROCESS.now());
        // A signal handler may have got here first.
        if let Some(thread) = Self::own().filter(|thread| thread.is_current()) {
            return Some(thread);
        }
        let thread = Self::own()
            .or_else(|| {
                Self::all().find(|thread| {
                    thread.claim_if_ended(|it| !it.is_current() || it.writer.is_worth_reusing())
                })
            })
            .map_or_else(|| Self::with_new_ring(control), Ok)
            .and_then(|thread| {
                if thread.is_current() {
                    Ok(thread)
                } else {
                    thread.open(control)
                }
            })
            .inspect_err(|&why| session::report_refusal(why))
            .ok();
        arch::set_thread_slot(&raw const *thread.unwrap_or(&REFUSED) as usize);
        let thread = thread?;
        thread.counters.close();
        thread.id.store(sys::thread_id(), Relaxed);
        thread.writer.begin_thread(thread.id.load(Relaxed));
        thread
            .writer
            .note_delay(marker::SETUP, PROCESS.now().wrapping_sub(began));
        if !loader::call_at_thread_exit() {
            thread.state.store(LEAVING, Release);
        }
        drop(blocked);
        Some(thread)
    }

    fn claim_if_ended(&self, suits: impl Fn(&Self) -> bool) -> bool {
        if self.state.load(Acquire) != LEAVING {
            return false;
        }
        let id = self.id.load(Relaxed);
        // Taking the id is the claim, so that it cannot succeed against a later owner.
        if id == 0
            || !sys::thread_is_gone(id)
            || self.id.compare_exchange(id, 0, SeqCst, Relaxed).is_err()
        {
            return false;
        }
        let suits = suits(self);
        if suits {
            self.state.store(IN_USE, Release);
        } else {
            self.id.store(id, Release);
        }
        suits
    }

    fn with_new_ring(control: &Control) -> sys::Result<&'static Self> {
        let claim = |thread: &&Self| {
            thread
                .state
                .compare_exchange(VACANT, IN_USE, SeqCst, Relaxed)
                .is_ok()
        };
        let thread = Self::all().find(claim).map_or_else(Self::allocate, Ok)?;
        thread
            .open(control)
            .inspect_err(|_| thread.state.store(VACANT, Release))
    }

    fn allocate() -> sys::Result<&'static Self> {
        let address = sys::map(arch::PAGE)?;
        // SAFETY: a new zeroed page, for which zeroes are valid now and later.
        let thread = unsafe {
            sys::wipe_on_fork(address, arch::PAGE);
            &*(address as *const Self)
        };
        thread.state.store(IN_USE, Relaxed);
        let _ = PROCESS.threads.fetch_update(SeqCst, SeqCst, |head| {
            thread.next.store(head, Relaxed);
            Some(address as *mut Self)
        });
        Ok(thread)
    }

    /// Records the thread's name as it is now, and with `ends`, that the thread is ending.
    pub fn write_name(ends: bool) {
        let Some(thread) = Self::own() else { return };
        let _blocked = sys::SignalsBlocked::new();
        if PROCESS
            .control()
            .is_some_and(|control| thread.is_current() && thread.writer.make_room(control))
        {
            thread.writer.note_name();
            if ends {
                thread.writer.append(marker::LEAVE, 0);
            }
        }
        if ends {
            thread.state.store(LEAVING, Release);
            Self::free_surplus_rings();
        }
    }

    fn free_surplus_rings() {
        let leaving = Self::all().filter(|thread| thread.state.load(Relaxed) == LEAVING);
        for thread in leaving
            .skip(SPARE_RINGS)
            .filter(|thread| thread.claim_if_ended(|_| true))
        {
            thread.writer.close();
            thread.counters.close();
            thread.state.store(VACANT, Release);
        }
    }
}

/// The destructor of a thread-specific key, whose value counts the rounds of destructors.
pub extern "C" fn on_exit(round: *mut c_void) {
    // Wait a round, so that the program's own destructors run first.
    if round as usize > 1 || !loader::set_exit_round(2) {
        Thread::write_name(true);
    }
}
