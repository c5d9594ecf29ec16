//! What the runtime knows of this process image. A forked child starts again with a segment of its own.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::session::{self, Patience};
use super::sys::{self, Errno};
use super::{arch, loader, modules, pool, seccomp, thread, timer};
use crate::abi::{CONTROL_MAGIC, Layout, Memory, Mode, Patch, Record, Session, level};

const NEW: u32 = 0;
const CONNECTED: u32 = 1;
/// Also the state while the process is connecting.
pub const UNCONNECTED: u32 = 2;

/// Has a page of its own, which the kernel wipes in a forked child.
#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
pub struct Process {
    pub state: AtomicU32,
    /// Turns a hook's return address into its home slot's index times [`Record::SITE_STEP`].
    pub site_mask: AtomicU32,
    /// The address of the table of sites, or 0 while the process is not connected.
    pub sites: AtomicUsize,
    segment: AtomicU32,
    /// Whether the segment is to end with its last user. Until then it waits for the recorder.
    is_segment_released: AtomicBool,
    pub timer: timer::Buffer,
}

const _: () = assert!(size_of::<Process>() == align_of::<Process>());

// SAFETY: zeroes are valid for every field.
pub static PROCESS: Process = unsafe { core::mem::zeroed() };

/// Where the segment is mapped, or 0. These survive `fork`, so a child finds its parent's segment.
static ADDRESS: AtomicUsize = AtomicUsize::new(0);
static HALVINGS: AtomicU32 = AtomicU32::new(0);
/// The latest generation of any ancestor, whose ring the forking thread may still name.
static INHERITED_GENERATION: AtomicU32 = AtomicU32::new(0);

fn mapped_memory() -> Option<Memory<'static>> {
    let address = ADDRESS.load(Acquire);
    let layout = Layout::new(HALVINGS.load(Relaxed));
    // SAFETY: only a forked child unmaps the segment, while it has one thread. `pool` keeps to the
    // blocks that are still mapped.
    (address != 0).then(|| unsafe { Memory::new(address, layout, Memory::padding_at(address)) })
}

impl Process {
    pub fn prepare_for_forks(&self) -> sys::Result<()> {
        // SAFETY: zeroes are this page's first state.
        unsafe { sys::wipe_on_fork(&raw const *self as usize, size_of::<Self>()) }
    }

    /// The process's own segment, if it has one.
    pub fn memory(&self) -> Option<Memory<'static>> {
        (self.state.load(Acquire) == CONNECTED).then(mapped_memory)?
    }

    /// Makes the process's segment and shows it to the recorder, unless that has been tried.
    #[cold]
    pub fn connect(&self, patience: Patience) {
        let is_first = self
            .state
            .compare_exchange(NEW, UNCONNECTED, SeqCst, Relaxed)
            .is_ok();
        if !is_first {
            return;
        }
        let parent = mapped_memory();
        if let Some(parent) = parent {
            session::follow_attached_recorder(parent.control());
            seccomp::notice_unknown_filters();
            let mode = Mode::unpack(parent.control().mode.word.load(Relaxed));
            INHERITED_GENERATION.store(mode.generation, Relaxed);
        }
        let session = session::join();
        let mut memory = None;
        if session.is_some() || session::is_attachable() {
            memory = self
                .create_segment(session, parent)
                .inspect_err(|&why| session::report_refusal(why))
                .ok();
        }
        if let Some(memory) = memory {
            HALVINGS.store(memory.layout().halvings(), Relaxed);
        }
        ADDRESS.store(memory.map_or(0, Memory::address), Release);
        if let Some(parent) = parent {
            // SAFETY: this child has one thread, whose ring there is of an earlier generation.
            unsafe { sys::detach_segment(parent.address()) };
        }
        let Some(memory) = memory else { return };

        let site_mask = (memory.layout().sites() as u32 - 1) * Record::SITE_STEP;
        self.site_mask.store(site_mask, Relaxed);
        self.sites.store(memory.sites().as_ptr() as usize, Release);
        self.state.store(CONNECTED, Release);
        if session.is_some() {
            self.show_to_recorder(memory, patience);
        } else {
            self.release_segment();
        }
    }

    #[inline(never)]
    fn create_segment(
        &self,
        session: Option<&Session>,
        parent: Option<Memory>,
    ) -> sys::Result<Memory<'static>> {
        self.prepare_for_forks()?;
        let mut layout = Layout::for_address_space(sys::limit(sys::RLIMIT_AS));
        // `kernel.shmmax` or strict overcommit may allow only a smaller segment.
        let segment = loop {
            match sys::create_segment(layout.bytes()) {
                Err(Errno::NO_MEMORY | Errno::INVALID)
                    if layout.halvings() < Layout::MAX_HALVINGS =>
                {
                    layout = Layout::new(layout.halvings() + 1);
                }
                result => break result?,
            }
        };
        self.segment.store(segment.id, Relaxed);
        let padding = Memory::padding_at(segment.address);
        // SAFETY: the new segment has that size.
        let memory = unsafe { Memory::new(segment.address, layout, padding) };

        let control = memory.control();
        control.halvings.store(layout.halvings(), Relaxed);
        control.padding.store(padding, Relaxed);
        control.pid.store(sys::process_id(), Relaxed);
        control
            .is_attachable
            .store(session::is_attachable().into(), Relaxed);
        control.began_ns.store(loader::kernel_time(), Relaxed);
        for (word, hook) in control.hooks.iter().zip(arch::HOOKS) {
            word.store(hook as usize as u64, Relaxed);
        }
        let command_bytes = sys::read_file(c"/proc/self/cmdline", &control.command);
        control.command_bytes.store(command_bytes as u32, Relaxed);
        pool::start(memory);
        thread::learn_own_id();
        modules::publish_instrumented(memory);

        let mut mode = Mode {
            generation: INHERITED_GENERATION.load(Relaxed).wrapping_add(1),
            epoch: 0,
            level: level::DORMANT,
        };
        if let Some(parent) = parent {
            inherit_patches(memory, parent);
        }
        if let Some(session) = session {
            control.settings.copy_from(&session.settings);
            for (word, number) in control.session.iter().zip(session::address()) {
                word.store(number, Relaxed);
            }
            // With some of its hooks patched out, the process stays dormant until they are back.
            if control.patch_count.load(Relaxed) == 0 {
                mode.level = session.level.load(Relaxed);
            }
        }
        control.mode.word.store(mode.pack(), Relaxed);
        session::sign(&control.header, CONTROL_MAGIC);
        Ok(memory)
    }

    fn show_to_recorder(&self, memory: Memory, mut patience: Patience) {
        let control = memory.control();
        let has_patches = control.patch_count.load(Relaxed) > 0;
        if patience == Patience::IfNeeded && !has_patches {
            patience = Patience::None;
        }
        session::allow_recorder_to_patch();
        match session::announce(self.segment.load(Relaxed), patience) {
            Ok(session::Answer::Accepted) => self.release_segment(),
            Ok(session::Answer::Pending) => control.ran_patched.store(has_patches.into(), Relaxed),
            Err(why) => {
                session::report_refusal(why);
                self.release_segment();
                self.go_dormant(Mode::unpack(control.mode.word.load(Relaxed)));
            }
        }
    }

    /// Has the recorder open the files of newly published modules, which may soon be deleted.
    pub fn announce_modules(&self) {
        let _ = session::announce(self.segment.load(Relaxed), Patience::Full);
    }

    /// Lets the segment end with its last user. A recorder does the same when it accepts the segment.
    pub fn release_segment(&self) {
        if !self.is_segment_released.swap(true, Relaxed) {
            sys::release_segment(self.segment.load(Relaxed));
        }
    }

    /// Makes every hook return at once, whatever a recorder asks for, and tells the recorder.
    pub fn stop_for_good(&self) {
        if self.state.swap(UNCONNECTED, SeqCst) == CONNECTED {
            self.sites.store(0, SeqCst);
            session::report_refusal(Errno::FILTERED);
        }
    }

    /// Stops recording, unless a recorder has changed the mode from `current` meanwhile.
    pub fn go_dormant(&self, current: Mode) {
        if let Some(memory) = self.memory() {
            let dormant = Mode {
                level: level::DORMANT,
                ..current
            };
            let word = &memory.control().mode.word;
            let _ = word.compare_exchange(current.pack(), dormant.pack(), Relaxed, Relaxed);
        }
    }
}

/// A child has its parent's code, with the parent's patches.
fn inherit_patches(child: Memory, parent: Memory) {
    let listed = parent.control().patch_count.load(Acquire) as usize;
    let mut count = 0;
    for (to, from) in child.patches().iter().zip(parent.patches()).take(listed) {
        let word = from.load(Relaxed);
        to.store(word, Relaxed);
        modules::publish(child, Patch::unpack(word).module);
        count += 1;
    }
    child.control().patch_count.store(count, Relaxed);
}

pub fn uses_kernel_clock(memory: Memory) -> bool {
    memory.control().settings.kernel_clock.load(Relaxed) != 0
}

/// The time in ticks.
#[inline(always)]
pub fn now(memory: Memory) -> u64 {
    if uses_kernel_clock(memory) {
        loader::kernel_time()
    } else {
        arch::cycles()
    }
}
