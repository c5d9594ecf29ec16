//! Finds what a descriptor of a running process is.

use std::fs;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use taillight_recording::Channel;

use super::channel::{Awaited, Queue};
use super::sockets::Sockets;

/// How many of an epoll set's descriptors are looked at.
const MAX_EPOLL_TARGETS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DescriptorKind {
    /// A pipe, a socket, a terminal, or anything else that another party fills.
    #[default]
    Stream,
    File,
    Timer,
}

/// What one kind of call on a descriptor may sleep on, and may wake sleepers on.
#[derive(Clone, Copy, Default)]
pub struct Channels {
    pub awaits: Option<Channel>,
    pub signals: Option<Channel>,
}

#[derive(Clone, Default)]
pub struct Descriptor {
    pub kind: DescriptorKind,
    pub name: Option<String>,
    pub reading: Channels,
    pub writing: Channels,
    pub connecting: Channels,
    /// Whether a later look may learn more, as it does of a socket that has yet to be accepted.
    pub is_provisional: bool,
}

impl Descriptor {
    fn named(kind: DescriptorKind, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: Some(name.into()),
            ..Self::default()
        }
    }

    fn stream(name: impl Into<String>, incoming: Option<Queue>, outgoing: Option<Queue>) -> Self {
        let data = |queue: Option<Queue>| queue.map(|queue| Awaited::Data(queue).channel());
        let room = |queue: Option<Queue>| queue.map(|queue| Awaited::Room(queue).channel());
        Self {
            reading: Channels {
                awaits: data(incoming),
                signals: room(incoming),
            },
            writing: Channels {
                awaits: room(outgoing),
                signals: data(outgoing),
            },
            ..Self::named(DescriptorKind::Stream, name)
        }
    }

    fn pipe(name: impl Into<String>, inode: u64) -> Self {
        let queue = Some(Queue::Pipe { inode });
        Self::stream(name, queue, queue)
    }
}

/// `None` if the descriptor is closed, or may not be looked at.
pub fn look_up(pid: u32, number: u32, sockets: &mut Sockets) -> Option<Descriptor> {
    let link = format!("/proc/{pid}/fd/{number}");
    let target = target_of(pid, number)?;
    let inode_after = |prefix| {
        target
            .strip_prefix(prefix)?
            .strip_suffix(']')?
            .parse::<u64>()
            .ok()
    };
    if let Some(inode) = inode_after("pipe:[") {
        return Some(Descriptor::pipe("a pipe", inode));
    }
    if let Some(inode) = inode_after("socket:[") {
        let Some(ends) = sockets.ends(pid, &link, inode) else {
            return Some(Descriptor {
                is_provisional: true,
                ..Descriptor::named(DescriptorKind::Stream, "a socket")
            });
        };
        let mut socket = Descriptor::stream(ends.name, ends.incoming, ends.outgoing);
        socket.connecting.signals = ends.listener.map(|queue| Awaited::Data(queue).channel());
        socket.is_provisional = matches!(
            (ends.incoming, ends.outgoing),
            (Some(Queue::Unix { .. }), None)
        );
        return Some(socket);
    }
    Some(match target.as_str() {
        "anon_inode:[eventfd]" => {
            let queue = Some(eventfd_queue(pid, number));
            Descriptor::stream("an eventfd", queue, queue)
        }
        "anon_inode:[signalfd]" => {
            Descriptor::stream("a signal", Some(Queue::Signals { pid }), None)
        }
        "anon_inode:[timerfd]" => Descriptor::named(DescriptorKind::Timer, "a timer"),
        "anon_inode:[eventpoll]" => {
            Descriptor::stream("an epoll set", wake_queue(pid, number), None)
        }
        _ => {
            // A file server that does not answer must not hold the recorder up.
            let wanted = StatxFlags::TYPE | StatxFlags::INO;
            let status = rustix::fs::statx(CWD, &link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
            match FileType::from_raw_mode(status.stx_mode.into()) {
                FileType::Fifo => Descriptor::pipe(format!("the pipe {target}"), status.stx_ino),
                FileType::RegularFile | FileType::Directory | FileType::BlockDevice => {
                    Descriptor::named(DescriptorKind::File, target)
                }
                _ => Descriptor::named(DescriptorKind::Stream, target),
            }
        }
    })
}

fn target_of(pid: u32, number: u32) -> Option<String> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{number}")).ok()?;
    Some(target.to_string_lossy().into())
}

/// The first word after each `key` in the descriptor's `fdinfo`.
fn numbers_in_info(pid: u32, number: u32, key: &str) -> Vec<u32> {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).unwrap_or_default();
    let parse = |line: &str| {
        line.strip_prefix(key)?
            .split_ascii_whitespace()
            .next()?
            .parse()
            .ok()
    };
    info.lines().filter_map(parse).collect()
}

/// Before Linux 5.2 an eventfd has no id, and is known only within its process.
fn eventfd_queue(pid: u32, number: u32) -> Queue {
    let id = numbers_in_info(pid, number, "eventfd-id:").pop();
    Queue::Eventfd {
        id: id.map_or(u64::from(pid) << 32 | u64::from(number), u64::from),
    }
}

/// The first eventfd or signalfd in an epoll set, which is taken to be how other threads wake the event
/// loop. The set is searched because the loop may never read that descriptor.
fn wake_queue(pid: u32, epoll: u32) -> Option<Queue> {
    let mut targets = numbers_in_info(pid, epoll, "tfd:");
    targets.sort_unstable();
    targets
        .into_iter()
        .take(MAX_EPOLL_TARGETS)
        .find_map(|number| match target_of(pid, number)?.as_str() {
            "anon_inode:[eventfd]" => Some(eventfd_queue(pid, number)),
            "anon_inode:[signalfd]" => Some(Queue::Signals { pid }),
            _ => None,
        })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn own(descriptor: &impl AsRawFd) -> Descriptor {
        look_up(
            std::process::id(),
            descriptor.as_raw_fd() as u32,
            &mut Sockets::default(),
        )
        .unwrap()
    }

    fn assert_feeds(writer: &Descriptor, reader: &Descriptor) {
        assert!(
            writer.writing.signals.is_some() && writer.writing.signals != writer.writing.awaits
        );
        assert_eq!(writer.writing.signals, reader.reading.awaits);
        assert_eq!(writer.writing.awaits, reader.reading.signals);
    }

    #[test]
    fn the_two_ends_of_a_pipe_or_a_socket_agree_on_their_channels() {
        let (reader, writer) = std::io::pipe().unwrap();
        assert_feeds(&own(&writer), &own(&reader));

        let (left, right) = UnixStream::pair().unwrap();
        assert_feeds(&own(&left), &own(&right));
        assert_ne!(own(&left).writing.signals, own(&left).reading.awaits);

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let (server, peer) = listener.accept().unwrap();
        assert_feeds(&own(&client), &own(&server));
        assert_feeds(&own(&server), &own(&client));
        assert_eq!(
            own(&client).connecting.signals,
            own(&listener).reading.awaits
        );
        assert_eq!(
            own(&client).name,
            Some(format!("the connection to {address}"))
        );
        assert_eq!(
            own(&server).name,
            Some(format!("the connection from {peer}"))
        );
    }

    #[test]
    fn a_file_is_named_by_its_path() {
        let path = std::env::current_exe().unwrap();
        let file = own(&fs::File::open(&path).unwrap());
        assert_eq!(
            (file.kind, file.name.as_deref()),
            (DescriptorKind::File, path.to_str())
        );
    }
}
