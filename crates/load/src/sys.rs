//! Many datagrams in one system call.

use std::io;
use std::net::UdpSocket;
use std::ops::Range;
use std::os::fd::AsRawFd;

pub const BATCH: usize = 64;
pub const LARGEST_DATAGRAM: usize = 65_507;

#[derive(Clone, Copy)]
#[repr(C)]
struct Envelope {
    part: libc::iovec,
    peer: libc::sockaddr_in6,
    control: libc::cmsghdr,
    segment_bytes: u16,
}

/// The kernel's descriptions of a batch.
pub struct Batch {
    headers: Box<[libc::mmsghdr; BATCH]>,
    envelopes: Box<[Envelope; BATCH]>,
}

// SAFETY: its pointers are used only within the call that sets them, or lead into its own boxes.
unsafe impl Send for Batch {}

fn count(result: i32) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl Batch {
    pub fn new() -> Self {
        // SAFETY: zeroes are valid for both.
        unsafe {
            Self {
                headers: Box::new(std::mem::zeroed()),
                envelopes: Box::new(std::mem::zeroed()),
            }
        }
    }

    fn describe(&mut self, index: usize, bytes: *const [u8]) -> (&mut libc::msghdr, &mut Envelope) {
        let (header, envelope) = (&mut self.headers[index].msg_hdr, &mut self.envelopes[index]);
        envelope.part = libc::iovec {
            iov_base: bytes.cast_mut().cast(),
            iov_len: bytes.len(),
        };
        (
            header.msg_iov,
            header.msg_iovlen,
            header.msg_namelen,
            header.msg_controllen,
        ) = (&mut envelope.part, 1, 0, 0);
        (header, envelope)
    }

    /// Sends runs of `bytes` on a connected socket. The kernel cuts each into datagrams of its size. Returns how many runs went.
    pub fn send(
        &mut self,
        socket: &UdpSocket,
        bytes: &[u8],
        runs: &[(Range<usize>, usize)],
    ) -> io::Result<usize> {
        for (index, (run, size)) in runs.iter().enumerate() {
            let (header, envelope) = self.describe(index, &bytes[run.clone()]);
            if run.len() > *size {
                let length = size_of::<libc::cmsghdr>() + size_of::<u16>();
                (
                    envelope.control.cmsg_len,
                    envelope.control.cmsg_level,
                    envelope.control.cmsg_type,
                ) = (length as _, libc::SOL_UDP, libc::UDP_SEGMENT);
                envelope.segment_bytes = *size as u16;
                (header.msg_control, header.msg_controllen) =
                    ((&raw mut envelope.control).cast(), length as _);
            }
        }
        // SAFETY: each header has just been pointed at live memory.
        count(unsafe {
            libc::sendmmsg(
                socket.as_raw_fd(),
                self.headers.as_mut_ptr(),
                runs.len() as u32,
                0,
            )
        })
    }
}

/// Room for a batch of datagrams, each of which is cut to `size`.
pub struct Inbox {
    batch: Batch,
    bytes: Vec<u8>,
    size: usize,
    received: usize,
}

impl Inbox {
    pub fn new(size: usize) -> Self {
        Self {
            batch: Batch::new(),
            bytes: vec![0; BATCH * size],
            size,
            received: BATCH,
        }
    }

    /// Takes in up to `most` of those that are waiting. It is not an error that there is none.
    pub fn receive(
        &mut self,
        socket: &UdpSocket,
        most: usize,
    ) -> io::Result<impl Iterator<Item = &mut [u8]>> {
        for (index, room) in self
            .bytes
            .chunks_mut(self.size)
            .enumerate()
            .take(std::mem::take(&mut self.received))
        {
            let (header, envelope) = self.batch.describe(index, room);
            (header.msg_name, header.msg_namelen) = (
                (&raw mut envelope.peer).cast(),
                size_of::<libc::sockaddr_in6>() as u32,
            );
        }
        // SAFETY: each header points into this inbox.
        self.received = match count(unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                self.batch.headers.as_mut_ptr(),
                most.min(BATCH) as u32,
                0,
                std::ptr::null_mut(),
            )
        }) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                0
            }
            result => result?,
        };
        Ok(self
            .bytes
            .chunks_mut(self.size)
            .zip(&self.batch.headers[..self.received])
            .map(|(room, header)| &mut room[..header.msg_len as usize]))
    }

    /// Sends those of the last batch whose bits are set in `chosen` back where they came from. Returns how many went.
    pub fn echo(&mut self, socket: &UdpSocket, chosen: u64) -> usize {
        let (mut headers, mut used) = ([const { std::mem::MaybeUninit::uninit() }; BATCH], 0);
        for index in (0..self.received).filter(|index| chosen >> index & 1 == 1) {
            self.batch.envelopes[index].part.iov_len = self.batch.headers[index].msg_len as usize;
            headers[used].write(self.batch.headers[index]);
            used += 1;
        }
        // SAFETY: that many headers are written, and point into this inbox.
        count(unsafe {
            libc::sendmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr().cast(),
                used as u32,
                0,
            )
        })
        .unwrap_or(0)
    }
}
