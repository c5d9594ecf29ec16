//! System V shared memory, which holds the rings and all else that the recorder shares with a target.

use std::io;
use std::mem::MaybeUninit;

use taillight_runtime::abi;

/// A type that may be viewed in memory that another process writes to at any time.
///
/// # Safety
/// The type must hold only atomic integers, so that any bytes are a valid value.
pub unsafe trait Shareable {}

// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Session {}
// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Header {}
// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Control {}
// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Ring {}
// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Record {}
// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Samples {}
// SAFETY: holds only atomic integers.
unsafe impl Shareable for abi::Mailbox {}

/// An attached System V shared memory segment. Dropping it detaches.
pub struct Segment {
    id: i32,
    address: usize,
    bytes: usize,
}

impl Segment {
    /// Makes a segment with the permissions `mode`. The kernel frees it when its last user detaches.
    pub fn create(bytes: usize, mode: i32) -> io::Result<Self> {
        // SAFETY: touches no memory.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, mode) };
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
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
        // SAFETY: IPC_STAT writes only to `status`.
        if unsafe { libc::shmctl(self.id, libc::IPC_STAT, status.as_mut_ptr()) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: IPC_STAT has filled it in.
        Ok(unsafe { status.assume_init() })
    }

    pub fn id(&self) -> u32 {
        self.id as u32
    }

    /// The pid of the process that made the segment, in the recorder's pid namespace. 0 if unknown.
    pub fn creator(&self) -> u32 {
        self.status().map_or(0, |status| status.shm_cpid as u32)
    }

    /// Whether another process has the segment attached. Exit and `exec` both detach.
    pub fn has_other_users(&self) -> bool {
        self.status().is_ok_and(|status| status.shm_nattch > 1)
    }

    /// The `T` at the start of the segment, or `None` if the segment is too small.
    pub fn view<T: Shareable>(&self) -> Option<&T> {
        self.slice(0).first()
    }

    /// As many `T`s as fit from byte `offset` on.
    pub fn slice<T: Shareable>(&self, offset: usize) -> &[T] {
        assert!(offset.is_multiple_of(align_of::<T>()));
        let count = self.bytes.saturating_sub(offset) / size_of::<T>();
        if count == 0 {
            return &[];
        }
        // SAFETY: the slice is in bounds, aligned, and mapped while `self` lives, and `T: Shareable`.
        unsafe { std::slice::from_raw_parts((self.address + offset) as *const T, count) }
    }

    /// Maps every page now, which is far cheaper than a fault for each. Does nothing before Linux 5.14.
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
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every view borrows from `self`, so none is left.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}
