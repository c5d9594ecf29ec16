//! What the runtime knows of this process image. A forked child starts again with a segment of its own.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::segment::{self, OwnSegment};
use super::session::{self, Patience};
use super::sys::{self, Errno};
use super::{arch, loader, modules, pool, seccomp, thread, timer};
use crate::abi::{CONTROL_MAGIC, Memory, Mode, Record, Session, level};

const NEW: u32 = 0;
const CONNECTED: u32 = 1;
/// Also the state while the process is connecting.
pub const UNCONNECTED: u32 = 2;

/// Has a page of its own, which the kernel wipes in a forked child.
#[repr(C)]
#[cfg_attr(target_arch = "x86_64", repr(align(4096)))]
#[cfg_attr(target_arch = "aarch64", repr(align(65536)))]
pub struct Process {
    /// An [`crate::abi::invitation`]. The recorder writes it, at the address of the whole.
    pub invitation: AtomicU32,
    pub state: AtomicU32,
    /// Turns a hook's return address into its home slot's index times [`Record::SITE_STEP`].
    pub site_mask: AtomicU32,
    /// The address of the table of sites, or 0 while the process is not connected.
    pub sites: AtomicUsize,
    /// The address of the stubs' states.
    pub stub_states: AtomicUsize,
    segment: AtomicU32,
    pub timer: timer::Buffer,
}

const _: () = assert!(size_of::<Process>() == align_of::<Process>());

// SAFETY: zeroes are valid for every field.
#[unsafe(export_name = "taillight_process")]
pub static PROCESS: Process = unsafe { core::mem::zeroed() };

/// The latest generation of any ancestor, whose ring the forking thread may still name.
static INHERITED_GENERATION: AtomicU32 = AtomicU32::new(0);

impl Process {
    pub fn prepare_for_forks(&self) -> sys::Result<()> {
        // SAFETY: zeroes are this page's first state.
        unsafe { sys::wipe_on_fork(&raw const *self as usize, size_of::<Self>()) }
    }

    /// The process's own segment, if it has one.
    pub fn memory(&self) -> Option<Memory<'static>> {
        (self.state.load(Acquire) == CONNECTED).then(segment::mapped)?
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
        if let Some(parent) = segment::mapped() {
            learn_from_parent(parent);
        }
        let session =
            session::join().filter(|session| session.level.load(Relaxed) != level::DORMANT);
        let mut created = None;
        if session.is_some() || session::is_attachable() {
            let result = self.prepare_for_forks().and_then(|()| segment::create());
            created = result.inspect_err(|&why| session::report_refusal(why)).ok();
        }
        let Some(OwnSegment { id, memory }) = created else {
            return segment::retire();
        };
        self.segment.store(id, Relaxed);
        fill_control(memory, session);

        let site_mask = (memory.layout().sites() as u32 - 1) * Record::SITE_STEP;
        self.site_mask.store(site_mask, Relaxed);
        let stub_states = memory.stub_states().as_ptr();
        self.stub_states.store(stub_states as usize, Relaxed);
        self.sites.store(memory.sites().as_ptr() as usize, Release);
        self.state.store(CONNECTED, Release);
        if session.is_some() {
            self.show_to_recorder(memory, patience);
        } else {
            self.release_segment();
        }
    }

    /// Lets go of the segment that a forked child has inherited. The child may still connect later.
    pub fn stay_unconnected(&self) {
        if (self
            .state
            .compare_exchange(NEW, UNCONNECTED, SeqCst, Relaxed))
        .is_ok()
        {
            if let Some(parent) = segment::mapped() {
                learn_from_parent(parent);
                segment::retire();
            }
            self.state.store(NEW, SeqCst);
        }
    }

    fn show_to_recorder(&self, memory: Memory, mut patience: Patience) {
        let control = memory.control();
        let is_recording =
            session::joined().is_some_and(|session| session.level.load(Relaxed) == level::NORMAL);
        let misses_calls = is_recording && control.patch_count.load(Relaxed) > 0;
        if patience == Patience::IfNeeded && !misses_calls {
            patience = Patience::None;
        }
        let awaits_patches = patience == Patience::ForPatches;
        control.awaits_patches.store(awaits_patches.into(), Relaxed);
        session::allow_recorder_to_patch();
        match session::announce(self.segment.load(Relaxed), patience) {
            Ok(session::Answer::Accepted) => self.release_segment(),
            Ok(session::Answer::Pending) => {
                control.ran_patched.store(misses_calls.into(), Relaxed);
                control.ran_unpatched.store(awaits_patches.into(), Relaxed);
            }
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

    /// Waits for the recorder to patch the code that has just been loaded.
    pub fn await_patches(&self, memory: Memory) {
        let control = memory.control();
        control.awaits_patches.store(1, Relaxed);
        let answer = session::announce(self.segment.load(Relaxed), Patience::ForPatches);
        if matches!(answer, Ok(session::Answer::Pending)) {
            control.ran_unpatched.store(1, Relaxed);
        }
    }

    /// Lets the segment end with its last user. A recorder does the same when it accepts the segment.
    fn release_segment(&self) {
        sys::release_segment(self.segment.load(Relaxed));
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

fn learn_from_parent(parent: Memory) {
    let control = parent.control();
    let mode = Mode::unpack(control.mode.word.load(Relaxed));
    INHERITED_GENERATION.store(mode.generation, Relaxed);
    // An unknown seccomp filter may kill the child for reading `/proc`. The count then stays raised,
    // which tells the recorder why the child died.
    control.children_looking.fetch_add(1, Relaxed);
    seccomp::notice_unknown_filters();
    control.children_looking.fetch_sub(1, Relaxed);
    session::follow_attached_recorder(control);
}

/// Describes the process in its new segment, and sets the mode that it starts in.
#[inline(never)]
fn fill_control(memory: Memory, session: Option<&Session>) {
    let control = memory.control();
    control.halvings.store(memory.layout().halvings(), Relaxed);
    control
        .padding
        .store(Memory::padding_at(memory.address()), Relaxed);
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
