//! The rustls configuration of the QUIC client and server: certificates, keys and verification.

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

use crate::sink::options::Options;
use crate::{Error, Result, Tls, cannot};

/// What PKCS #8 puts before an Ed25519 seed.
const ED25519_PREFIX: [u8; 16] = [
    0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20,
];
const ED25519_KEY_BYTES: usize = 32;

type TlsResult<T> = std::result::Result<T, rustls::Error>;

/// Decides whether the client trusts a server's certificate.
#[derive(Debug)]
struct Verifier {
    /// The usual verification of a chain. `None` accepts any certificate.
    chains: Option<Arc<WebPkiServerVerifier>>,
    /// Certificates that are accepted as they are. A self-signed certificate that is marked as a
    /// CA's would fail chain verification.
    pinned: Vec<CertificateDer<'static>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> TlsResult<ServerCertVerified> {
        match &self.chains {
            Some(verifier) if !self.pinned.contains(certificate) => {
                verifier.verify_server_cert(certificate, chain, name, ocsp, now)
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> TlsResult<HandshakeSignatureValid> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> TlsResult<HandshakeSignatureValid> {
        // A Solana validator's certificate only carries its key, and may not parse.
        if self.chains.is_none() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(
            message,
            certificate,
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

/// Prefers AES-128-GCM. For Solana, offers only that cipher and X25519.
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

/// Reads the certificates in a PEM file, which must have at least one.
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
        .filter(|numbers| numbers.len() == 2 * ED25519_KEY_BYTES)
        .ok_or("it is not a JSON array of 64 bytes")?;
    let key = rcgen::KeyPair::try_from([&ED25519_PREFIX, &numbers[..ED25519_KEY_BYTES]].concat())
        .map_err(|error| error.to_string())?;
    if key.public_key_raw() == &numbers[ED25519_KEY_BYTES..] {
        Ok(key)
    } else {
        Err("its public key does not belong to its secret one".into())
    }
}

/// A certificate for the host `names`, and its key.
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
        .and_then(|params| params.self_signed(&key))
        .map_err(cannot("make a certificate"))?;
    Ok((
        certificate,
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    ))
}

/// The client's TLS 1.3 configuration. For Solana, the client presents a certificate too.
pub fn client(tls: &Tls) -> Result<QuicClientConfig> {
    let provider = provider(tls);
    let pinned = tls.authorities.as_deref().map(certificates).transpose()?;
    let mut chains = None;
    if pinned.is_some() || !(tls.is_insecure || tls.is_solana) {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &pinned {
            Some(pinned) => pinned.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(cannot("verify a certificate, so give --ca or --insecure"))?;
        chains = Some(verifier);
    }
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
    let mut config = if tls.is_solana {
        let (certificate, key) = self_signed(tls, vec!["localhost".into()])?;
        builder
            .with_client_auth_cert(vec![certificate.into()], key)
            .map_err(cannot("use the client's certificate"))?
    } else {
        builder.with_no_client_auth()
    };
    config.alpn_protocols = vec![tls.alpn.clone().into()];
    config.try_into().map_err(cannot("set up TLS"))
}

/// The sink's TLS 1.3 configuration, with the given certificate or a self-signed one.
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
            if let Some(path) = &options.certificate_out {
                taillight_builder::links::resolve(path)
                    .and_then(|path| std::fs::write(path, certificate.pem()))
                    .map_err(cannot(format!("write {}", path.display())))?;
            }
            (vec![certificate.into()], key)
        }
    };
    let builder = rustls::ServerConfig::builder_with_provider(provider(&options.tls))
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let mut config = builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(cannot("use the certificate"))?;
    config.alpn_protocols = vec![options.tls.alpn.clone().into()];
    config.try_into().map_err(cannot("set up TLS"))
}
