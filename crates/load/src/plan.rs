//! What to send, where, and when.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use crate::{Error, Messages, Result, cannot};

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
            let is_quic = ["udp", "quic"]
                .iter()
                .position(|it| it.eq_ignore_ascii_case(scheme))?
                == 1;
            let (host, port) = rest.rsplit_once(':').filter(|it| !it.0.is_empty())?;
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
    /// A name that has both kinds of address gets its IPv4 one, on both sides.
    pub(crate) fn resolve(&self) -> Result<SocketAddr> {
        let all = (self.host.as_str(), self.port)
            .to_socket_addrs()
            .map_err(cannot(format!("find {}", self.host)))?;
        all.min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| Error(format!("{} has no address", self.host)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub alpn: String,
    pub authorities: Option<PathBuf>,
    pub is_insecure: bool,
    /// X25519, AES-128-GCM, and a self-signed Ed25519 certificate, from `keypair` if there is one.
    pub is_solana: bool,
    pub keypair: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Over all shards and threads. `None` for as many as possible.
    pub per_second: Option<f64>,
    pub is_poisson: bool,
    pub duration_ns: u64,
    /// Over all shards and threads.
    pub count: Option<u64>,
}

pub struct Plan {
    pub target: Address,
    pub steps: Vec<Pace>,
    pub messages: Messages,
    pub is_echo: bool,
    /// Over all threads.
    pub connections: usize,
    pub threads: usize,
    /// This one's number, and how many there are.
    pub shard: (u64, u64),
    pub timeout_ns: u64,
    pub busy_polls: bool,
    pub tls: Tls,
}
