//! Gives each thing that can be waited for the same [`Channel`] in every process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::num::NonZeroU32;

use taillight_recording::Channel;

/// One direction of a pipe or a socket, or anything else that is filled and emptied.
#[derive(Clone, Copy, Hash)]
pub enum Queue {
    Pipe {
        inode: u64,
    },
    Tcp {
        from: SocketAddr,
        to: SocketAddr,
    },
    /// Connections that wait to be accepted.
    Listener {
        port: u16,
    },
    Udp {
        port: u16,
    },
    /// What this Unix socket receives.
    Unix {
        inode: u64,
    },
    Eventfd {
        id: u64,
    },
    Signals {
        pid: u32,
    },
}

/// What a thread can wait for.
#[derive(Hash)]
pub enum Awaited {
    /// Something to take from the queue.
    Data(Queue),
    /// Free space in the queue.
    Room(Queue),
    PrivateFutex {
        pid: u32,
        address: u64,
    },
    SharedFutex {
        inode: u64,
        offset: u64,
    },
    Semaphores {
        id: u32,
    },
}

impl Awaited {
    pub fn channel(self) -> Channel {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        Channel(NonZeroU32::new(hasher.finish() as u32).unwrap_or(NonZeroU32::MIN))
    }
}
