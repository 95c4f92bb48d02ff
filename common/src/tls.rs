//! rustls's checks of a server's certificate, with the two switches that librdkafka and libpq both have.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// The handshake's signature is always checked.
#[derive(Debug)]
pub struct CertificateCheck {
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    checks_chain: bool,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl CertificateCheck {
    /// Without `trusted`, any certificate is taken.
    pub fn new(trusted: Option<Vec<CertificateDer<'static>>>, checks_name: bool, provider: &CryptoProvider) -> Self {
        let (checks_chain, trusted) = (trusted.is_some(), trusted.unwrap_or_default());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { roots, trusted, checks_chain, checks_name, algorithms: provider.signature_verification_algorithms }
    }
}

impl ServerCertVerifier for CertificateCheck {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.checks_chain {
            let parsed = ParsedCertificate::try_from(certificate)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // `openssl req -x509` marks a self-signed certificate as an authority, which rustls refuses as a
                // server's, after it has checked the dates. Like OpenSSL, take it if it is the very one that is trusted.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.iter().any(|trusted| trusted.as_ref() == certificate.as_ref()) => {}
                outcome => outcome?,
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests;
