//! Finds the two ends of a socket.

use std::net::{IpAddr, SocketAddr};

use rustc_hash::{FxHashMap, FxHashSet};

use super::channel::Queue;
use super::time_budget::TimeBudget;
use super::unix_peers;

/// What a socket receives from and sends to.
pub struct Ends {
    pub name: String,
    pub incoming: Option<Queue>,
    pub outgoing: Option<Queue>,
    /// Where its `connect` goes.
    pub listener: Option<Queue>,
}

/// A line of `/proc/PID/net/tcp`, or of its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Row {
    inode: u64,
    local: SocketAddr,
    remote: SocketAddr,
}

#[derive(Default)]
struct Table {
    rows: FxHashMap<u64, Row>,
    /// The ports of the sockets that have no peer.
    open_ports: FxHashSet<u16>,
}

/// The kernel's tables of sockets, as last read. Reading one takes milliseconds.
#[derive(Default)]
pub struct Sockets {
    tables: FxHashMap<&'static str, Table>,
    budget: TimeBudget,
}

impl Sockets {
    /// `link` is the socket's entry in `/proc/PID/fd`.
    pub fn ends(&mut self, pid: u32, link: &str, inode: u64) -> Option<Ends> {
        let mut protocol = [0; 32];
        let length = rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol).ok()?;
        let file = match &protocol[..length] {
            b"TCP\0" => "tcp",
            b"TCPv6\0" => "tcp6",
            b"UDP\0" => "udp",
            b"UDPv6\0" => "udp6",
            name if name.starts_with(b"UNIX") => return unix_ends(inode),
            _ => return None,
        };
        let table = self.tables.entry(file).or_default();
        if !table.rows.contains_key(&inode) {
            let read = || std::fs::read_to_string(format!("/proc/{pid}/net/{file}")).ok();
            *table = parse_table(&self.budget.run(read)?);
        }
        let Row { local, remote, .. } = *table.rows.get(&inode)?;
        let (port, has_peer) = (local.port(), remote.port() != 0);
        Some(if file.starts_with("udp") {
            Ends {
                name: if has_peer {
                    format!("the UDP socket to {remote}")
                } else {
                    format!("UDP port {port}")
                },
                incoming: Some(Queue::Udp { port }),
                outgoing: has_peer.then_some(Queue::Udp {
                    port: remote.port(),
                }),
                listener: None,
            }
        } else if has_peer {
            let side = if table.open_ports.contains(&port) {
                "from"
            } else {
                "to"
            };
            Ends {
                name: format!("the connection {side} {remote}"),
                incoming: Some(Queue::Tcp {
                    from: remote,
                    to: local,
                }),
                outgoing: Some(Queue::Tcp {
                    from: local,
                    to: remote,
                }),
                listener: Some(Queue::Listener {
                    port: remote.port(),
                }),
            }
        } else {
            Ends {
                name: format!("TCP port {port}"),
                incoming: Some(Queue::Listener { port }),
                outgoing: None,
                listener: None,
            }
        })
    }
}

fn unix_ends(inode: u64) -> Option<Ends> {
    let socket = unix_peers::look_up(inode)?;
    let name = socket
        .name
        .or_else(|| unix_peers::look_up(socket.peer?)?.name);
    Some(Ends {
        name: name.map_or("a Unix socket".into(), |name| format!("the socket {name}")),
        incoming: Some(Queue::Unix { inode }),
        outgoing: socket.peer.map(|inode| Queue::Unix { inode }),
        listener: None,
    })
}

fn parse_table(text: &str) -> Table {
    let mut table = Table::default();
    for row in text.lines().filter_map(parse_row) {
        if row.remote.port() == 0 {
            table.open_ports.insert(row.local.port());
        }
        table.rows.insert(row.inode, row);
    }
    table
}

fn parse_row(line: &str) -> Option<Row> {
    let mut fields = line.split_ascii_whitespace().skip(1);
    Some(Row {
        local: parse_address(fields.next()?)?,
        remote: parse_address(fields.next()?)?,
        inode: fields.nth(6)?.parse().ok()?,
    })
}

/// The kernel prints an address as words in its own byte order.
fn parse_address(field: &str) -> Option<SocketAddr> {
    let (words, port) = field.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..words.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(words.get(at..at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    // The two ends of one connection may be of different families.
    Some(SocketAddr::new(
        address.to_canonical(),
        u16::from_str_radix(port, 16).ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_peer_of_an_ipv6_socket_reads_as_it_does_at_its_own_end() {
        let line = |local: &str, remote: &str| {
            format!("  1: {local} {remote} 01 0:0 00:0 0 1000 0 4242 1 0")
        };
        let mapped = "0000000000000000FFFF00000100007F";
        let client = parse_row(&line("0100007F:C000", "0100007F:18EB")).unwrap();
        let server =
            parse_row(&line(&format!("{mapped}:18EB"), &format!("{mapped}:C000"))).unwrap();
        assert_eq!(client.remote.to_string(), "127.0.0.1:6379");
        assert_eq!(
            (client.inode, client.local, client.remote),
            (4242, server.remote, server.local)
        );
        assert_eq!(parse_row("  sl  local_address rem_address   st"), None);
    }
}
