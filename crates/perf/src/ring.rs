//! The perf ring buffer, in which the kernel writes one CPU's records for the recorder to read.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use perf_event_open_sys::bindings::{perf_event_header, perf_event_mmap_page};

use crate::{Descriptor, Request};

/// A `perf_event_header`: a 32-bit type, 16 bits of flags, and the record's size in 16 bits.
const HEADER_BYTES: usize = size_of::<perf_event_header>();

/// A mapped ring. Call [`Self::refresh`], then [`Self::peek`] and [`Self::pop`] for each record.
pub struct Ring {
    /// The dummy event that the mapping belongs to.
    owner: Descriptor,
    pub cpu: u32,
    /// The mapping: one control page of `page_size` bytes, and then `bytes` of data.
    address: usize,
    page_size: usize,
    bytes: usize,
    /// The next record to read. It grows without wrapping, as `data_tail` does.
    position: u64,
    /// The end of the written records, as of the last refresh or pop.
    head: u64,
    /// See [`Self::room_after_newest`].
    room_after_newest: usize,
    /// A contiguous copy of a record that wraps around the ring's end.
    joined: Vec<u8>,
}

impl Ring {
    /// Maps a ring of `bytes`, a power of two, which counts as locked memory. The calling thread
    /// must outlive the ring.
    pub fn new(cpu: u32, bytes: usize) -> io::Result<Self> {
        // SAFETY: touches no memory.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = bytes.max(page_size);
        let owner = Request::open_ring_owner(cpu, bytes as u32 / 4)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let descriptor = owner.as_fd().as_raw_fd();
        // SAFETY: a new mapping overlaps nothing.
        let address = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                page_size + bytes,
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
            page_size,
            bytes,
            position: 0,
            head: 0,
            room_after_newest: bytes,
            joined: Vec::new(),
        })
    }

    /// Redirects the records of an event on the same CPU to this ring.
    pub fn redirect(&self, event: &Descriptor) -> io::Result<()> {
        event.share_ring_of(&self.owner)
    }

    /// A field of the control page.
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: an aligned field of the first page, which is mapped while `self` lives.
        unsafe { AtomicU64::from_ptr((self.address + offset) as *mut u64) }
    }

    /// Looks for new records.
    pub fn refresh(&mut self) {
        self.read_head(self.position);
    }

    /// `tail` is the read position that the kernel has known since the head was last read.
    fn read_head(&mut self, tail: u64) {
        let head = self
            .word(offset_of!(perf_event_mmap_page, data_head))
            .load(Acquire);
        if head != self.head {
            self.head = head;
            self.room_after_newest = self.bytes.saturating_sub((head - tail) as usize);
        }
    }

    /// The fewest free bytes that the kernel has had since it wrote the newest record. A later record
    /// that needed more room may have been dropped.
    pub fn room_after_newest(&self) -> usize {
        self.room_after_newest
    }

    /// Up to `most` written bytes, from `offset` past the read position. Stops at the ring's end.
    fn piece(&self, offset: usize, most: usize) -> &[u8] {
        let start = (self.position as usize + offset) % self.bytes;
        let length = most
            .min(self.bytes - start)
            .min(((self.head - self.position) as usize).saturating_sub(offset));
        // SAFETY: the kernel leaves the bytes between the tail and the head alone.
        unsafe {
            std::slice::from_raw_parts((self.address + self.page_size + start) as *const u8, length)
        }
    }

    /// The size of the next record. Records are aligned, so no header wraps.
    fn size(&self) -> Option<usize> {
        let size = self
            .piece(0, HEADER_BYTES)
            .get(offset_of!(perf_event_header, size)..)?;
        let size = usize::from(u16::from_ne_bytes(*size.first_chunk()?));
        (size >= HEADER_BYTES).then_some(size)
    }

    /// The next of the records that have been found.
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

    /// Consumes the next record, which frees its space for the kernel, and looks for new records.
    pub fn pop(&mut self) {
        let tail = self.position;
        self.position += self.size().unwrap_or(0) as u64;
        self.word(offset_of!(perf_event_mmap_page, data_tail))
            .store(self.position, Release);
        self.read_head(tail);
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
        unsafe { libc::munmap(self.address as *mut _, self.page_size + self.bytes) };
    }
}
