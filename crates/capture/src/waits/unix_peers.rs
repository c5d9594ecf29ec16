//! Asks the kernel's `sock_diag` for the name and the peer of a Unix socket, which `/proc` does not give.

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
/// The sizes of `unix_diag_req` and `unix_diag_msg`.
const REQUEST_BYTES: usize = 24;
const REPLY_BYTES: usize = 16;
const SHOW_NAME_AND_PEER: u32 = 1 | 4;
const NAME_ATTRIBUTE: u16 = 0;
const PEER_ATTRIBUTE: u16 = 2;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct UnixSocket {
    /// An abstract name starts with `@`.
    pub name: Option<String>,
    /// The inode of the other end.
    pub peer: Option<u64>,
}

/// `None` if the socket is closed, or is in another network namespace.
pub fn look_up(inode: u64) -> Option<UnixSocket> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    net::send(
        &socket,
        &request(inode.try_into().ok()?),
        SendFlags::empty(),
    )
    .ok()?;
    let mut reply = [0; 512];
    let (length, _) = net::recv(&socket, &mut reply, RecvFlags::DONTWAIT).ok()?;
    parse(&reply[..length])
}

fn request(inode: u32) -> Vec<u8> {
    let [any_state, no_cookie] = [u32::MAX; 2];
    let mut bytes = Vec::from(((HEADER_BYTES + REQUEST_BYTES) as u32).to_ne_bytes());
    bytes.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    bytes.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    bytes.resize(HEADER_BYTES, 0);
    bytes.extend([libc::AF_UNIX as u8, 0, 0, 0]);
    let words = [any_state, inode, SHOW_NAME_AND_PEER, no_cookie, no_cookie];
    bytes.extend(words.into_iter().flat_map(u32::to_ne_bytes));
    bytes
}

fn parse(reply: &[u8]) -> Option<UnixSocket> {
    let half_word =
        |bytes: &[u8], at: usize| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    if half_word(reply, 4)? != SOCK_DIAG_BY_FAMILY {
        return None;
    }
    let mut socket = UnixSocket::default();
    let mut attributes = reply.get(HEADER_BYTES + REPLY_BYTES..)?;
    while let Some(length) = half_word(attributes, 0).map(usize::from) {
        let value = attributes.get(4..length)?;
        match half_word(attributes, 2)? {
            NAME_ATTRIBUTE => {
                let name = String::from_utf8_lossy(value);
                socket.name = Some(name.trim_end_matches('\0').replace('\0', "@"));
            }
            PEER_ATTRIBUTE => {
                let inode = u32::from_ne_bytes(*value.first_chunk()?);
                socket.peer = (inode != 0).then_some(inode.into());
            }
            _ => {}
        }
        attributes = attributes
            .get(length.next_multiple_of(4)..)
            .unwrap_or_default();
    }
    Some(socket)
}
