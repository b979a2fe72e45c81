//! A listener's certificate, and trusting one certificate alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use apportion_types::read_text_file;
use parking_lot::RwLock;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, ServerConfig, SignatureScheme};

use crate::Error;
use crate::secret::Digest;

const CERTIFICATE: &str = "TLS certificate";
const KEY: &str = "TLS key";

/// The certificate that a listener shows to new connections.
#[derive(Clone)]
pub struct Certificate {
    paths: [PathBuf; 2],
    current: Arc<RwLock<Tls>>,
}

/// A certificate and its key that have been read and found to go together, and are not in use yet.
#[must_use]
pub struct Renewal<'a> {
    of: &'a Certificate,
    tls: Tls,
}

impl Certificate {
    pub(crate) fn load(certificate: &Path, key: &Path) -> Result<Self, Error> {
        Ok(Self { paths: [certificate.into(), key.into()], current: Arc::new(Tls::load(certificate, key)?.into()) })
    }

    pub(crate) fn current(&self) -> Tls {
        self.current.read().clone()
    }

    /// Reads the same two files again, and changes nothing.
    pub fn read_again(&self) -> Result<Renewal<'_>, Error> {
        Ok(Renewal { of: self, tls: Tls::load(&self.paths[0], &self.paths[1])? })
    }
}

impl Renewal<'_> {
    /// Open connections carry on.
    pub fn apply(self) {
        *self.of.current.write() = self.tls;
    }
}

#[derive(Clone)]
pub(crate) struct Tls {
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) fingerprint: Digest,
}

impl Tls {
    fn load(certificate_path: &Path, key_path: &Path) -> Result<Self, Error> {
        let read = |what, path: &Path| {
            read_text_file(path).map(String::into_bytes).map_err(|error| Error::file(what, path, error))
        };
        // The parser's own errors can quote the file.
        let chain =
            CertificateDer::pem_slice_iter(&read(CERTIFICATE, certificate_path)?).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain =
            chain.ok_or_else(|| Error::file(CERTIFICATE, certificate_path, "it holds no certificate in PEM form"))?;
        let key = PrivateKeyDer::from_pem_slice(&read(KEY, key_path)?)
            .map_err(|_| Error::file(KEY, key_path, "it holds no unencrypted private key in PEM form"))?;

        let fingerprint = Digest::of(&chain[0]);
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => Error::file(
                    KEY,
                    key_path,
                    format!("it is not that of the first certificate in {certificate_path:?}"),
                ),
                rustls::Error::InvalidCertificate(cause) => Error::file(CERTIFICATE, certificate_path, cause),
                error => Error::file(KEY, key_path, error),
            })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { config: config.into(), fingerprint })
    }
}

/// Trusts whoever holds the key of the certificate with this fingerprint, and nobody else.
#[derive(Debug)]
pub(crate) struct Pinned {
    fingerprint: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinned {
    pub(crate) fn new(fingerprint: Digest) -> Self {
        Self { fingerprint, algorithms: aws_lc_rs::default_provider().signature_verification_algorithms }
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Digest::of(certificate) == self.fingerprint {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
