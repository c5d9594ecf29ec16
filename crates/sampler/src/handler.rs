//! The signal handler, which unwinds the interrupted thread's stack and counts it. The handler
//! never allocates or locks.
//!
//! The signal is `SIGURG`, which few programs use and which is ignored by default. A pending
//! `SIGPROF` would kill a program that `exec` has just started.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use taillight_symbols::unwind::register::{INSTRUCTION, STACK};
use taillight_symbols::unwind::{Registers, Rule, registers_of_signal};

use crate::code::{Code, Module};
use crate::memory::Extents;
use crate::{CallStack, StaticHashMap};

pub const SIGNAL: c_int = libc::SIGURG;
/// The `sigval` that marks a signal as coming from one of the sampler's timers.
pub const TIMER_VALUE: usize = 0x7a11;
/// The `si_code` of a signal from a perf event.
const POLL_IN: c_int = 1;
const CAPACITY: usize = 1 << 16;
/// In a fuller map, probing would take long.
const MOST_STACKS: usize = CAPACITY / 8 * 7;

/// Everything that the handler reads and writes, allocated before sampling starts.
pub struct SampleState {
    pub stacks: StaticHashMap<CallStack, u64, CAPACITY>,
    pub code: Code,
    /// The most frames to keep of a stack.
    pub depth: AtomicUsize,
    pub samples: AtomicU64,
    pub dropped: AtomicU64,
    extents: Extents,
    /// The fallback rules for code that has no unwind information.
    by_frame_pointer: Rule,
    at_entry: Rule,
}

/// The running sampler's state, or null.
static ACTIVE: AtomicPtr<SampleState> = AtomicPtr::new(std::ptr::null_mut());
/// The pid of the process in which a sampler runs, or 0. A forked child finds its parent's pid
/// here.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The number of threads that are in the handler.
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// The address of the program's own handler for the signal, or `SIG_DFL` or `SIG_IGN`.
static PREVIOUS: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

thread_local! {
    /// Whether the thread is in the program's own handler, called from the sampler's.
    static IS_PASSING_ON: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl SampleState {
    pub fn new() -> Self {
        Self {
            stacks: StaticHashMap::new(),
            code: Code::new(),
            depth: AtomicUsize::new(0),
            samples: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            extents: Extents::new(),
            by_frame_pointer: Rule::by_frame_pointer(),
            at_entry: Rule::at_entry(),
        }
    }

    fn unwind(&self, mut registers: Registers, stack: &mut CallStack) {
        let memory = self.extents.stack_at(registers[STACK]);
        let mut spare = None;
        let mut module: Option<&Module> = None;
        // Whether the address is an interrupted instruction. Otherwise it is a return address,
        // and the byte before it is looked up, which belongs to the call.
        let mut is_exact = true;
        for depth in 0..self.depth.load(Relaxed) {
            let address = registers[INSTRUCTION].wrapping_sub((!is_exact).into());
            module = module
                .filter(|module| module.addresses.contains(&address))
                .or_else(|| self.code.find(address));
            if module.is_some() || is_exact {
                stack.push(registers[INSTRUCTION]);
            }
            let Some(module) = module else { return };
            let rule = self.code.rule(module, address, depth == 0, &mut spare);
            let rule = rule.unwrap_or(if is_exact {
                &self.at_entry
            } else {
                &self.by_frame_pointer
            });
            if rule.step(&mut registers, &memory).is_err() {
                return;
            }
            is_exact = rule.is_signal_frame;
        }
    }

    fn count(&self, registers: Registers, samples: u64) {
        let mut stack = CallStack::new();
        self.unwind(registers, &mut stack);
        let has_room = self.stacks.len() < MOST_STACKS || self.stacks.find(&stack).is_some();
        let is_counted = has_room && self.stacks.increment(&stack, samples).is_ok();
        let counter = if is_counted {
            &self.samples
        } else {
            &self.dropped
        };
        counter.fetch_add(samples, Relaxed);
    }
}

/// # Safety
/// Only the kernel calls this.
unsafe extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a `siginfo_t` and a `ucontext_t`. The state lives while `BUSY` counts this call.
    unsafe {
        let samples = match (*info).si_code {
            POLL_IN => 1,
            libc::SI_TIMER if (*info).si_value().sival_ptr as usize == TIMER_VALUE => {
                1 + (*info).si_overrun() as u64
            }
            _ => return pass_on(signal, info, context),
        };
        let errno = *libc::__errno_location();
        BUSY.fetch_add(1, SeqCst);
        if let Some(state) = ACTIVE.load(SeqCst).as_ref() {
            state.count(registers_of_signal(&*context.cast()), samples);
        }
        BUSY.fetch_sub(1, SeqCst);
        *libc::__errno_location() = errno;
    }
}

/// Calls the program's own handler, if it has one, for a signal that is not the sampler's.
///
/// # Safety
/// As for [`on_signal`].
unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let handler = PREVIOUS.load(SeqCst);
    // A handler that was installed over the sampler's may call the sampler's in turn.
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&handler) || IS_PASSING_ON.replace(true) {
        return;
    }
    // SAFETY: it is the program's handler. One that takes only the signal ignores the other registers.
    unsafe {
        std::mem::transmute::<usize, unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(
            handler,
        )(signal, info, context)
    };
    IS_PASSING_ON.set(false);
}

/// Directs samples to one [`SampleState`] until it is dropped. The handler is never uninstalled,
/// since a signal may still be pending.
pub struct Listener {
    state: Arc<SampleState>,
}

impl Listener {
    /// Installs the handler. `None` if this process already has a listener.
    pub fn start(state: Arc<SampleState>) -> Option<Self> {
        match OWNER.swap(std::process::id(), SeqCst) {
            0 => {}
            owner if owner == std::process::id() => return None,
            // A forked child: the parent's threads that were in the handler do not exist here.
            _ => BUSY.store(0, SeqCst),
        }
        // SAFETY: zeroes are a valid action, and the handler has the type that the flags say.
        unsafe {
            let [mut action, mut previous] = [std::mem::zeroed::<libc::sigaction>(); 2];
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigfillset(&mut action.sa_mask);
            libc::sigaction(SIGNAL, &action, &mut previous);
            if previous.sa_sigaction != action.sa_sigaction {
                PREVIOUS.store(previous.sa_sigaction, SeqCst);
            }
        }
        ACTIVE.store(Arc::as_ptr(&state).cast_mut(), SeqCst);
        Some(Self { state })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = ACTIVE.compare_exchange(
            Arc::as_ptr(&self.state).cast_mut(),
            std::ptr::null_mut(),
            SeqCst,
            SeqCst,
        );
        while BUSY.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
        OWNER.store(0, SeqCst);
    }
}
