//! `quic_server PORT CERTIFICATE`: a quinn server on loopback that echoes each stream, until its first client leaves.
//! It writes its certificate to that file. Once a second a task of its own compacts a cache, for 30 ms.

use std::error::Error;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, Incoming, RecvStream, SendStream, ServerConfig, rustls};
use tracing::{Instrument, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[inline(never)]
fn compact_cache() {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(30) {
        let mut entry = 0_u32;
        while black_box(entry) < 10_000 {
            entry += 1;
        }
    }
}

async fn maintain() {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        info_span!("maintenance").in_scope(compact_cache);
    }
}

async fn echo(mut send: SendStream, mut receive: RecvStream) -> Result<()> {
    let read = receive.read_to_end(1 << 20);
    let message = read.instrument(info_span!("read")).await?;
    let write = send.write_all(&message);
    write.instrument(info_span!("write")).await?;
    Ok(send.finish()?)
}

async fn serve(incoming: Incoming) -> Result<()> {
    let connection = incoming.await?;
    loop {
        let (send, receive) = connection.accept_bi().await?;
        tokio::spawn(echo(send, receive).instrument(info_span!("echo")));
    }
}

async fn listen(port: u16, certificate_path: &str) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, which loopback does not need"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let mut tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![identity.cert.der().clone()],
            identity.signing_key.into(),
        )?;
    tls.alpn_protocols = vec![b"taillight".into()];
    let config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let endpoint = Endpoint::server(config, ([127, 0, 0, 1], port).into())?;
    std::fs::write(certificate_path, identity.cert.pem())?;

    tokio::spawn(maintain());
    let incoming = tokio::time::timeout(Duration::from_secs(60), endpoint.accept()).await?;
    // It ends with an error when the client closes the connection.
    let _ = tokio::spawn(serve(incoming.ok_or("the endpoint closed")?)).await?;
    Ok(())
}

fn main() -> Result<()> {
    // quinn's own spans are at lower levels, and one of them lasts as long as its connection.
    let layer = taillight_tracing::layer().with_filter(LevelFilter::INFO);
    tracing_subscriber::registry().with(layer).init();

    let mut arguments = std::env::args().skip(1);
    let (Some(port), Some(certificate_path)) = (arguments.next(), arguments.next()) else {
        return Err("usage: quic_server PORT CERTIFICATE".into());
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    runtime.block_on(listen(port.parse()?, &certificate_path))
}
