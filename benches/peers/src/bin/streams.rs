//! `streams PORT SIZE`: a plain quinn and tokio client. For two seconds it sends a stream a message to
//! loopback, and times each to its acknowledgement. It prints the streams a second, and their mean latency.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicClientConfig;
use quinn::rustls::pki_types::CertificateDer;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::{ClientConfig, Endpoint, rustls};
use tokio::task::JoinSet;

/// `load` uses it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Over both sizes it is faster than 64, 1,024 or 2,048.
const IN_FLIGHT: usize = 256;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers: Vec<u16> = std::env::args()
        .skip(1)
        .map(|it| it.parse())
        .collect::<Result<_, _>>()?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("sink.pem")?)?;
    #[allow(deprecated, reason = "`load` uses it too")]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites = vec![rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let builder = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"taillight".into()];
    let config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    let endpoint = Endpoint::client(([127, 0, 0, 1], 0).into())?;
    let connection = endpoint
        .connect_with(config, ([127, 0, 0, 1], numbers[0]).into(), "localhost")?
        .await?;

    let (message, began, mut tasks) = (
        &*vec![7; numbers[1].into()].leak(),
        Instant::now(),
        JoinSet::new(),
    );
    for _ in 0..IN_FLIGHT {
        let connection = connection.clone();
        tasks.spawn(async move {
            let (mut count, mut waited) = (0, Duration::ZERO);
            while let sent = Instant::now()
                && sent - began < Duration::from_secs(2)
            {
                let mut stream = connection.open_uni().await.expect("the sink is up");
                stream.write_all(message).await.expect("the sink reads");
                stream.finish().expect("it is open");
                stream.stopped().await.expect("the sink acknowledges");
                (count, waited) = (count + 1, waited + sent.elapsed());
            }
            (count, waited)
        });
    }
    let (count, waited) = tasks
        .join_all()
        .await
        .into_iter()
        .fold((0, Duration::ZERO), |a, b| (a.0 + b.0, a.1 + b.1));
    println!(
        "{} {:?}",
        f64::from(count) / began.elapsed().as_secs_f64(),
        waited / count
    );
    connection.close(0_u8.into(), b"");
    endpoint.wait_idle().await;
    Ok(())
}
