//! A perf event that sends its thread a signal at each overflow. The in-process sampler uses it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::open::{Descriptor, Request, check};

/// From `<fcntl.h>`.
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// An enabled event, which signals until it is dropped.
///
/// Its descriptor is closed, and only a mapping keeps the event open. So the program cannot close
/// the event by accident, and a forked child does not inherit it.
pub struct SignalEvent {
    mapping: usize,
}

impl SignalEvent {
    /// Starts sending `signal` to thread `tid`. Returns one event for each kind of core.
    pub fn start(request: &Request, tid: u32, signal: i32) -> io::Result<Vec<Self>> {
        let events = request.open_anywhere(tid);
        events
            .map(|event| Self::enable(event?, tid, signal))
            .collect()
    }

    fn enable(event: Descriptor, tid: u32, signal: i32) -> io::Result<Self> {
        let descriptor = event.as_fd().as_raw_fd();
        // A `struct f_owner_ex`.
        let owner = [F_OWNER_TID, tid as i32];
        // SAFETY: the calls read only `owner`, and a new mapping overlaps nothing.
        let page = unsafe {
            check(libc::fcntl(descriptor, F_SETOWN_EX, owner.as_ptr()))?;
            check(libc::fcntl(descriptor, F_SETSIG, signal))?;
            check(libc::fcntl(descriptor, libc::F_SETFL, libc::O_ASYNC))?;
            libc::mmap(
                std::ptr::null_mut(),
                1,
                libc::PROT_READ,
                libc::MAP_SHARED,
                descriptor,
                0,
            )
        };
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        event.enable(true);
        Ok(Self {
            mapping: page as usize,
        })
    }
}

impl Drop for SignalEvent {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the page.
        unsafe { libc::munmap(self.mapping as *mut _, 1) };
    }
}
