//! System V shared memory, which holds the rings and all else that the recorder shares with a target.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;

use taillight_runtime::abi;

const SMALLEST_PAGE: usize = 4096;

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
unsafe impl Shareable for abi::Samples {}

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
        release(id);
        segment
    }

    /// Has the kernel free the segment when its last user detaches.
    pub fn release(&self) {
        release(self.id);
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

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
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
        // SAFETY: the value is in bounds, aligned, and mapped while `self` lives, and `T: Shareable`.
        (self.bytes >= size_of::<T>()).then(|| unsafe { &*(self.address as *const T) })
    }

    /// Allocates the pages at these offsets, and maps them in this process.
    pub fn populate(&self, offsets: Range<usize>) {
        if self.advise(&offsets, libc::MADV_POPULATE_WRITE).is_err() {
            // Linux before 5.14.
            for offset in (offsets.start..offsets.end.min(self.bytes)).step_by(SMALLEST_PAGE) {
                // SAFETY: the byte is mapped, and its value is not used.
                unsafe { ((self.address + offset) as *const u8).read_volatile() };
            }
        }
    }

    /// Frees the pages at these offsets, for every process. They then read as zeroes.
    pub fn discard(&self, offsets: Range<usize>) {
        let page = rustix::param::page_size();
        let whole_pages = offsets.start.next_multiple_of(page)..offsets.end;
        // SAFETY: the bytes are mapped, and the other side could write zeroes to them too.
        unsafe {
            let before = whole_pages
                .start
                .min(self.bytes)
                .saturating_sub(offsets.start);
            ((self.address + offsets.start) as *mut u8).write_bytes(0, before);
        }
        // Some sandboxes refuse this, and the memory then stays until the process ends.
        let _ = self.advise(&whole_pages, libc::MADV_REMOVE);
    }

    fn advise(&self, offsets: &Range<usize>, advice: i32) -> io::Result<()> {
        let bytes = offsets.end.min(self.bytes).saturating_sub(offsets.start);
        // SAFETY: the range is in the segment, where any bytes are valid.
        match unsafe { libc::madvise((self.address + offsets.start) as *mut _, bytes, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn release(id: i32) {
    // SAFETY: IPC_RMID takes no buffer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: every view borrows from `self`, so none is left.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}
