//! Certificates, and whom to believe.

use std::path::Path;
use std::sync::Arc;

use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::{self, cipher_suite, kx_group};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::sink::Options;
use crate::{Error, Result, Tls, cannot};

/// What PKCS #8 puts before an Ed25519 seed.
const ED25519_PREFIX: [u8; 16] = [
    0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20,
];

type Verdict<T> = std::result::Result<T, rustls::Error>;

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate will do.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// A self-signed certificate that is marked as an authority's would not pass as a chain.
    pinned: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        let chains = self.chains.as_ref().filter(|_| !self.pinned.contains(own));
        chains.map_or(Ok(ServerCertVerified::assertion()), |it| {
            it.verify_server_cert(own, chain, name, ocsp, now)
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(
            message,
            own,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        // A validator's certificate is only a holder for its key, and need not parse.
        if self.chains.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(
            message,
            own,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

fn provider(tls: &Tls) -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, which a load does not need"
    )]
    let mut provider = ring::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    if tls.is_solana {
        provider.cipher_suites.truncate(1);
        provider.kx_groups = vec![kx_group::X25519];
    }
    Arc::new(provider)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path)
        .and_then(|all| all.collect::<std::result::Result<Vec<_>, _>>());
    let all = all.map_err(cannot(format!("read {}", path.display())))?;
    if all.is_empty() {
        Err(Error(format!(
            "{} holds no certificate in PEM form",
            path.display()
        )))
    } else {
        Ok(all)
    }
}

/// Solana's keypair files hold a JSON array of the seed and then the public key.
fn read_keypair(path: &Path) -> std::result::Result<rcgen::KeyPair, String> {
    let file = std::fs::File::open(path).map_err(|error| error.to_string())?;
    let numbers: Option<Vec<u8>> = serde_json::from_reader(
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(file),
    )
    .ok();
    let numbers = numbers
        .filter(|it| it.len() == 64)
        .ok_or("it is not a JSON array of 64 bytes")?;
    let key = rcgen::KeyPair::try_from([&ED25519_PREFIX, &numbers[..32]].concat())
        .map_err(|error| error.to_string())?;
    if key.public_key_raw() == &numbers[32..] {
        Ok(key)
    } else {
        Err("its public key does not belong to its secret one".into())
    }
}

fn self_signed(
    tls: &Tls,
    names: Vec<String>,
) -> Result<(rcgen::Certificate, PrivateKeyDer<'static>)> {
    let key = match &tls.keypair {
        Some(path) => read_keypair(path).map_err(cannot(format!("read {}", path.display())))?,
        None => rcgen::KeyPair::generate_for(if tls.is_solana {
            &rcgen::PKCS_ED25519
        } else {
            &rcgen::PKCS_ECDSA_P256_SHA256
        })
        .map_err(cannot("make a key"))?,
    };
    let certificate = rcgen::CertificateParams::new(names)
        .and_then(|it| it.self_signed(&key))
        .map_err(cannot("make a certificate"))?;
    Ok((
        certificate,
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    ))
}

pub fn client(tls: &Tls) -> Result<QuicClientConfig> {
    let (provider, pinned) = (
        provider(tls),
        tls.authorities.as_deref().map(certificates).transpose()?,
    );
    let chains = (pinned.is_some() || !(tls.is_insecure || tls.is_solana)).then(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            pinned
                .clone()
                .unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()
    });
    let chains = chains
        .transpose()
        .map_err(cannot("verify a certificate, so give --ca or --insecure"))?;
    let builder = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(cannot("set up TLS"))?;
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            chains,
            pinned: pinned.unwrap_or_default(),
            provider,
        }));
    let mut config = match tls
        .is_solana
        .then(|| self_signed(tls, vec!["localhost".into()]))
        .transpose()?
    {
        Some((certificate, key)) => builder
            .with_client_auth_cert(vec![certificate.into()], key)
            .map_err(cannot("use the client's certificate"))?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![tls.alpn.clone().into()];
    config.try_into().map_err(cannot("set up TLS"))
}

pub fn server(options: &Options) -> Result<QuicServerConfig> {
    let (chain, key) = match &options.identity {
        Some((chain, key)) => (
            certificates(chain)?,
            PrivateKeyDer::from_pem_file(key).map_err(cannot(format!("read {}", key.display())))?,
        ),
        None => {
            let (certificate, key) = self_signed(
                &options.tls,
                vec!["localhost".into(), options.address.host.clone()],
            )?;
            options.certificate_out.iter().try_for_each(|path| {
                std::fs::write(path, certificate.pem())
                    .map_err(cannot(format!("write {}", path.display())))
            })?;
            (vec![certificate.into()], key)
        }
    };
    let builder = rustls::ServerConfig::builder_with_provider(provider(&options.tls))
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let mut config = builder
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
        .map_err(cannot("use the certificate"))?;
    config.alpn_protocols = vec![options.tls.alpn.clone().into()];
    config.try_into().map_err(cannot("set up TLS"))
}
