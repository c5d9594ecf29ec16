//! A thread's sockets, and waiting for any of them.

use std::io;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

/// The kernel grants at most `net.core.rmem_max` and `wmem_max` of this.
const BUFFER_BYTES: usize = 8 << 20;

pub fn bind(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    let options = socket2::SockRef::from(&socket);
    options
        .set_recv_buffer_size(BUFFER_BYTES)
        .and(options.set_send_buffer_size(BUFFER_BYTES))
        .and(options.set_nonblocking(true))?;
    Ok(socket)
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

pub struct Sockets {
    pub all: Vec<UdpSocket>,
    /// One socket is simply read.
    epoll: Option<OwnedFd>,
}

impl Sockets {
    pub fn connect(target: SocketAddr, count: usize) -> io::Result<Self> {
        let any = if target.is_ipv4() {
            IpAddr::from(Ipv4Addr::UNSPECIFIED)
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let connect =
            |_| bind((any, 0).into()).and_then(|socket| socket.connect(target).map(|()| socket));
        let all = (0..count).map(connect).collect::<io::Result<Vec<_>>>()?;
        let epoll = (count > 1)
            .then(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .transpose()?;
        for (epoll, (index, socket)) in epoll.iter().cycle().zip((0..).zip(&all)) {
            epoll::add(
                epoll,
                socket,
                epoll::EventData::new_u64(index),
                epoll::EventFlags::IN,
            )?;
        }
        Ok(Self { all, epoll })
    }

    /// Puts in `ready` the sockets that may have something to read, after waiting for up to `wait_ns` for one.
    pub fn ready(&mut self, wait_ns: u64, ready: &mut Vec<usize>) {
        ready.clear();
        wait(
            self.epoll.as_ref().map_or(self.all[0].as_fd(), AsFd::as_fd),
            wait_ns,
        );
        let Some(epoll) = &self.epoll else {
            return ready.push(0);
        };
        let mut room = [MaybeUninit::uninit(); 64];
        let events = epoll::wait(epoll, &mut room, Some(&Timespec::default()));
        ready.extend(
            events
                .iter()
                .flat_map(|it| &*it.0)
                .map(|event| event.data.u64() as usize),
        );
    }
}
