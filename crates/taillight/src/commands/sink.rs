//! `taillight sink`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use taillight_load::Address;
use taillight_load::sink::{Counts, Options, serve};
use taillight_present::units::{bytes, count, counted, rate};
use taillight_present::views;

use crate::console::{Output, interruption, progress, say};
use crate::network::Network;
use crate::values;

/// Be a UDP or QUIC server that counts or echoes what `load` sends
///
/// It listens only on the address given, until Ctrl-C. Over QUIC it echoes bidirectional streams in either mode.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  taillight sink quic://127.0.0.1:4433 --write-cert sink.pem")]
pub struct Sink {
    /// udp://ADDRESS:PORT or quic://ADDRESS:PORT. Port 0 takes a free one
    address: Address,
    /// Stop after this long
    #[arg(long, value_name = "T", value_parser = values::duration)]
    duration: Option<u64>,
    #[command(flatten)]
    network: Network,
    /// Have each client prove its address with a Retry packet, as --preset does
    #[arg(long, help_heading = "QUIC")]
    retry: bool,
    /// Use this certificate chain, in PEM form [default: a new self-signed one]
    #[arg(long, value_name = "FILE", requires = "key", help_heading = "QUIC")]
    cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = "QUIC")]
    key: Option<PathBuf>,
    /// Write the self-signed certificate here, for `load --ca`
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "cert",
        help_heading = "QUIC"
    )]
    write_cert: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn described(counts: &Counts) -> String {
    let mut text = format!(
        "Received {} ({})",
        counted(counts.received, "message", "messages"),
        bytes(counts.bytes)
    );
    if let Some(per_second) = counts.rate_per_s {
        text += &format!(" at {}", rate(per_second));
    }
    if let Some(connections) = counts.connections {
        text += &format!(
            " over {}",
            counted(connections, "connection", "connections")
        );
    }
    if counts.echoed > 0 {
        text += &format!(", and echoed {}", count(counts.echoed));
    }
    text
}

impl Sink {
    pub fn run(self) -> Result<ExitCode> {
        let tls = self.network.tls(
            &self.address,
            self.retry || self.cert.is_some() || self.write_cert.is_some(),
        )?;
        let options = Options {
            address: self.address,
            is_echo: self.network.is_echo(),
            speaks_sockperf: self.network.speaks_sockperf(),
            duration_ns: self.duration,
            busy_polls: self.network.busy_poll,
            retries: self.retry || tls.is_solana,
            tls,
            identity: self.cert.zip(self.key),
            certificate_out: self.write_cert,
        };
        let stop = interruption()?;
        let bar = progress(None, "");
        let listening = |address: std::net::SocketAddr| {
            say(&format!(
                "listening on {}",
                Address {
                    port: address.port(),
                    ..options.address.clone()
                }
            ))
        };
        let counts = serve(&options, &stop, listening, |counts| {
            bar.set_message(described(counts))
        })?;
        drop(bar);
        self.output
            .print(|screen| views::load::print_sink_counts(screen, &counts, &described(&counts)))?;
        Ok(ExitCode::SUCCESS)
    }
}
