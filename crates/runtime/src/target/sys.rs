//! The system calls that the runtime makes. They are raw, so that they leave `errno` alone.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::arch::{self, number};
use crate::abi::Failures;

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const EXECUTE: usize = 4;

const AT_FDCWD: usize = -100_isize as usize;
const FUTEX_WAIT: usize = 0;
const FUTEX_WAKE: usize = 1;
const SIG_SETMASK: usize = 2;
const MADV_WIPEONFORK: usize = 18;
const MADV_POPULATE_WRITE: usize = 23;
const IPC_STAT: usize = 2;
const PR_SET_NAME: usize = 15;
const PR_GET_NAME: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    pub const NO_SUCH_PROCESS: Self = Self(3);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const INVALID: Self = Self(22);
    pub const NOT_SUPPORTED: Self = Self(95);
    pub const TIMED_OUT: Self = Self(110);

    pub fn count_in(self, failures: &Failures) {
        failures.errno.store(self.0, Relaxed);
        failures.count.fetch_add(1, Relaxed);
    }
}

pub type Result<T> = core::result::Result<T, Errno>;

fn checked(result: isize) -> Result<usize> {
    match result {
        -4095..0 => Err(Errno(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// # Safety
/// The call must be sound with these arguments.
unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> Result<usize> {
    let args = core::array::from_fn(|i| given.get(i).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    checked(unsafe { arch::syscall(number, args) })
}

fn timespec(ns: u64) -> [u64; 2] {
    [ns / 1_000_000_000, ns % 1_000_000_000]
}

pub fn sleep(ns: u64) {
    // SAFETY: reads one timespec.
    let _ = unsafe { call(number::NANOSLEEP, [timespec(ns).as_ptr() as usize]) };
}

/// Sleeps while `word` holds `value`, for at most `ns`.
pub fn wait(word: &AtomicU32, value: u32, ns: u64) {
    let timeout = timespec(ns);
    let args = [
        word.as_ptr() as usize,
        FUTEX_WAIT,
        value as usize,
        timeout.as_ptr() as usize,
    ];
    // SAFETY: FUTEX_WAIT reads the word and one timespec.
    let _ = unsafe { call(number::FUTEX, args) };
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: FUTEX_WAKE touches no memory.
    let _ = unsafe {
        call(
            number::FUTEX,
            [word.as_ptr() as usize, FUTEX_WAKE, i32::MAX as usize],
        )
    };
}

/// Holds back this thread's signals until dropped.
pub struct SignalsBlocked(u64);

impl SignalsBlocked {
    pub fn new() -> Self {
        Self(Self::swap(u64::MAX))
    }

    fn swap(mask: u64) -> u64 {
        let mut old = 0_u64;
        let args = [
            SIG_SETMASK,
            &raw const mask as usize,
            &raw mut old as usize,
            8,
        ];
        // SAFETY: SIG_SETMASK reads one mask and writes the other.
        let _ = unsafe { call(number::SIGPROCMASK, args) };
        old
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        Self::swap(self.0);
    }
}

/// Zeroed private memory.
pub fn map(bytes: usize) -> Result<usize> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: a new mapping overlaps nothing.
    unsafe {
        call(
            number::MMAP,
            [0, bytes, READ | WRITE, PRIVATE_ANONYMOUS, usize::MAX],
        )
    }
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(number::MUNMAP, [address, bytes]) };
}

/// Whether the word at `address` can be read.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: `how` is invalid, so `rt_sigprocmask` fails with `EFAULT` or `EINVAL` and changes nothing.
    unsafe { call(number::SIGPROCMASK, [usize::MAX, address, 0, 8]) != Err(Errno::BAD_ADDRESS) }
}

/// Starts a timer that sends this thread `signal` each time that it has used `ns` of CPU time.
pub fn start_timer(signal: usize, ns: u64) -> Result<u32> {
    const THREAD_CPU_TIME: usize = 3;
    const TO_THREAD: u32 = 4;
    const UNBLOCK: usize = 1;
    let mut event = [0_u32; 16];
    [event[2], event[3], event[4]] = [signal as u32, TO_THREAD, thread_id()];
    let (mut timer, times, mask) = (0_u32, [timespec(ns); 2], 1_u64 << (signal - 1));
    // SAFETY: these read a `sigevent`, an `itimerspec` and a mask, and write the timer's id.
    unsafe {
        call(
            number::TIMER_CREATE,
            [
                THREAD_CPU_TIME,
                event.as_ptr() as usize,
                &raw mut timer as usize,
            ],
        )?;
        call(
            number::TIMER_SETTIME,
            [timer as usize, 0, times.as_ptr() as usize],
        )?;
        call(
            number::SIGPROCMASK,
            [UNBLOCK, &raw const mask as usize, 0, 8],
        )?;
    }
    Ok(timer)
}

pub fn delete_timer(timer: u32) {
    // SAFETY: touches no memory.
    let _ = unsafe { call(number::TIMER_DELETE, [timer as usize]) };
}

/// Opens a perf event on this thread, and returns the address of its page. No descriptor stays open.
pub fn map_perf_event(attributes: &[u64; 9]) -> Result<usize> {
    const CLOSE_ON_EXEC: usize = 8;
    const SHARED: usize = 1;
    // SAFETY: the attributes have their own size in them, and a new mapping overlaps nothing.
    unsafe {
        let event = call(
            number::PERF_EVENT_OPEN,
            [
                attributes.as_ptr() as usize,
                0,
                usize::MAX,
                usize::MAX,
                CLOSE_ON_EXEC,
            ],
        )?;
        let page = call(number::MMAP, [0, arch::PAGE, READ, SHARED, event]);
        let _ = call(number::CLOSE, [event]);
        page
    }
}

/// Has a forked child find zeroes here, even if it was made by a raw `clone`.
///
/// # Safety
/// Zeroes must be a valid value for all in these pages.
pub unsafe fn wipe_on_fork(address: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(number::MADVISE, [address, bytes, MADV_WIPEONFORK]) };
}

/// Faults shared pages in, so that no hook has to.
///
/// # Safety
/// The range must be mapped, writable, and accessed only through atomics.
pub unsafe fn populate(address: usize, bytes: usize) {
    // SAFETY: MADV_POPULATE_WRITE changes no contents.
    if unsafe { call(number::MADVISE, [address, bytes, MADV_POPULATE_WRITE]) }.is_err() {
        // Linux before 5.14.
        for page in (address..address + bytes).step_by(arch::PAGE) {
            // SAFETY: the caller mapped this range, and adding zero changes nothing.
            unsafe { AtomicU8::from_ptr(page as *mut u8) }
                .fetch_add(core::hint::black_box(0), Relaxed);
        }
    }
}

/// # Safety
/// Nothing may rely on an access that this takes away.
pub unsafe fn protect(range: &Range<usize>, protection: usize) -> Result<()> {
    // The kernel refuses a start that is not aligned to its own size of page.
    let attempt = |page: usize| {
        let start = range.start & !(page - 1);
        // SAFETY: the caller's promise.
        unsafe { call(number::MPROTECT, [start, range.end - start, protection]) }.map(drop)
    };
    [arch::PAGE, 16 << 10, 64 << 10]
        .into_iter()
        .map(attempt)
        .find(|result| *result != Err(Errno::INVALID))
        .unwrap_or(Err(Errno::INVALID))
}

/// Maps a segment, at a new address if `replaced` is 0, and returns the address.
///
/// # Safety
/// `replaced` must be 0, or the address of a segment of the same size and layout.
pub unsafe fn attach_segment(id: u32, replaced: usize) -> Result<usize> {
    const SHM_REMAP: usize = 0o40000;
    // SAFETY: any bytes are valid in a segment, and a new mapping overlaps nothing else.
    unsafe {
        call(
            number::SHMAT,
            [
                id as usize,
                replaced,
                if replaced == 0 { 0 } else { SHM_REMAP },
            ],
        )
    }
}

pub fn segment_bytes(id: u32) -> Result<usize> {
    let mut status = [0_usize; 16];
    // SAFETY: IPC_STAT writes a `shmid64_ds`, which is smaller than `status`.
    unsafe {
        call(
            number::SHMCTL,
            [id as usize, IPC_STAT, status.as_mut_ptr() as usize],
        )
    }?;
    Ok(status[6])
}

/// # Safety
/// Nothing may use the segment afterwards.
pub unsafe fn detach_segment(address: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(number::SHMDT, [address]) };
}

/// The id and address of a new segment, which ends with its last user and is not passed to children.
///
/// # Safety
/// As for [`attach_segment`].
pub unsafe fn create_segment(bytes: usize, replaced: usize) -> Result<(u32, usize)> {
    const IPC_RMID: usize = 0;
    const MADV_DONTFORK: usize = 10;
    // SAFETY: these touch only the new segment.
    unsafe {
        let id = call(number::SHMGET, [0, bytes, 0o600])?;
        let address = attach_segment(id as u32, replaced);
        let _ = call(number::SHMCTL, [id, IPC_RMID]);
        let _ = call(number::MADVISE, [address?, bytes, MADV_DONTFORK]);
        Ok((id as u32, address?))
    }
}

pub fn thread_id() -> u32 {
    // SAFETY: touches no memory.
    unsafe { call(number::GETTID, []) }.unwrap_or(0) as u32
}

pub fn thread_is_gone(id: u32) -> bool {
    // SAFETY: signal 0 is only a question.
    let answer = unsafe {
        call(number::GETPID, []).and_then(|pid| call(number::TGKILL, [pid, id as usize, 0]))
    };
    answer == Err(Errno::NO_SUCH_PROCESS)
}

pub fn thread_name() -> [u32; 4] {
    let mut name = [0; 4];
    // SAFETY: PR_GET_NAME writes 16 bytes.
    let _ = unsafe { call(number::PRCTL, [PR_GET_NAME, name.as_mut_ptr() as usize]) };
    name
}

pub fn set_thread_name(name: &CStr) {
    // SAFETY: PR_SET_NAME reads a string.
    let _ = unsafe { call(number::PRCTL, [PR_SET_NAME, name.as_ptr() as usize]) };
}

pub fn read_cpus(cpus: &[AtomicU64; 16]) {
    // SAFETY: writes at most `cpus`.
    let _ = unsafe {
        call(
            number::SCHED_GETAFFINITY,
            [0, size_of_val(cpus), cpus.as_ptr() as usize],
        )
    };
}

/// Starts a thread that the C library does not know of. `main` must not use TLS.
pub fn spawn(main: extern "C" fn(), cpus: &[AtomicU64; 16]) -> Result<()> {
    // VM, FS, FILES, SIGHAND, THREAD and SYSVSEM, as for any thread.
    const FLAGS: usize = 0x50f00;
    const STACK: usize = 128 << 10;
    let stack = map(STACK)?;
    // SAFETY: the stack is new, and the affinity call reads `cpus`.
    unsafe {
        let id = checked(arch::spawn(FLAGS, stack + STACK, main))?;
        let _ = call(
            number::SCHED_SETAFFINITY,
            [id, size_of_val(cpus), cpus.as_ptr() as usize],
        );
        Ok(())
    }
}

/// If this thread is root and the process no longer is, becomes the process's user.
///
/// The C library passes `setuid` on only to the threads that it knows.
pub fn follow_process_user() {
    const GET_DUMPABLE: usize = 3;
    const SET_DUMPABLE: usize = 4;
    let mut stat = [0_u64; 18];
    // SAFETY: `stat` is as large as `struct stat`, and the other calls touch no memory.
    unsafe {
        let args = [
            AT_FDCWD,
            c"/proc/self".as_ptr() as usize,
            stat.as_mut_ptr() as usize,
        ];
        if call(number::GETEUID, []) != Ok(0) || call(number::FSTATAT, args).is_err() {
            return;
        }
        let ids = stat.as_ptr().cast::<u32>().add(arch::STAT_UID_WORD);
        let (user, group) = (ids.read() as usize, ids.add(1).read() as usize);
        if user != 0 {
            let dumpable = call(number::PRCTL, [GET_DUMPABLE]);
            let _ = call(number::SETGROUPS, []);
            let _ = call(number::SETRESGID, [group; 3]);
            let _ = call(number::SETRESUID, [user; 3]);
            let _ = dumpable.and_then(|was| call(number::PRCTL, [SET_DUMPABLE, was]));
        }
    }
}

/// Writes the executable's path, and returns its length.
pub fn executable_path(into: &mut [u8]) -> usize {
    let link = c"/proc/self/exe".as_ptr() as usize;
    let args = [AT_FDCWD, link, into.as_mut_ptr() as usize, into.len()];
    // SAFETY: writes at most `into.len()` bytes.
    unsafe { call(number::READLINKAT, args) }.unwrap_or(0)
}

/// Writes the working directory, and returns its length.
pub fn working_directory(into: &mut [u8]) -> usize {
    // SAFETY: writes at most `into.len()` bytes.
    unsafe { call(number::GETCWD, [into.as_mut_ptr() as usize, into.len()]) }.map_or(0, |n| n - 1)
}
