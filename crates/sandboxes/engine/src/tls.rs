//! TLS 1.3 for the link to a pod. Each end has a raw public key (RFC 7250) that is new for that pod, and trusts only
//! the other's.
//!
//! The public keys travel through the API server: the server's in the pod's spec, and the pod's in its status.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use sha2::{Digest, Sha256};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// What precedes the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410, section 7).
const ED25519_PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 0x02, 0x01, 0x00, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x04, 0x22, 0x04, 0x20];

pub struct KeyPair(Arc<CertifiedKey>);

impl KeyPair {
    /// The same secret always gives the same pair.
    pub fn from_secret(secret: &str) -> Self {
        let private = PrivatePkcs8KeyDer::from([&ED25519_PKCS8_PREFIX[..], &Sha256::digest(secret)].concat());
        let key = provider().key_provider.load_private_key(private.into()).expect("any 32 bytes are an Ed25519 key");
        let public = key.public_key().expect("an Ed25519 key has a public half").to_vec();
        Self(CertifiedKey::new(vec![public.into()], key).into())
    }

    /// Names the public key. It is no secret.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.0.cert[0])
    }

    /// `peer` is the fingerprint of the only key to trust.
    pub fn connector(&self, peer: &str) -> io::Result<TlsConnector> {
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
        let mut config = (builder.map_err(io::Error::other)?.dangerous())
            .with_custom_certificate_verifier(Arc::new(Pinned(peer.into())))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.0.clone())));
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config).into())
    }

    pub fn acceptor(&self, peer: &str) -> io::Result<TlsAcceptor> {
        let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
        let mut config = (builder.map_err(io::Error::other)?)
            .with_client_cert_verifier(Arc::new(Pinned(peer.into())))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.0.clone())));
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn fingerprint(public_key: &[u8]) -> String {
    hex::encode(Sha256::digest(public_key))
}

/// Trusts the key with this fingerprint.
#[derive(Debug)]
struct Pinned(String);

type Verdict<T> = Result<T, rustls::Error>;

impl Pinned {
    fn check(&self, key: &[u8]) -> Verdict<()> {
        if fingerprint(key) == self.0 { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verify_raw_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    verify_raw_signatures!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    verify_raw_signatures!();
}
