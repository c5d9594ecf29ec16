//! The kernel's services that the standard library lacks.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use taillight_runtime::abi::{Control, Header, Mailbox, Record, Ring, Samples, Session};

/// Any bytes are a valid value, and may change at any time.
///
/// # Safety
/// The type must hold only atomic integers.
pub unsafe trait Shared {}

// SAFETY: see `abi`.
unsafe impl Shared for Session {}
// SAFETY: see `abi`.
unsafe impl Shared for Header {}
// SAFETY: see `abi`.
unsafe impl Shared for Control {}
// SAFETY: see `abi`.
unsafe impl Shared for Ring {}
// SAFETY: see `abi`.
unsafe impl Shared for Record {}
// SAFETY: see `abi`.
unsafe impl Shared for Samples {}
// SAFETY: see `abi`.
unsafe impl Shared for Mailbox {}

/// An attached System V shared memory segment.
pub struct Segment {
    id: i32,
    address: usize,
    bytes: usize,
}

impl Segment {
    /// A new segment, which ends with its last user.
    pub fn create(bytes: usize, mode: i32) -> io::Result<Self> {
        // SAFETY: touches no memory.
        let id = check(unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, mode) })?;
        let segment = Self::attach(id as u32);
        // SAFETY: IPC_RMID takes no buffer.
        unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
        segment
    }

    pub fn attach(id: u32) -> io::Result<Self> {
        // SAFETY: a new mapping overlaps nothing.
        let address = unsafe { libc::shmat(id as i32, std::ptr::null(), 0) } as isize;
        if address == -1 {
            return Err(io::Error::last_os_error());
        }
        let mut segment = Self {
            id: id as i32,
            address: address as usize,
            bytes: 0,
        };
        segment.bytes = segment.status()?.shm_segsz;
        Ok(segment)
    }

    fn status(&self) -> io::Result<libc::shmid_ds> {
        let mut status = MaybeUninit::zeroed();
        // SAFETY: IPC_STAT fills the buffer, for which zeroes are valid too.
        unsafe {
            check(libc::shmctl(self.id, libc::IPC_STAT, status.as_mut_ptr()))
                .map(|_| status.assume_init())
        }
    }

    pub fn id(&self) -> u32 {
        self.id as u32
    }

    /// The process that made it, as this process's namespace numbers it.
    pub fn creator(&self) -> u32 {
        self.status().map_or(0, |status| status.shm_cpid as u32)
    }

    /// Whether another process has it attached. Exit and `exec` both detach.
    pub fn has_other_users(&self) -> bool {
        self.status().is_ok_and(|status| status.shm_nattch > 1)
    }

    /// As many `T`s as fit from `offset` on.
    pub fn slice<T: Shared>(&self, offset: usize) -> &[T] {
        assert!(offset.is_multiple_of(align_of::<T>()));
        match self.bytes.saturating_sub(offset) / size_of::<T>() {
            0 => &[],
            // SAFETY: in bounds and aligned, mapped while `self` lives, and `T: Shared`.
            count => unsafe {
                std::slice::from_raw_parts((self.address + offset) as *const T, count)
            },
        }
    }

    /// Maps every page now, which is far cheaper than a fault for each. Linux before 5.14 declines.
    pub fn populate(&self) {
        // SAFETY: changes no contents.
        unsafe {
            libc::madvise(
                self.address as *mut _,
                self.bytes,
                libc::MADV_POPULATE_WRITE,
            )
        };
    }

    pub fn view<T: Shared>(&self) -> Option<&T> {
        self.slice(0).first()
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every view borrows from `self`.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}

pub fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// Sleeps while `word` holds `value`, for at most `timeout`.
pub fn wait(word: &AtomicU32, value: u32, timeout: Duration) {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs() as i64,
        tv_nsec: timeout.subsec_nanos().into(),
    };
    // SAFETY: reads the word and the timeout.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            value,
            &timeout,
        )
    };
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: touches no memory.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Keeps this thread's id in a shared word, until it is dropped or the kernel sees the thread die.
///
/// This is the kernel's robust futex list, with the list itself in private memory. A robust
/// `pthread_mutex_t` would keep its links in the shared memory, where a target could change them.
pub struct Lifeline<'a> {
    word: &'a AtomicU32,
    /// The list's head (next, offset to the word, pending), and then its one entry.
    _list: Box<[usize; 4]>,
    replaced: (usize, usize),
}

impl<'a> Lifeline<'a> {
    pub fn hold(word: &'a AtomicU32) -> io::Result<Self> {
        let mut list = Box::new([0; 4]);
        let (head, entry) = (list.as_ptr() as usize, &raw const list[3] as usize);
        *list = [entry, (word.as_ptr() as usize).wrapping_sub(entry), 0, head];
        let mut replaced = (0_usize, 0_usize);
        // SAFETY: the list outlives its registration, and this thread takes no other robust lock.
        unsafe {
            libc::syscall(
                libc::SYS_get_robust_list,
                0,
                &raw mut replaced.0,
                &raw mut replaced.1,
            );
            check(libc::syscall(libc::SYS_set_robust_list, head, 3 * size_of::<usize>()) as i32)?;
            word.store(libc::syscall(libc::SYS_gettid) as u32, Release);
        }
        Ok(Self {
            word,
            _list: list,
            replaced,
        })
    }
}

impl Drop for Lifeline<'_> {
    fn drop(&mut self) {
        self.word.store(0, Release);
        // SAFETY: puts the C library's own list back.
        unsafe { libc::syscall(libc::SYS_set_robust_list, self.replaced.0, self.replaced.1) };
    }
}

/// Waits for a child. Returns its status, and the CPU time of it and of the children that it waited for.
pub fn reap(pid: u32) -> (i32, u64) {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: fills the two, for which zeroes are valid too.
    let usage = unsafe {
        while check(libc::wait4(pid as i32, &mut status, 0, usage.as_mut_ptr()))
            .is_err_and(|it| it.kind() == io::ErrorKind::Interrupted)
        {}
        usage.assume_init()
    };
    (
        status,
        [usage.ru_utime, usage.ru_stime]
            .iter()
            .map(|it| it.tv_sec as u64 * 1_000_000_000 + it.tv_usec as u64 * 1000)
            .sum(),
    )
}

pub fn user() -> u32 {
    // SAFETY: touches no memory.
    unsafe { libc::geteuid() }
}

pub fn random() -> io::Result<u64> {
    let mut value = 0_u64;
    // SAFETY: writes eight bytes.
    check(unsafe { libc::getrandom((&raw mut value).cast(), 8, 0) } as i32).map(|_| value)
}

/// The CPUs that this thread may run on, one bit each.
pub fn cpus() -> [u64; 16] {
    let mut mask = [0; 16];
    // SAFETY: writes at most the mask.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    mask
}

pub fn cpu_numbers() -> Vec<u32> {
    let mask = cpus();
    (0..64 * mask.len() as u32)
        .filter(|cpu| mask[*cpu as usize / 64] >> (cpu % 64) & 1 == 1)
        .collect()
}

pub fn allows_execution(folder: &Path) -> bool {
    let Ok(path) = std::ffi::CString::new(folder.as_os_str().as_bytes()) else {
        return false;
    };
    let mut status = MaybeUninit::zeroed();
    // SAFETY: fills the buffer, for which zeroes are valid too.
    unsafe {
        libc::statvfs(path.as_ptr(), status.as_mut_ptr()) == 0
            && status.assume_init().f_flag & libc::ST_NOEXEC == 0
    }
}

pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: fills the buffer, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn limit(resource: libc::__rlimit_resource_t) -> libc::rlimit {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: writes only `limit`.
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit
}

/// Lets this process hold as many descriptors as it may, and returns the limit as it was.
pub fn raise_descriptor_limit() -> libc::rlimit {
    let old = limit(libc::RLIMIT_NOFILE);
    // SAFETY: reads only the limit.
    unsafe {
        libc::setrlimit(
            libc::RLIMIT_NOFILE,
            &libc::rlimit {
                rlim_cur: old.rlim_max,
                ..old
            },
        )
    };
    old
}

pub fn set_descriptor_limit(command: &mut Command, limit: libc::rlimit) {
    // SAFETY: one system call, which is safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || check(libc::setrlimit(libc::RLIMIT_NOFILE, &limit)).map(drop))
    };
}
