//! What the runtime knows of this process image. A forked child starts again from nothing.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize};

use super::sys::{self, Errno};
use super::thread::Thread;
use super::{agent, arch, loader, mailbox, patch, session, timer};
use crate::abi::{CONTROL_MAGIC, Control, Mode};

const NEW: u32 = 0;
const JOINING: u32 = 1;
const TRACED: u32 = 2;
pub const UNTRACED: u32 = 3;

/// Has a page of its own, which the kernel wipes in a forked child.
#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
pub struct Process {
    pub state: AtomicU32,
    /// Counts the recorders that it has had.
    pub generation: AtomicU32,
    control: AtomicPtr<Control>,
    /// The address of its table of sites, for the hooks.
    pub sites: AtomicUsize,
    pub control_segment: AtomicU32,
    kernel_clock: AtomicBool,
    mode: AtomicU32,
    /// The head of a list that only grows.
    pub threads: AtomicPtr<Thread>,
    /// Bytes in this process's rings.
    pub ring_bytes: AtomicUsize,
    pub agent_started: AtomicBool,
    /// How many threads are in `dlclose`, or -1 while code is being patched.
    pub code_users: AtomicI32,
    pub timer: timer::Buffer,
    pub mailbox_state: mailbox::MailboxState,
}

const _: () = assert!(size_of::<Process>() == align_of::<Process>());

// SAFETY: zeroes are valid for every field.
pub static PROCESS: Process = unsafe { core::mem::zeroed() };

impl Process {
    pub fn prepare_for_forks(&self) {
        // SAFETY: zeroes are this page's first state.
        unsafe { sys::wipe_on_fork(&raw const *self as usize, size_of::<Self>()) };
    }

    /// The control block, while the process is being traced.
    pub fn control(&self) -> Option<&'static Control> {
        // SAFETY: set before the state, and mapped for good.
        (self.state.load(Acquire) == TRACED).then(|| unsafe { &*self.control.load(Relaxed) })
    }

    /// The control block. The first call shows the process to the recorder.
    pub fn join(&self) -> Option<&'static Control> {
        if self.state.load(Acquire) < TRACED {
            self.join_once();
        }
        self.control()
    }

    #[cold]
    fn join_once(&self) {
        let _blocked = sys::SignalsBlocked::new();
        if self
            .state
            .compare_exchange(NEW, JOINING, SeqCst, SeqCst)
            .is_ok()
        {
            self.connect();
            if let Some(mailbox) = mailbox::get() {
                let _ = agent::start(&mailbox.cpus);
            }
            sys::wake(&self.state);
        }
        while self.state.load(Acquire) == JOINING {
            sys::wait(&self.state, JOINING, 1_000_000_000);
        }
    }

    /// Shows the process to the recorder, if there is one. No thread may be recording.
    pub fn connect(&self) {
        mailbox::read();
        let joined = session::join().is_some()
            && self
                .register()
                .inspect_err(|&why| session::report_refusal(why))
                .is_ok();
        if joined {
            patch::undo_inherited();
            self.generation.fetch_add(1, SeqCst);
            mailbox::get().inspect(|mailbox| mailbox.engaged.store(1, Release));
        }
        self.state
            .store(if joined { TRACED } else { UNTRACED }, Release);
    }

    fn register(&self) -> sys::Result<()> {
        // SAFETY: `control` is null, or an earlier control block.
        let (segment, address) = unsafe {
            sys::create_segment(size_of::<Control>(), self.control.load(Relaxed) as usize)
        }?;
        // SAFETY: a zeroed segment of that size, which stays mapped.
        let control = unsafe { &*(address as *const Control) };
        session::sign(&control.header, CONTROL_MAGIC);
        session::announce(segment)?;
        let settings = &control.settings;
        if settings.ring_bytes.load(Acquire) == 0 {
            return Err(Errno::NO_SUCH_PROCESS);
        }
        self.kernel_clock
            .store(settings.kernel_clock.load(Relaxed) != 0, Relaxed);
        self.mode
            .store(Mode::new(0, settings.level.load(Relaxed)).0, Relaxed);
        self.control_segment.store(segment, Relaxed);
        self.sites.store(control.sites.as_ptr() as usize, Relaxed);
        self.control.store(address as *mut Control, Relaxed);
        Ok(())
    }

    /// Stops tracing, until another recorder comes.
    pub fn stop(&self) {
        self.state.store(UNTRACED, SeqCst);
        self.interrupt_threads();
    }

    pub fn mode(&self) -> Mode {
        Mode(self.mode.load(SeqCst))
    }

    /// Each thread notes the new mode in its ring before it records anything else.
    pub fn set_mode(&self, mode: Mode) {
        self.mode.store(mode.0, SeqCst);
        self.interrupt_threads();
    }

    fn interrupt_threads(&self) {
        Thread::all().for_each(|thread| thread.writer.interrupt());
    }

    pub fn uses_kernel_clock(&self) -> bool {
        self.kernel_clock.load(Relaxed)
    }

    /// The time in ticks.
    pub fn now(&self) -> u64 {
        if self.uses_kernel_clock() {
            loader::kernel_time()
        } else {
            arch::cycles()
        }
    }
}
