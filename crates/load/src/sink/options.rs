//! The settings of `taillight sink`, which its UDP and QUIC servers share.

use std::path::PathBuf;

use crate::{Address, Tls};

/// Where the sink listens, and how it answers.
pub struct Options {
    pub address: Address,
    /// Whether to send each UDP datagram back.
    pub is_echo: bool,
    /// Whether a datagram's sockperf header decides if it gets a reply.
    pub speaks_sockperf: bool,
    pub duration_ns: Option<u64>,
    /// Never sleep between polls.
    pub busy_polls: bool,
    pub tls: Tls,
    /// Whether to validate each QUIC client's address with a Retry packet.
    pub retries: bool,
    /// The PEM files of the certificate chain and of its key. Without them, the sink self-signs.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Where to write the self-signed certificate, for clients to trust.
    pub certificate_out: Option<PathBuf>,
}
