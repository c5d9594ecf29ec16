//! The settings of a load run: what to send, where, and at what rate. The command line fills them
//! in.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use crate::{Error, Messages, Result, cannot};

/// A parsed `udp://HOST:PORT` or `quic://HOST:PORT`.
#[derive(Clone, Debug)]
pub struct Address {
    pub is_quic: bool,
    pub host: String,
    pub port: u16,
}

impl std::str::FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = || {
            let (scheme, rest) = text.trim().trim_end_matches('/').split_once("://")?;
            let is_quic = match scheme.to_ascii_lowercase().as_str() {
                "udp" => false,
                "quic" => true,
                _ => return None,
            };
            let (host, port) = rest.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
            Some(Self {
                is_quic,
                host: host.trim_matches(['[', ']']).into(),
                port: port.parse().ok()?,
            })
        };
        parsed().ok_or_else(|| Error("write udp://HOST:PORT or quic://HOST:PORT".into()))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let host = if self.host.contains(':') {
            format!("[{}]", self.host)
        } else {
            self.host.clone()
        };
        write!(
            out,
            "{}://{host}:{}",
            if self.is_quic { "quic" } else { "udp" },
            self.port
        )
    }
}

impl Address {
    /// Looks up the host. IPv4 is preferred, so that a client and a sink agree on a name that has
    /// both kinds of address.
    pub(crate) fn resolve(&self) -> Result<SocketAddr> {
        let all = (self.host.as_str(), self.port)
            .to_socket_addrs()
            .map_err(cannot(format!("find {}", self.host)))?;
        all.min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| Error(format!("{} has no address", self.host)))
    }
}

/// The TLS settings of a QUIC client or server.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub alpn: String,
    /// A PEM file of certificates to trust, in place of the system's.
    pub authorities: Option<PathBuf>,
    /// Accept any server certificate.
    pub is_insecure: bool,
    /// Use a Solana validator's settings: X25519, AES-128-GCM and a self-signed Ed25519
    /// certificate.
    pub is_solana: bool,
    /// A Solana keypair file for the self-signed certificate. Without one, a key is generated.
    pub keypair: Option<PathBuf>,
}

/// The rate and length of one step of a run.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Messages a second, over all shards and threads. `None` for as many as possible.
    pub per_second: Option<f64>,
    /// Whether the gaps between messages are exponentially distributed, and not equal.
    pub is_poisson: bool,
    pub duration_ns: u64,
    /// A limit on the number of messages, over all shards and threads.
    pub count: Option<u64>,
}

/// Everything that one `taillight load` process needs for its run.
pub struct Plan {
    pub target: Address,
    pub steps: Vec<Pace>,
    pub messages: Messages,
    /// Whether the target replies to each message.
    pub is_echo: bool,
    /// The number of connections, over all threads.
    pub connections: usize,
    pub threads: usize,
    /// This process's shard number, and the number of shards that share the load.
    pub shard: (u64, u64),
    /// A message fails if it waits this long to be sent, or this long for its reply.
    pub timeout_ns: u64,
    /// Never sleep between polls.
    pub busy_polls: bool,
    pub tls: Tls,
}
