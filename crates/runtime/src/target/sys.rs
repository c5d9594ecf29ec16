//! The system calls that the runtime makes. They are raw, so that they leave `errno` alone.
//!
//! A call that a seccomp filter could punish is not made, and fails with [`Errno::FILTERED`].

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32};

use super::arch::{self, number};
use super::{seccomp, thread};
use crate::abi::{self, Failures};

pub const RLIMIT_MEMLOCK: usize = 8;
pub const RLIMIT_AS: usize = 9;

const PROT_READ: usize = 1;
const PROT_WRITE: usize = 2;
const AT_FDCWD: usize = -100_isize as usize;
const FUTEX_WAIT: usize = 0;
const FUTEX_WAKE: usize = 1;
const MADV_WIPEONFORK: usize = 18;
const MADV_DONTDUMP: usize = 16;
const IPC_STAT: usize = 2;
const PR_GET_NAME: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    pub const NO_SUCH_PROCESS: Self = Self(3);
    pub const TRY_AGAIN: Self = Self(11);
    pub const NO_MEMORY: Self = Self(12);
    pub const BAD_ADDRESS: Self = Self(14);
    pub const INVALID: Self = Self(22);
    pub const NO_SUCH_SEGMENT: Self = Self(43);
    pub const NOT_SUPPORTED: Self = Self(95);
    pub const TIMED_OUT: Self = Self(110);
    pub const FILTERED: Self = Self(abi::FILTERED);

    pub fn count_in(self, failures: &Failures) {
        failures.errno.store(self.0, Relaxed);
        failures.count.fetch_add(1, Relaxed);
    }
}

pub type Result<T> = core::result::Result<T, Errno>;

pub fn checked(result: isize) -> Result<usize> {
    match result {
        -4095..0 => Err(Errno(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// # Safety
/// The call must be sound with these arguments.
#[inline(always)]
unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> Result<usize> {
    if !seccomp::allows(number) {
        return Err(Errno::FILTERED);
    }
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

/// Zeroed private memory.
pub fn map(bytes: usize) -> Result<usize> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: a new mapping overlaps nothing.
    unsafe {
        call(
            number::MMAP,
            [
                0,
                bytes,
                PROT_READ | PROT_WRITE,
                PRIVATE_ANONYMOUS,
                usize::MAX,
            ],
        )
    }
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(number::MUNMAP, [address, bytes]) };
}

/// Whether the word at `address` can be read. `None` if the kernel may not be asked.
pub fn is_readable(address: usize) -> Option<bool> {
    // SAFETY: `how` is invalid, so `rt_sigprocmask` fails with `EFAULT` or `EINVAL` and changes nothing.
    match unsafe { call(number::SIGPROCMASK, [usize::MAX, address, 0, 8]) } {
        Err(Errno::INVALID) => Some(true),
        Err(Errno::BAD_ADDRESS) => Some(false),
        _ => None,
    }
}

/// Copies from `address` up to the first byte that cannot be read. Returns how many bytes that was.
pub fn read_memory(address: usize, into: &mut [u8]) -> usize {
    // The kernel may copy each part whole or not at all.
    let in_first_page = into.len().min(arch::PAGE - address % arch::PAGE);
    let second_page = address.wrapping_add(in_first_page);
    let from = [
        [address, in_first_page],
        [second_page, into.len() - in_first_page],
    ];
    let to = [into.as_mut_ptr() as usize, into.len()];
    let args = [
        thread::id() as usize,
        to.as_ptr() as usize,
        1,
        from.as_ptr() as usize,
        2,
    ];
    // SAFETY: writes at most `into`.
    unsafe { call(number::PROCESS_VM_READV, args) }.unwrap_or(0)
}

/// Starts a timer that sends this thread `signal` each time that it has used `ns` of CPU time.
pub fn start_timer(signal: usize, ns: u64) -> Result<u32> {
    const THREAD_CPU_TIME: usize = 3;
    const TO_THREAD: u32 = 4;
    const UNBLOCK: usize = 1;
    let mut event = [0_u32; 16];
    [event[2], event[3], event[4]] = [signal as u32, TO_THREAD, thread::id()];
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
        let page = call(number::MMAP, [0, arch::PAGE, PROT_READ, SHARED, event]);
        let _ = call(number::CLOSE, [event]);
        page
    }
}

/// Has a forked child find zeroes here, even if it was made by a raw `clone`.
///
/// # Safety
/// Zeroes must be a valid value for all in these pages.
pub unsafe fn wipe_on_fork(address: usize, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call(number::MADVISE, [address, bytes, MADV_WIPEONFORK]) }.map(drop)
}

/// The soft limit on a resource, or `u64::MAX` if there is none or it cannot be read.
pub fn limit(resource: usize) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: writes one `rlimit64`.
    let _ = unsafe {
        call(
            number::PRLIMIT,
            [0, resource, 0, limits.as_mut_ptr() as usize],
        )
    };
    limits[0]
}

pub fn lock_all(flags: i32) -> Result<()> {
    // SAFETY: changes no contents.
    unsafe { call(number::MLOCKALL, [flags as usize]) }.map(drop)
}

/// Like `mlockall`, this ignores pages that cannot be filled.
pub fn lock(range: &Range<usize>, only_on_fault: bool) {
    let args = [range.start, range.len(), only_on_fault.into()];
    // SAFETY: changes no contents.
    let _ = unsafe { call(number::MLOCK2, args) };
}

pub fn unlock(range: &Range<usize>) {
    // SAFETY: changes no contents.
    let _ = unsafe { call(number::MUNLOCK, [range.start, range.len()]) };
}

pub fn disable_signal_stack() -> Result<()> {
    const SS_DISABLE: usize = 2;
    let stack = [0, SS_DISABLE, 0];
    // SAFETY: reads one `stack_t`.
    unsafe { call(number::SIGALTSTACK, [stack.as_ptr() as usize]) }.map(drop)
}

/// Returns the segment's address.
pub fn attach_segment(id: u32) -> Result<usize> {
    // SAFETY: a new mapping overlaps nothing.
    unsafe { call(number::SHMAT, [id as usize]) }
}

/// The kernel's `shmid64_ds`.
#[derive(Default)]
#[repr(C)]
pub struct SegmentStatus {
    permissions: [usize; 6],
    pub bytes: usize,
    times: [usize; 3],
    pub creator: u32,
    last_user: u32,
    rest: [usize; 3],
}

#[inline(always)]
pub fn segment_status(id: u32) -> Result<SegmentStatus> {
    let mut status = SegmentStatus::default();
    let args = [id as usize, IPC_STAT, &raw mut status as usize];
    // SAFETY: IPC_STAT writes a `shmid64_ds`.
    unsafe { call(number::SHMCTL, args) }?;
    Ok(status)
}

/// # Safety
/// Nothing may use the segment afterwards.
pub unsafe fn detach_segment(address: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { call(number::SHMDT, [address]) };
}

pub struct NewSegment {
    pub id: u32,
    pub address: usize,
}

/// Makes and maps a zeroed segment. It outlives the process until [`release_segment`] is called.
pub fn create_segment(bytes: usize) -> Result<NewSegment> {
    const OWNER_ONLY: usize = 0o600;
    const SHM_NORESERVE: usize = 0o10000;
    if !seccomp::allows(number::SHMCTL) {
        return Err(Errno::FILTERED);
    }
    // SAFETY: touches no memory.
    let id = unsafe { call(number::SHMGET, [0, bytes, OWNER_ONLY | SHM_NORESERVE]) }? as u32;
    let address = attach_segment(id).inspect_err(|_| release_segment(id))?;
    // SAFETY: changes no contents.
    let _ = unsafe { call(number::MADVISE, [address, bytes, MADV_DONTDUMP]) };
    Ok(NewSegment { id, address })
}

/// Maps segment `id` in place of what is at `range`.
///
/// # Safety
/// The segment must have the size of `range`, and be valid for all that uses those addresses.
pub unsafe fn replace_segment(id: u32, range: Range<usize>) -> Result<()> {
    const SHM_REMAP: usize = 0o40000;
    // SAFETY: the caller's promise.
    unsafe {
        call(number::SHMAT, [id as usize, range.start, SHM_REMAP])?;
        let _ = call(number::MADVISE, [range.start, range.len(), MADV_DONTDUMP]);
    }
    Ok(())
}

/// # Safety
/// Zeroes must be valid for all that uses these addresses.
pub unsafe fn replace_with_zeroes(range: &Range<usize>) -> Result<()> {
    const PRIVATE_FIXED_ANONYMOUS_NORESERVE: usize = 0x4032;
    let flags = PRIVATE_FIXED_ANONYMOUS_NORESERVE;
    // SAFETY: the caller's promise.
    unsafe {
        call(
            number::MMAP,
            [
                range.start,
                range.len(),
                PROT_READ | PROT_WRITE,
                flags,
                usize::MAX,
            ],
        )
    }
    .map(drop)
}

/// Leaves a mapping out of forked children.
pub fn keep_from_children(address: usize, bytes: usize) {
    const MADV_DONTFORK: usize = 10;
    // SAFETY: changes nothing in this process.
    let _ = unsafe { call(number::MADVISE, [address, bytes, MADV_DONTFORK]) };
}

/// Lets a segment end with its last user.
pub fn release_segment(id: u32) {
    const IPC_RMID: usize = 0;
    // SAFETY: touches no memory.
    let _ = unsafe { call(number::SHMCTL, [id as usize, IPC_RMID]) };
}

/// 0 if it cannot be asked for.
pub fn process_id() -> u32 {
    // SAFETY: touches no memory.
    unsafe { call(number::GETPID, []) }.unwrap_or(0) as u32
}

pub fn thread_id() -> Result<u32> {
    // SAFETY: touches no memory.
    unsafe { call(number::GETTID, []) }.map(|id| id as u32)
}

pub fn thread_name() -> Result<[u32; 4]> {
    let mut name = [0; 4];
    // SAFETY: PR_GET_NAME writes 16 bytes.
    unsafe { call(number::PRCTL, [PR_GET_NAME, name.as_mut_ptr() as usize]) }?;
    Ok(name)
}

/// Lets process `pid` act as if it were an ancestor, where Yama asks for one.
pub fn set_ptracer(pid: u32) {
    const PR_SET_PTRACER: usize = 0x5961_6d61;
    // SAFETY: touches no memory.
    let _ = unsafe { call(number::PRCTL, [PR_SET_PTRACER, pid as usize]) };
}

/// A file that is open for reading.
pub struct File(usize);

impl File {
    pub fn open(path: &CStr) -> Result<Self> {
        const O_CLOEXEC: usize = 0o200_0000;
        if !seccomp::allows(number::CLOSE) {
            return Err(Errno::FILTERED);
        }
        // SAFETY: reads a C string.
        unsafe {
            call(
                number::OPENAT,
                [AT_FDCWD, path.as_ptr() as usize, O_CLOEXEC],
            )
        }
        .map(Self)
    }

    pub fn read(&self, into: &[AtomicU8]) -> Result<usize> {
        // SAFETY: writes at most `into`.
        unsafe { call(number::READ, [self.0, into.as_ptr() as usize, into.len()]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this file's own.
        let _ = unsafe { call(number::CLOSE, [self.0]) };
    }
}

/// Reads the start of a file of `/proc`. Returns its length, or 0 if it cannot be read.
pub fn read_file(path: &CStr, into: &[AtomicU8]) -> usize {
    File::open(path)
        .and_then(|file| file.read(into))
        .unwrap_or(0)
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
