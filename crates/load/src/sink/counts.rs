//! The result of `taillight sink`, which its UDP and QUIC servers fill in.

use serde::Serialize;

/// What the sink has received and echoed. A message is a datagram or a QUIC stream.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    pub received: u64,
    pub bytes: u64,
    pub echoed: u64,
    /// Completed QUIC handshakes. `None` for UDP.
    pub connections: Option<u64>,
    /// From the first message to the last.
    pub duration_ns: u64,
    pub rate_per_s: Option<f64>,
}
