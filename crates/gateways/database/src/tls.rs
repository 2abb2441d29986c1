//! Decides whether to trust the database's certificate, as each `sslmode` does in libpq.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::settings::{Settings, SslMode};
use crate::{Error, certificate};

pub fn connector(settings: &Settings) -> Result<TlsConnector, Error> {
    let failed = |cause| Error::Tls(io::Error::other(cause));
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier: Arc<dyn ServerCertVerifier> = match &settings.root_certificates {
        None if settings.ssl_mode >= SslMode::VerifyCa => {
            Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(failed)?)
        }
        file => Arc::new(Verifier {
            roots: file.as_deref().map(Roots::read).transpose()?,
            checks_name: settings.ssl_mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        }),
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match &settings.client_certificate {
        Some((certificate, key)) => {
            let unreadable = |name, cause| Error::Url(format!("has an {name} that cannot be read as PEM: {cause}"));
            let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
            let chain = chain.map_err(|cause| unreadable("sslcert", cause))?;
            let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("sslkey", cause))?;
            builder.with_client_auth_cert(chain, key).map_err(failed)?
        }
        None => builder.with_no_client_auth(),
    };
    // PostgreSQL never resumes a session, and channel binding needs the certificate of this very handshake.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
}

impl Roots {
    fn read(path: &Path) -> Result<Self, Error> {
        let unusable = |reason: String| Error::RootCertificates { path: path.into(), reason };
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let certificates = certificates.map_err(|cause| unusable(cause.to_string()))?;
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        if anchors.is_empty() { Err(unusable("it holds none".into())) } else { Ok(Self { certificates, anchors }) }
    }
}

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate will do: the connection is private but the database is not identified.
    roots: Option<Roots>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(presented)?;
        // PostgreSQL's manual makes a self-signed authority the server's certificate, which the web's rules forbid.
        if !roots.certificates.contains(presented) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots.anchors,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        } else if !certificate::is_current(presented, now) {
            return Err(CertificateError::Expired.into());
        }
        if self.checks_name && !certificate::is_named_only_by_subject(presented, &name.to_str()) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, presented, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // `openssl x509 -req` makes version 1 certificates, from which rustls will not even take the key.
        match certificate::public_key(presented) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms),
            None => crypto::verify_tls13_signature(message, presented, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
