//! Reads from a certificate what rustls does not show.

use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::Certificate;
use x509_cert::der::oid::db::{rfc4519, rfc5280, rfc5912};
use x509_cert::der::{Decode, Encode};

/// The `tls-server-end-point` binding of RFC 5929: the certificate's hash, by the function that it was signed with, or
/// by SHA-256 in place of MD5 and SHA-1. Some signatures, such as Ed25519, have no such function.
pub fn end_point(der: &CertificateDer<'_>) -> Option<Vec<u8>> {
    match Certificate::from_der(der).ok()?.signature_algorithm().oid {
        rfc5912::MD_5_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_1_WITH_RSA_ENCRYPTION
        | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
        | rfc5912::ECDSA_WITH_SHA_256 => Some(Sha256::digest(der).to_vec()),
        rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => Some(Sha384::digest(der).to_vec()),
        rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => Some(Sha512::digest(der).to_vec()),
        _ => None,
    }
}

pub fn public_key(der: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    Some(Certificate::from_der(der).ok()?.tbs_certificate().subject_public_key_info().to_der().ok()?.into())
}

pub fn is_current(der: &CertificateDer<'_>, now: UnixTime) -> bool {
    Certificate::from_der(der).is_ok_and(|certificate| {
        let validity = certificate.tbs_certificate().validity();
        let [from, until] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
        (from..=until).contains(&now.as_secs())
    })
}

/// Whether `host` is the common name of a certificate that has no alternative names. Browsers no longer accept that,
/// but libpq does.
pub fn is_named_only_by_subject(der: &CertificateDer<'_>, host: &str) -> bool {
    Certificate::from_der(der).is_ok_and(|certificate| {
        let body = certificate.tbs_certificate();
        let mut extensions = body.extensions().into_iter().flatten();
        let common_name = body.subject().iter().find(|part| part.oid == rfc4519::CN);
        extensions.all(|extension| extension.extn_id != rfc5280::ID_CE_SUBJECT_ALT_NAME)
            && common_name.is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.as_bytes()))
    })
}
