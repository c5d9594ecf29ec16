//! Non-blocking UDP sockets with large buffers, and waiting until any of a thread's sockets is
//! readable. The UDP and QUIC code both use them.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

/// The kernel grants at most `net.core.rmem_max` and `wmem_max` of this.
const BUFFER_BYTES: usize = 8 << 20;
const EVENTS_PER_WAIT: usize = 64;

/// Opens a non-blocking socket on `address`.
pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(BUFFER_BYTES)?;
    options.set_send_buffer_size(BUFFER_BYTES)?;
    options.set_nonblocking(true)?;
    Ok(socket)
}

/// Turns on `ipv4_option`, and on an IPv6 socket `ipv6_option` too.
fn enable(socket: &UdpSocket, ipv4_option: c_int, ipv6_option: c_int) -> io::Result<()> {
    let set = |level, option| {
        let on: c_int = 1;
        // SAFETY: the option's value is a `c_int`, which lives through the call.
        match unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                level,
                option,
                (&raw const on).cast(),
                size_of::<c_int>() as u32,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    if socket.local_addr()?.is_ipv6() {
        set(libc::IPPROTO_IPV6, ipv6_option)?;
    }
    set(libc::IPPROTO_IP, ipv4_option)
}

/// Sets `IP_RECVERR`, so that a send fails if this machine's queueing discipline drops the datagram.
/// The caller must call [`clear_errors`] after each error on the socket.
pub fn report_all_errors(socket: &UdpSocket) -> io::Result<()> {
    enable(socket, libc::IP_RECVERR, libc::IPV6_RECVERR)
}

/// Empties the socket's queue of errors, which would fill its buffer and end every wait.
pub fn clear_errors(socket: &UdpSocket) {
    while socket2::SockRef::from(socket)
        .recv_with_flags(&mut [], libc::MSG_ERRQUEUE)
        .is_ok()
    {}
}

/// Has each datagram come with the address that it was sent to.
pub fn report_destinations(socket: &UdpSocket) -> io::Result<()> {
    enable(socket, libc::IP_PKTINFO, libc::IPV6_RECVPKTINFO)
}

/// Sleeps until there is something to read, for at most `ns`.
pub fn wait(descriptor: impl AsFd, ns: u64) {
    if ns > 0 {
        let timeout = Timespec {
            tv_sec: (ns / 1_000_000_000) as i64,
            tv_nsec: (ns % 1_000_000_000) as i64,
        };
        // A signal only ends the wait early.
        let _ = poll(
            &mut [PollFd::new(&descriptor, PollFlags::IN)],
            Some(&timeout),
        );
    }
}

/// One sender thread's connected sockets.
pub struct Sockets {
    pub all: Vec<UdpSocket>,
    /// `None` for a single socket, which is cheaper to read without asking epoll first.
    epoll: Option<OwnedFd>,
}

impl Sockets {
    pub fn connect(target: SocketAddr, count: usize) -> io::Result<Self> {
        let any = if target.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let mut all = Vec::new();
        for _ in 0..count {
            let socket = bind((any, 0).into())?;
            socket.connect(target)?;
            all.push(socket);
        }
        if count <= 1 {
            return Ok(Self { all, epoll: None });
        }
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (index, socket) in (0..).zip(&all) {
            let data = epoll::EventData::new_u64(index);
            epoll::add(&epoll, socket, data, epoll::EventFlags::IN)?;
        }
        Ok(Self {
            all,
            epoll: Some(epoll),
        })
    }

    /// Waits up to `wait_ns`, then fills `ready` with the indices of the sockets that may be
    /// readable.
    pub fn ready(&mut self, wait_ns: u64, ready: &mut Vec<usize>) {
        ready.clear();
        wait(
            self.epoll.as_ref().map_or(self.all[0].as_fd(), AsFd::as_fd),
            wait_ns,
        );
        let Some(epoll) = &self.epoll else {
            ready.push(0);
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); EVENTS_PER_WAIT];
        if let Ok((events, _)) = epoll::wait(epoll, &mut buffer, Some(&Timespec::default())) {
            ready.extend(events.iter().map(|event| event.data.u64() as usize));
        }
    }
}
