//! The certificates that libpq accepts and rustls does not: X.509 version 1 certificates, which OpenSSL before 3.2
//! makes from the commands in Postgres's manual, and certificates that have the host name only as their common name.

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{AnyRef, Decode, Encode};
use x509_cert::{Certificate, Version};

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");

pub struct Parsed(Certificate);

/// An algorithm identifier without its DER tag and length, which is the form that rustls uses.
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

    /// Whether this certificate's key has signed the message with one of these algorithms.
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
        if self.has_signed(message, signed.signature(), of_scheme) {
            Ok(())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    /// Checks that the certificate is valid at `now`, and is one of the roots or is signed directly by one.
    pub fn verify_issuer(
        &self,
        roots: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let fields = &self.0.tbs_certificate;
        let signature = self.0.signature.raw_bytes();
        let [start, end] =
            [fields.validity.not_before, fields.validity.not_after].map(|it| it.to_unix_duration().as_secs());
        if !(start..=end).contains(&now.as_secs()) {
            return Err(CertificateError::Expired.into());
        }
        let signed = fields.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let algorithm = contents(&fields.signature);
        let is_issuer = |root: Self| {
            let named = algorithms.all.iter().filter(|it| algorithm.as_deref() == Some(it.signature_alg_id().as_ref()));
            root.0 == self.0
                || (root.0.tbs_certificate.subject == fields.issuer && root.has_signed(&signed, signature, named))
        };
        let is_trusted = roots.iter().filter_map(Self::new).any(is_issuer);
        if is_trusted { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    /// Whether the certificate has no subject alternative names, and its common name matches the host. A `*` stands for
    /// one label.
    pub fn has_common_name(&self, host: &ServerName<'_>) -> bool {
        let fields = &self.0.tbs_certificate;
        let host = host.to_str().to_ascii_lowercase();
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let name =
            fields.subject.0.iter().flat_map(|part| part.0.iter()).find(|attribute| attribute.oid == COMMON_NAME);
        let name = name.map(|name| String::from_utf8_lossy(name.value.value()).to_ascii_lowercase());
        fields.extensions.iter().flatten().all(|extension| extension.extn_id != ALTERNATIVE_NAMES)
            && name.is_some_and(|name| name == host || Some(name) == wildcard)
    }
}
