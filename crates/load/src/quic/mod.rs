//! QUIC, with `quinn-proto` driven directly by the thread that makes or takes the messages.

mod client;
mod link;
mod server;
mod tls;
mod wire;

pub use client::Client;
pub use server::Server;
