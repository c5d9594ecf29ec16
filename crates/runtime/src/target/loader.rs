//! Where the dynamic loader and the C library call the runtime, and where it calls them.

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::process::{self, PROCESS};
use super::session::{self, Patience};
use super::status::Status;
use super::{limits, modules, seccomp, stubs, sys, thread, timer, unwind};
use crate::abi::{SESSION_VARIABLE, SessionVariable};

/// How long `dlclose` waits for a recorder that is writing one page of code. A recorder that takes
/// longer is assumed to be stopped.
const PATCHING_TIMEOUT_NS: u64 = 200_000_000;
const PATCHING_RECHECK_NS: u64 = 20_000;

type Callback = Option<extern "C" fn()>;

#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
unsafe extern "C" {
    static environ: *const *const c_char;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn pthread_atfork(prepare: Callback, parent: Callback, child: Callback) -> c_int;
    pub safe fn pthread_key_create(key: &mut c_uint, destroy: extern "C" fn(*mut c_void)) -> c_int;
    pub safe fn pthread_setspecific(key: c_uint, value: usize) -> c_int;
}

static STARTED: AtomicBool = AtomicBool::new(false);
static READY: AtomicBool = AtomicBool::new(false);
static PATCHES_ALL_CODE: AtomicBool = AtomicBool::new(false);
static EXIT_KEY: AtomicU32 = AtomicU32::new(u32::MAX);
static CLOCK_GETTIME: AtomicUsize = AtomicUsize::new(0);
static DLCLOSE: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = __gmon_start__;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = at_exit;

/// Each module's `_init` calls this, where it exists, before the module's constructors.
///
/// That gives notice of every load. Wrapping `dlopen` would too, but it breaks `$ORIGIN`.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    // A library that is linked with `-z initfirst`, as Valgrind's are, runs before the C library has set `environ`.
    // SAFETY: no other thread runs before the runtime has started.
    if !STARTED.load(SeqCst) && unsafe { environ }.is_null() {
        return;
    }
    if !STARTED.swap(true, SeqCst) {
        start();
    } else if is_ready() {
        thread::time_as_setup(|| follow_new_modules(PATCHES_ALL_CODE.load(Relaxed)));
        PROCESS.timer.note_new_code();
    }
}

/// A process connects once it has code that calls hooks or probes, or that the recorder wants to patch
/// before it runs. Until then it costs nothing.
fn follow_new_modules(wants_patches: bool) {
    let awaits_patches = modules::refresh() && wants_patches;
    match PROCESS.memory() {
        Some(memory) => {
            let has_new_hooks = modules::publish_instrumented(memory);
            if awaits_patches {
                PROCESS.await_patches(memory);
            } else if has_new_hooks {
                PROCESS.announce_modules();
            }
        }
        None if awaits_patches => {
            seccomp::notice_unknown_filters();
            PROCESS.connect(Patience::ForPatches);
        }
        None if modules::are_listed() => PROCESS.connect(Patience::Full),
        None => {}
    }
}

fn is_child_of(parent: u64) -> bool {
    parent != 0 && Status::read().number(b"\nPPid:\t").map(u64::from) == Some(parent)
}

fn start() {
    seccomp::find_real_functions();
    unwind::find_real_function();
    let Some(text) = variable(SESSION_VARIABLE) else {
        return;
    };
    let session_variable = SessionVariable::parse(text);
    session::configure(&session_variable);
    seccomp::configure(&session_variable, text);
    pthread_atfork(None, None, Some(in_forked_child));
    let mut key = 0;
    // glibc allocates when a key past the first 32 is set.
    if pthread_key_create(&mut key, thread::on_exit) == 0 && key < 32 {
        EXIT_KEY.store(key, Relaxed);
    }
    next_symbol(&CLOCK_GETTIME, c"clock_gettime");
    thread::prepare();
    READY.store(true, Release);
    stubs::HOST.is_ready.store(1, Release);
    let parent = session_variable.patched_parent;
    PATCHES_ALL_CODE.store(parent == SessionVariable::ANY_PARENT, Relaxed);
    let wants_patches = PATCHES_ALL_CODE.load(Relaxed) || is_child_of(parent);
    thread::time_as_setup(|| follow_new_modules(wants_patches));
    // SAFETY: no other thread runs yet. The first environment lies above the first stack frame.
    timer::start(unsafe { environ } as usize);
}

pub fn is_ready() -> bool {
    READY.load(Acquire)
}

extern "C" fn at_exit() {
    thread::note_last_name();
    if let Some(memory) = PROCESS.memory() {
        let exited = process::now(memory);
        memory.control().exited.store(exited, Release);
    }
    session::release_unaccepted_segments();
}

/// The child connects now, so that its first hook makes no system call.
extern "C" fn in_forked_child() {
    thread::forget_own_id();
    limits::forget_locking();
    session::release_unaccepted_segments();
    if modules::are_listed() {
        thread::time_as_setup(|| PROCESS.connect(Patience::IfNeeded));
    }
    timer::arm();
}

/// # Safety
/// As for the C library's `dlclose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the symbol has this type.
    let real: unsafe extern "C" fn(*mut c_void) -> c_int =
        unsafe { core::mem::transmute(next_symbol(&DLCLOSE, c"dlclose")) };
    if is_ready() {
        thread::time_as_setup(hold_off_patching);
    }
    // SAFETY: the caller's promise.
    let result = unsafe { real(handle) };
    if is_ready() {
        thread::time_as_setup(|| _ = modules::refresh());
    }
    if let Some(memory) = PROCESS.memory() {
        // A destructor may have forked, or connected the process, and the count is then 0.
        let unloading = &memory.control().unloading;
        let _ = unloading.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
    result
}

/// Keeps the recorder from writing to addresses where other code may soon be mapped.
fn hold_off_patching() {
    let Some(memory) = PROCESS.memory() else {
        return;
    };
    let control = memory.control();
    control.unloading.fetch_add(1, SeqCst);
    let deadline = kernel_time() + PATCHING_TIMEOUT_NS;
    while control.patching.load(SeqCst) != 0
        && session::recorder_lives(control)
        && kernel_time() < deadline
    {
        sys::sleep(PATCHING_RECHECK_NS);
    }
    // A stopped recorder finds this before its next write, and later calls need not wait for it.
    control.patching.store(0, SeqCst);
}

/// The C library's function of that name, not the program's.
pub fn next_symbol(cache: &AtomicUsize, name: &core::ffi::CStr) -> usize {
    const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
    if cache.load(Relaxed) == 0 {
        // SAFETY: the name is a C string.
        cache.store(unsafe { dlsym(RTLD_NEXT, name.as_ptr()) } as usize, Relaxed);
    }
    cache.load(Relaxed)
}

/// `CLOCK_MONOTONIC_RAW`, in nanoseconds.
pub fn kernel_time() -> u64 {
    const CLOCK_MONOTONIC_RAW: c_int = 4;
    let mut time = [0_u64; 2];
    let address = match stubs::HOST.hook.load(Acquire) {
        0 => CLOCK_GETTIME.load(Relaxed),
        _ => stubs::HOST.clock_gettime.load(Relaxed) as usize,
    };
    // SAFETY: `start` found the symbol, or the recorder did, and it has this type.
    let read: extern "C" fn(c_int, &mut [u64; 2]) -> c_int =
        unsafe { core::mem::transmute(address) };
    read(CLOCK_MONOTONIC_RAW, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

/// Arranges for [`thread::on_exit`] to run on this thread, if that needs no allocation.
pub fn set_exit_round(round: usize) -> bool {
    let key = EXIT_KEY.load(Relaxed);
    key != u32::MAX && pthread_setspecific(key, round) == 0
}

/// Not `getenv`, which shells replace with one that is not ready this early.
fn variable(name: &str) -> Option<&'static [u8]> {
    // SAFETY: a null-ended array of C strings, and no other thread runs yet.
    let entries = (0..).map_while(|index| unsafe {
        let entry = environ.as_ref().map(|_| environ.add(index).read())?;
        (!entry.is_null()).then(|| c_string(entry))
    });
    let wanted = || name.bytes().chain([b'=']);
    entries
        .filter_map(|entry| entry.split_at_checked(name.len() + 1))
        .find_map(|(key, value)| key.iter().copied().eq(wanted()).then_some(value))
}

/// # Safety
/// `text` must be a C string that outlives the result.
pub unsafe fn c_string<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise. Volatile reads keep this from becoming a call to `strlen`.
    unsafe {
        let len = (0..)
            .take_while(|&index| text.add(index).read_volatile() != 0)
            .count();
        core::slice::from_raw_parts(text.cast(), len)
    }
}
