//! Samples each thread on a timer of its CPU time, where perf events are denied.
//!
//! The handler copies the registers and the top of the stack, and the recorder unwinds. The signal
//! is `SIGURG`, which few programs use, and which is ignored if one arrives after `exec`.

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use super::arch::{self, number};
use super::process::PROCESS;
use super::session::{self, Answer, Patience};
use super::{loader, seccomp, signal_stack, sys, thread};
use crate::abi::{SAMPLES_MAGIC, SampleSlot, Samples, slot};

const SIGURG: c_int = 23;
const SIG_IGN: usize = 1;
/// Without these the handler can neither return nor copy a stack.
const HANDLER_CALLS: [usize; 2] = [number::SIGRETURN, number::SIGPROCMASK];

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

#[derive(Default)]
#[repr(C)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

/// The start of a timer's `siginfo_t`.
#[repr(C)]
struct Signal {
    number_and_error: [c_int; 2],
    code: c_int,
    padding: c_int,
    timer: u32,
    overruns: u32,
}

unsafe extern "C" {
    safe fn sigaction(signal: c_int, action: Option<&Action>, old: Option<&mut Action>) -> c_int;
}

static PTHREAD_CREATE: AtomicUsize = AtomicUsize::new(0);
static TIMER_KEY: AtomicU32 = AtomicU32::new(0);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static MAIN_STACK_TOP: AtomicUsize = AtomicUsize::new(0);

/// This image's samples. It is made at the first signal, so a short-lived process pays nothing.
pub struct Buffer {
    samples: AtomicPtr<Samples>,
    segment: AtomicU32,
    is_claimed: AtomicBool,
    has_new_code: AtomicBool,
}

impl Buffer {
    pub fn note_new_code(&self) {
        self.has_new_code.store(true, Relaxed);
    }

    /// The memory that the samples take. It is made now, if the timer runs.
    pub fn addresses(&self) -> Range<usize> {
        match is_running().then(|| self.get()).flatten() {
            Some(samples) => {
                let start = &raw const *samples as usize;
                start..start + size_of::<Samples>().next_multiple_of(arch::PAGE)
            }
            None => 0..0,
        }
    }

    fn get(&self) -> Option<&'static Samples> {
        if !self.is_claimed.swap(true, SeqCst) && session::join().is_some() {
            let _ = self
                .create()
                .inspect_err(|&why| session::report_refusal(why));
        }
        // SAFETY: null, or a segment that stays mapped.
        let samples = unsafe { self.samples.load(Acquire).as_ref() }?;
        if self.has_new_code.swap(false, Relaxed) {
            let _ = session::announce(self.segment.load(Relaxed), Patience::Full);
        }
        Some(samples)
    }

    fn create(&self) -> sys::Result<()> {
        let segment = sys::create_segment(size_of::<Samples>())?;
        sys::keep_from_children(segment.address, size_of::<Samples>());
        // SAFETY: a zeroed segment of that size.
        let samples = unsafe { &*(segment.address as *const Samples) };
        session::sign(&samples.header, SAMPLES_MAGIC);
        self.has_new_code.store(false, Relaxed);
        let answer = session::announce(segment.id, Patience::Full);
        if !matches!(answer, Ok(Answer::Pending)) {
            sys::release_segment(segment.id);
        }
        answer?;
        self.segment.store(segment.id, Relaxed);
        self.samples.store(segment.address as *mut Samples, Release);
        Ok(())
    }
}

pub fn start(main_stack_top: usize) {
    const INFO_ON_STACK_RESTART: c_int = 0x1800_0004;
    if session::timer_ns().is_none() {
        return;
    }
    seccomp::notice_unknown_filters();
    let mut key = 0;
    if HANDLER_CALLS.into_iter().all(seccomp::allows)
        && seccomp::allows(number::SIGACTION)
        && PROCESS.prepare_for_forks().is_ok()
        && loader::pthread_key_create(&mut key, disarm) == 0
    {
        TIMER_KEY.store(key, Relaxed);
        MAIN_STACK_TOP.store(main_stack_top, Relaxed);
        signal_stack::prepare();
        let action = Action {
            handler: on_signal as *const () as usize,
            mask: [u64::MAX; 16],
            flags: INFO_ON_STACK_RESTART,
            restorer: 0,
        };
        sigaction(SIGURG, Some(&action), None);
        IS_RUNNING.store(true, Relaxed);
        arm();
    }
}

pub fn is_running() -> bool {
    IS_RUNNING.load(Relaxed)
}

/// Runs before a seccomp filter is installed. Stops the sampling if the handler would be punished.
pub fn prepare_for_filter(is_punished: impl Fn(usize) -> bool) {
    if !is_running() {
        return;
    }
    PROCESS.timer.get();
    if HANDLER_CALLS.into_iter().any(is_punished) {
        IS_RUNNING.store(false, Relaxed);
        let mut action = Action::default();
        sigaction(SIGURG, None, Some(&mut action));
        if action.handler == on_signal as *const () as usize {
            action.handler = SIG_IGN;
            sigaction(SIGURG, Some(&action), None);
        }
        if let Some(session) = session::joined() {
            session.stopped_timers.fetch_add(1, Relaxed);
        }
    }
}

/// Starts this thread's timer, if there are to be any.
pub fn arm() {
    if is_running()
        && let Some(ns) = session::timer_ns()
    {
        let key = TIMER_KEY.load(Relaxed);
        let timer = sys::start_timer(SIGURG as usize, ns);
        loader::pthread_setspecific(key, timer.map_or(0, |timer| timer as usize + 1));
    }
}

extern "C" fn disarm(timer_plus_one: *mut c_void) {
    sys::delete_timer(timer_plus_one as u32 - 1);
    thread::current().signal_stack.free();
}

/// # Safety
/// As for the C library's `pthread_create`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: usize,
    attributes: usize,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    extern "C" fn begin(page: *mut c_void) -> *mut c_void {
        // SAFETY: the page was filled in below, and only this thread has it now.
        let (routine, argument) = unsafe {
            let start_routine = page.cast::<(Routine, *mut c_void)>().read();
            sys::unmap(page as usize, arch::PAGE);
            start_routine
        };
        arm();
        routine(argument)
    }
    // SAFETY: the symbol has this type, the page is new, and the rest is the caller's promise.
    unsafe {
        let real: unsafe extern "C" fn(usize, usize, Routine, *mut c_void) -> c_int =
            core::mem::transmute(loader::next_symbol(&PTHREAD_CREATE, c"pthread_create"));
        let Some(page) = is_running().then(|| sys::map(arch::PAGE).ok()).flatten() else {
            return real(thread, attributes, routine, argument);
        };
        (page as *mut (Routine, *mut c_void)).write((routine, argument));
        let error = real(thread, attributes, begin, page as *mut c_void);
        if error != 0 {
            sys::unmap(page, arch::PAGE);
        }
        error
    }
}

extern "C" fn on_signal(_: c_int, signal: &Signal, context: &arch::Context) {
    const FROM_TIMER: c_int = -2;
    let time = loader::kernel_time();
    if signal.code != FROM_TIMER {
        return;
    }
    let Some(samples) = PROCESS.timer.get() else {
        return;
    };
    if !session::session_lives() {
        return;
    }
    let claim = |(_, state): &(&SampleSlot, &AtomicU32)| {
        state
            .compare_exchange(slot::FREE, slot::TAKEN, Acquire, Relaxed)
            .is_ok()
    };
    let Some((sample, state)) = samples.slots.iter().zip(&samples.states).find(claim) else {
        samples.dropped.fetch_add(1, Relaxed);
        return;
    };
    let registers = arch::registers(context);
    sample.time.store(time, Relaxed);
    sample.tid.store(thread::id(), Relaxed);
    sample
        .periods
        .store(signal.overruns.saturating_add(1), Relaxed);
    let name = sys::thread_name().unwrap_or_default();
    for (to, word) in sample.name.iter().zip(name) {
        to.store(word, Relaxed);
    }
    for (to, word) in sample.registers.iter().zip(registers) {
        to.store(word, Relaxed);
    }
    let stack_words = copy_stack(registers[arch::STACK_REGISTER] as usize, sample);
    sample.stack_words.store(stack_words as u64, Relaxed);
    state.store(slot::FULL, Release);
}

/// Returns the number of words. A coroutine's stack may end anywhere, so each page is tried first.
fn copy_stack(start: usize, sample: &SampleSlot) -> usize {
    let top = [arch::thread_pointer(), MAIN_STACK_TOP.load(Relaxed)]
        .into_iter()
        .filter(|&top| top > start)
        .min();
    let addresses = (start & !7..top.unwrap_or(usize::MAX)).step_by(8);
    let readable = addresses.take_while(|&address| {
        (address > start && address % arch::PAGE != 0) || sys::is_readable(address) == Some(true)
    });
    let mut words = 0;
    for (to, address) in sample.stack.iter().zip(readable) {
        // SAFETY: the word is aligned, in a page that can be read.
        let word = unsafe { (address as *const u64).read_volatile() };
        to.store(word, Relaxed);
        words += 1;
    }
    words
}
