//! The certificates that libpq takes and rustls does not: those of X.509 version 1, as OpenSSL before 3.2 signs them by
//! the recipe in Postgres's manual, and those that have the host's name only as their common name.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::{Certificate, Version};

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");

pub struct Parsed(Certificate);

/// An algorithm's identifier without its tag and length, as rustls has them.
fn contents(identifier: &impl Encode) -> Option<Vec<u8>> {
    Some(AnyRef::from_der(&identifier.to_der().ok()?).ok()?.value().to_vec())
}

impl Parsed {
    pub fn new(certificate: &CertificateDer<'_>) -> Option<Self> {
        Certificate::from_der(certificate).ok().map(Self)
    }

    pub fn is_version_one(&self) -> bool {
        self.0.tbs_certificate.version == Version::V1
    }

    /// Whether its key has signed the message by one of these algorithms.
    fn has_signed<'a>(
        &self,
        message: &[u8],
        signature: &[u8],
        mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let key = &self.0.tbs_certificate.subject_public_key_info;
        algorithms.any(|algorithm| {
            contents(&key.algorithm).as_deref() == Some(algorithm.public_key_alg_id().as_ref())
                && algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
        })
    }

    pub fn verify_handshake(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|it| it.1);
        self.has_signed(message, signed.signature(), of_scheme)
            .then_some(())
            .ok_or(CertificateError::BadSignature.into())
    }

    /// It must be one of the roots, or be signed by one itself.
    pub fn verify_issuer(
        &self,
        roots: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let own = &self.0.tbs_certificate;
        let signature = self.0.signature.raw_bytes();
        let [start, end] = [own.validity.not_before, own.validity.not_after].map(|it| it.to_unix_duration().as_secs());
        if !(start..=end).contains(&now.as_secs()) {
            return Err(CertificateError::Expired.into());
        }
        let signed = own.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let algorithm = contents(&own.signature);
        let is_issuer = |root: Self| {
            let named = algorithms.all.iter().filter(|it| algorithm.as_deref() == Some(it.signature_alg_id().as_ref()));
            root.0 == self.0
                || (root.0.tbs_certificate.subject == own.issuer && root.has_signed(&signed, signature, named))
        };
        roots.iter().filter_map(Self::new).any(is_issuer).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }

    /// Whether it has no alternative names, and the host's as its common name. A star stands for one label.
    pub fn has_common_name(&self, host: &ServerName<'_>) -> bool {
        let own = &self.0.tbs_certificate;
        let host = host.to_str().to_ascii_lowercase();
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let name = own.subject.0.iter().flat_map(|part| part.0.iter()).find(|attribute| attribute.oid == COMMON_NAME);
        let name = name.map(|name| String::from_utf8_lossy(name.value.value()).to_ascii_lowercase());
        own.extensions.iter().flatten().all(|extension| extension.extn_id != ALTERNATIVE_NAMES)
            && name.is_some_and(|name| name == host || Some(name) == wildcard)
    }
}
