//! An event that sends its thread a signal at each overflow.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::Request;
use crate::open::check;

const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// Only a mapping keeps the event open. So the program cannot close it, and a forked child does not have it.
pub struct Alarm(usize);

impl Alarm {
    /// One for each kind of core.
    pub fn start(request: &Request, tid: u32, signal: i32) -> io::Result<Vec<Self>> {
        let start = |event: io::Result<crate::Descriptor>| {
            let event = event?;
            let descriptor = event.as_fd().as_raw_fd();
            // SAFETY: the calls read only the owner, and a new mapping overlaps nothing.
            let page = unsafe {
                check(libc::fcntl(
                    descriptor,
                    F_SETOWN_EX,
                    [F_OWNER_TID, tid as i32].as_ptr(),
                ))?;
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
            Ok(Self(page as usize))
        };
        request.open_anywhere(tid).map(start).collect()
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the page.
        unsafe { libc::munmap(self.0 as *mut _, 1) };
    }
}
