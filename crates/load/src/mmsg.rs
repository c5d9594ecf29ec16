//! Sends and receives many UDP datagrams in one system call, with `sendmmsg` and `recvmmsg`. The
//! UDP client and the UDP sink use this. QUIC has its own I/O.

use std::io;
use std::net::UdpSocket;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// The most messages in one system call.
pub const BATCH: usize = 64;
/// The largest UDP payload over IPv4, which also limits one segmented send.
pub const LARGEST_DATAGRAM: usize = 65_507;

/// Consecutive datagrams of one size in a buffer. The kernel splits them apart (UDP GSO).
pub struct DatagramRun {
    pub bytes: Range<usize>,
    pub datagram_size: usize,
}

/// The memory that one `mmsghdr` points to.
#[derive(Clone, Copy)]
#[repr(C)]
struct HeaderData {
    iovec: libc::iovec,
    peer: libc::sockaddr_in6,
    /// With `segment_bytes`, which must follow it, a `UDP_SEGMENT` control message.
    control: libc::cmsghdr,
    segment_bytes: u16,
    arrival: Arrival,
}

/// Room for one `IP_PKTINFO` or `IPV6_PKTINFO` control message, which gives the address that a datagram was
/// sent to. Passed to `sendmmsg`, the same message makes that address the reply's source.
///
/// An IPv6 socket may be given both messages. `IPV6_PKTINFO` comes first, and the other does not fit.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arrival {
    control: libc::cmsghdr,
    info: PacketInfo,
}

#[derive(Clone, Copy)]
#[repr(C)]
union PacketInfo {
    ipv4: libc::in_pktinfo,
    ipv6: libc::in6_pktinfo,
}

impl Arrival {
    /// Lets the kernel choose the reply's interface. The route to the sender need not lead through the
    /// interface by which the sender's datagram arrived.
    fn forget_interface(&mut self) {
        match self.control.cmsg_level {
            libc::IPPROTO_IP => self.info.ipv4.ipi_ifindex = 0,
            _ => self.info.ipv6.ipi6_ifindex = 0,
        }
    }
}

/// The arguments of one `sendmmsg` or `recvmmsg` call, allocated once.
pub struct Batch {
    headers: Box<[libc::mmsghdr; BATCH]>,
    header_data: Box<[HeaderData; BATCH]>,
}

// SAFETY: each pointer is used only in the call that sets it, or points to the owner's heap memory.
unsafe impl Send for Batch {}

/// A system call's result, as a number of messages or as `errno`.
fn count(result: i32) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl Batch {
    pub fn new() -> Self {
        // SAFETY: zeroes are valid for both.
        unsafe {
            Self {
                headers: Box::new(std::mem::zeroed()),
                header_data: Box::new(std::mem::zeroed()),
            }
        }
    }

    /// Points header `index` at `bytes`, with no address and no control message.
    fn describe(
        &mut self,
        index: usize,
        bytes: *const [u8],
    ) -> (&mut libc::msghdr, &mut HeaderData) {
        let header = &mut self.headers[index].msg_hdr;
        let data = &mut self.header_data[index];
        data.iovec = libc::iovec {
            iov_base: bytes.cast_mut().cast(),
            iov_len: bytes.len(),
        };
        header.msg_iov = &mut data.iovec;
        header.msg_iovlen = 1;
        header.msg_namelen = 0;
        header.msg_controllen = 0;
        (header, data)
    }

    /// Sends runs of datagrams from `bytes` on a connected socket. Returns how many runs were sent.
    pub fn send(
        &mut self,
        socket: &UdpSocket,
        bytes: &[u8],
        runs: &[DatagramRun],
    ) -> io::Result<usize> {
        for (index, run) in runs.iter().enumerate() {
            let (header, data) = self.describe(index, &bytes[run.bytes.clone()]);
            if run.bytes.len() > run.datagram_size {
                let length = size_of::<libc::cmsghdr>() + size_of::<u16>();
                data.control.cmsg_len = length as _;
                data.control.cmsg_level = libc::SOL_UDP;
                data.control.cmsg_type = libc::UDP_SEGMENT;
                data.segment_bytes = run.datagram_size as u16;
                header.msg_control = (&raw mut data.control).cast();
                header.msg_controllen = length as _;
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

/// Buffers for one batch of received datagrams.
pub struct ReceiveBatch {
    batch: Batch,
    bytes: Vec<u8>,
    /// Each buffer's size. A longer datagram is truncated.
    size: usize,
    /// How many headers the last call used, and so how many must be reset before the next call.
    received: usize,
}

impl ReceiveBatch {
    pub fn new(size: usize) -> Self {
        Self {
            batch: Batch::new(),
            bytes: vec![0; BATCH * size],
            size,
            received: BATCH,
        }
    }

    /// Receives up to `most` datagrams without blocking. An empty batch is not an error.
    pub fn receive(
        &mut self,
        socket: &UdpSocket,
        most: usize,
    ) -> io::Result<impl Iterator<Item = &mut [u8]>> {
        let used = std::mem::take(&mut self.received);
        for (index, buffer) in self.bytes.chunks_mut(self.size).enumerate().take(used) {
            let (header, data) = self.batch.describe(index, buffer);
            header.msg_name = (&raw mut data.peer).cast();
            header.msg_namelen = size_of::<libc::sockaddr_in6>() as u32;
            header.msg_control = (&raw mut data.arrival).cast();
            header.msg_controllen = size_of::<Arrival>() as _;
        }
        // SAFETY: each header points into `self`.
        let result = count(unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                self.batch.headers.as_mut_ptr(),
                most.min(BATCH) as u32,
                0,
                std::ptr::null_mut(),
            )
        });
        self.received = match result {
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
            .map(|(buffer, header)| &mut buffer[..header.msg_len as usize]))
    }

    /// Returns datagrams of the last batch to their senders. Bit `n` of `chosen` selects datagram
    /// `n`. Returns how many were sent.
    pub fn echo(&mut self, socket: &UdpSocket, chosen: u64) -> usize {
        let mut headers = [const { std::mem::MaybeUninit::uninit() }; BATCH];
        let mut used = 0;
        for index in (0..self.received).filter(|index| chosen >> index & 1 == 1) {
            self.batch.header_data[index].iovec.iov_len =
                self.batch.headers[index].msg_len as usize;
            self.batch.header_data[index].arrival.forget_interface();
            headers[used].write(self.batch.headers[index]);
            used += 1;
        }
        // SAFETY: the first `used` headers are written, and point into `self`.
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
