//! The flags that `load` and `sink` share.

use anyhow::{Result, ensure};
use taillight_load::{Address, Tls};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// No reply. Over QUIC a message is timed to its acknowledgement
    Oneway,
    /// Each message comes back
    Echo,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Header {
    /// The 14 bytes that sockperf's client and server use
    Sockperf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Preset {
    /// A Solana validator's transaction port: its ALPN, X25519, AES-128-GCM and self-signed Ed25519 certificates
    SolanaTpu,
}

#[derive(clap::Args)]
pub struct Network {
    /// Whether messages are answered
    #[arg(long, value_enum, default_value = "oneway")]
    mode: Mode,
    /// Start each UDP message with another tool's header
    #[arg(long, value_enum)]
    header: Option<Header>,
    /// Never sleep. It takes a whole core, and gives the lowest latency
    #[arg(long)]
    pub busy_poll: bool,
    /// The application protocol [default: taillight]
    #[arg(long, value_name = "NAME", help_heading = "QUIC")]
    alpn: Option<String>,
    /// Speak as a known kind of server expects
    #[arg(long, value_enum, help_heading = "QUIC")]
    preset: Option<Preset>,
}

impl Network {
    pub fn is_echo(&self) -> bool {
        self.mode == Mode::Echo
    }

    pub fn speaks_sockperf(&self) -> bool {
        self.header.is_some()
    }

    /// Checks that the flags suit `address`, and returns the TLS settings that they give.
    ///
    /// `has_quic_flags` says that the user gave a QUIC flag that only `load`, or only `sink`, has.
    pub fn tls(&self, address: &Address, has_quic_flags: bool) -> Result<Tls> {
        ensure!(
            address.is_quic || !(has_quic_flags || self.alpn.is_some()),
            "flags for QUIC need a quic:// address"
        );
        ensure!(
            !address.is_quic || self.header.is_none(),
            "--header needs a udp:// address"
        );
        let default_alpn = match self.preset {
            Some(Preset::SolanaTpu) => "solana-tpu",
            None => "taillight",
        };
        let alpn = self.alpn.as_deref().unwrap_or(default_alpn).to_owned();
        ensure!(
            (1..=255).contains(&alpn.len()),
            "--alpn must have from 1 to 255 bytes"
        );
        Ok(Tls {
            alpn,
            is_solana: self.preset.is_some(),
            ..Tls::default()
        })
    }
}
