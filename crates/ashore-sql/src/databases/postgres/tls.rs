//! TLS as libpq's `sslmode` means it.

use std::sync::Arc;

use ashore_core::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::legacy_certificate::Parsed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Clone)]
pub struct Tls {
    pub mode: Mode,
    /// A PEM file, or `system`.
    pub root: Option<String>,
    /// Whether the URL or an environment variable has named `root`. False if it is libpq's default file.
    pub is_root_named: bool,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

impl Tls {
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        // As in libpq, naming a root certificate makes the weaker modes check the chain too.
        let verifies = self.mode >= Mode::VerifyCa || (self.root.is_some() && self.mode != Mode::Disable);
        let verifier = Verifier {
            trusted: verifies.then(|| self.trusted()).transpose()?,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Error::internal(error.to_string()))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("sslkey", key, error))?;
                let chain = certificates("sslcert", certificate)?;
                // rustls's usual builder would check that the key matches the certificate, which needs a version 3
                // certificate.
                let signer = any_supported_type(&private).map_err(|error| unusable("sslkey", key, error))?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, signer))))
            }
            _ => return Err(Error::destination("`sslcert` and `sslkey` must be given together")),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn trusted(&self) -> Result<Trusted> {
        let certificates = match self.root.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates("sslrootcert", path)?,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Ok(Trusted { roots, certificates })
    }
}

fn certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(option, path, error))
}

fn unusable(option: &str, path: &str, error: impl std::fmt::Display) -> Error {
    Error::destination(format!("cannot use {path} as `{option}`: {error}"))
        .with_hint("it must be a PEM file without a passphrase")
}

#[derive(Debug)]
struct Trusted {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    /// `None` when the mode asks only for encryption.
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(Trusted { roots, certificates }) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = Parsed::new(end_entity);
        let named = match parsed.as_ref().filter(|parsed| parsed.is_version_one()) {
            Some(old) => {
                old.verify_issuer(certificates, now, &self.algorithms)?;
                Err(rustls::CertificateError::NotValidForName.into())
            }
            None => {
                let certificate = ParsedCertificate::try_from(end_entity)?;
                // A self-signed server certificate is its own root, which a chain check does not allow for.
                if !certificates.contains(end_entity) {
                    verify_server_cert_signed_by_trust_anchor(
                        &certificate,
                        roots,
                        intermediates,
                        now,
                        self.algorithms.all,
                    )?;
                }
                verify_server_name(&certificate, name)
            }
        };
        match named {
            Err(error) if self.checks_name && !parsed.is_some_and(|parsed| parsed.has_common_name(name)) => Err(error),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match Parsed::new(certificate).filter(Parsed::is_version_one) {
            Some(old) => old
                .verify_handshake(message, signature, &self.algorithms)
                .map(|()| HandshakeSignatureValid::assertion()),
            None => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match Parsed::new(certificate).filter(Parsed::is_version_one) {
            Some(old) => old
                .verify_handshake(message, signature, &self.algorithms)
                .map(|()| HandshakeSignatureValid::assertion()),
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
