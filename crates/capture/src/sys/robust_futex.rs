//! A word in shared memory that tells a target whether the recorder is alive, even after `SIGKILL`.
//!
//! When a thread dies, the kernel walks the thread's robust futex list, and replaces the thread's
//! id in each listed word with `FUTEX_OWNER_DIED`. See `set_robust_list(2)`.
//!
//! The list here is in private memory. A robust `pthread_mutex_t` would keep its links in the
//! shared memory, where a target could change them.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Release;

/// The kernel's `struct robust_list_head`.
#[derive(Default)]
#[repr(C)]
struct ListHead {
    /// The address of the first entry.
    next: usize,
    /// The distance from an entry to its futex word.
    futex_offset: usize,
    list_op_pending: usize,
}

/// A circular robust list with one entry.
#[derive(Default)]
#[repr(C)]
struct List {
    head: ListHead,
    /// The kernel's `struct robust_list`: the address of the next entry, which is the head.
    entry: usize,
}

/// Keeps this thread's id in a shared word, until this value is dropped or the thread dies.
pub struct RobustFutex<'a> {
    word: &'a AtomicU32,
    /// Boxed because the kernel has its address.
    _list: Box<List>,
    /// The address of the C library's list, which `_list` replaces: a thread has only one.
    previous_head: usize,
    previous_head_bytes: usize,
}

impl<'a> RobustFutex<'a> {
    pub fn hold(word: &'a AtomicU32) -> io::Result<Self> {
        let mut list = Box::<List>::default();
        let head_address = &raw const list.head as usize;
        let entry_address = &raw const list.entry as usize;
        list.head.next = entry_address;
        list.head.futex_offset = (word.as_ptr() as usize).wrapping_sub(entry_address);
        list.entry = head_address;

        const THIS_THREAD: libc::pid_t = 0;
        let mut previous_head = 0_usize;
        let mut previous_head_bytes = 0_usize;
        // SAFETY: the kernel writes one word through each pointer.
        unsafe {
            libc::syscall(
                libc::SYS_get_robust_list,
                THIS_THREAD,
                &raw mut previous_head,
                &raw mut previous_head_bytes,
            )
        };
        // SAFETY: the list outlives its registration, and this thread takes no other robust lock.
        let result = unsafe {
            libc::syscall(
                libc::SYS_set_robust_list,
                head_address,
                size_of::<ListHead>(),
            )
        };
        if result < 0 {
            return Err(io::Error::last_os_error());
        }
        word.store(
            rustix::thread::gettid().as_raw_nonzero().get() as u32,
            Release,
        );
        Ok(Self {
            word,
            _list: list,
            previous_head,
            previous_head_bytes,
        })
    }
}

impl Drop for RobustFutex<'_> {
    fn drop(&mut self) {
        self.word.store(0, Release);
        // SAFETY: puts the C library's own list back.
        unsafe {
            libc::syscall(
                libc::SYS_set_robust_list,
                self.previous_head,
                self.previous_head_bytes,
            )
        };
    }
}
