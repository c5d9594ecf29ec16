//! The QUIC client of `taillight load` and the QUIC server of `taillight sink`.
//!
//! Each thread drives `quinn-proto`'s state machines directly, with no async runtime.

mod client;
mod connection;
mod datagrams;
mod server;
mod tls;

pub use client::Client;
pub use server::Server;
