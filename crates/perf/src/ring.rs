//! The ring that the kernel writes one CPU's records to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::{Descriptor, Request};

pub struct Ring {
    owner: Descriptor,
    pub cpu: u32,
    address: usize,
    page: usize,
    bytes: usize,
    /// The next record to read, and the end of those known to be written.
    position: u64,
    head: u64,
    /// A record that wraps around the end, in one piece.
    joined: Vec<u8>,
}

impl Ring {
    /// `bytes` is a power of two. It counts as locked memory. The calling thread must outlive the ring.
    pub fn new(cpu: u32, bytes: usize) -> io::Result<Self> {
        // SAFETY: touches no memory.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = bytes.max(page);
        let owner = Request::open_ring_owner(cpu, bytes as u32 / 4)?;
        let (access, descriptor) = (
            libc::PROT_READ | libc::PROT_WRITE,
            owner.as_fd().as_raw_fd(),
        );
        // SAFETY: a new mapping overlaps nothing.
        let address = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                page + bytes,
                access,
                libc::MAP_SHARED,
                descriptor,
                0,
            )
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            owner,
            cpu,
            address: address as usize,
            page,
            bytes,
            position: 0,
            head: 0,
            joined: Vec::new(),
        })
    }

    /// Has an event of the same CPU write here.
    pub fn take_in(&self, event: &Descriptor) -> io::Result<()> {
        event.share_ring_of(&self.owner)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned field of the first page, which is mapped while `self` lives.
        unsafe { AtomicU64::from_ptr((self.address + offset) as *mut u64) }
    }

    /// Looks for new records, and returns how many bytes the kernel has left to write in.
    pub fn refresh(&mut self) -> usize {
        self.head = self
            .word(offset_of!(perf_event_mmap_page, data_head))
            .load(Acquire);
        self.bytes
            .saturating_sub((self.head - self.position) as usize)
    }

    /// The written bytes from `offset` past the position on, as far as `most` or the ring's end.
    fn piece(&self, offset: usize, most: usize) -> &[u8] {
        let start = (self.position as usize + offset) % self.bytes;
        let length = most
            .min(self.bytes - start)
            .min(((self.head - self.position) as usize).saturating_sub(offset));
        // SAFETY: the kernel leaves the bytes between the tail and the head alone.
        unsafe {
            std::slice::from_raw_parts((self.address + self.page + start) as *const u8, length)
        }
    }

    /// The size of the next record. Records are aligned, so no header wraps.
    fn size(&self) -> Option<usize> {
        let size = usize::from(u16::from_ne_bytes(
            *self.piece(0, 8).get(6..)?.first_chunk()?,
        ));
        (size >= 8).then_some(size)
    }

    /// The next of the records that [`Self::refresh`] found.
    pub fn peek(&mut self) -> Option<&[u8]> {
        let size = self.size()?;
        let first = self.piece(0, size).len();
        if first == size {
            return Some(self.piece(0, size));
        }
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        joined.extend(
            self.piece(0, size)
                .iter()
                .chain(self.piece(first, size - first)),
        );
        self.joined = joined;
        Some(&self.joined)
    }

    /// Gives the next record's room back to the kernel.
    pub fn pop(&mut self) {
        self.position += self.size().unwrap_or(0) as u64;
        self.word(offset_of!(perf_event_mmap_page, data_tail))
            .store(self.position, Release);
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: every view borrows from `self`.
        unsafe { libc::munmap(self.address as *mut _, self.page + self.bytes) };
    }
}
