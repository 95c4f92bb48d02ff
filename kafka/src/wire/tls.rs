//! TLS to brokers, set up from librdkafka's `ssl.*` properties.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Result, text};

use super::errors::socket_error;
use crate::settings::{flag, is};

/// Any other `ssl.*` property hands the cluster to librdkafka.
pub(super) const PROPERTIES: &[&str] = &[
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.endpoint.identification.algorithm",
];

pub(super) struct Tls(TlsConnector);

impl Tls {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let checks_chain = flag(settings, "enable.ssl.certificate.verification").unwrap_or(true);
        let trusted = if checks_chain { authorities(settings)? } else { Vec::new() };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let checks_name = !is(settings, "ssl.endpoint.identification.algorithm", "none");
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::bug)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                roots,
                trusted,
                checks_chain,
                checks_name,
                algorithms,
            }));
        let config = match (pem(settings, "ssl.certificate")?, pem(settings, "ssl.key")?) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
                    Error::bad_job("ssl.key holds no private key that can be read")
                        .remedy("give a key in PEM form, and ssl.key.password if it is encrypted")
                })?;
                builder.with_client_auth_cert(certificates(&chain, "ssl.certificate")?, key).map_err(|error| {
                    Error::bad_job(format!("the client certificate cannot be used: {error}"))
                        .remedy("check that ssl.key is the key of ssl.certificate")
                })?
            }
            _ => {
                return Err(Error::bad_job("a client certificate and its key must be given together")
                    .remedy("set both ssl.certificate.location and ssl.key.location, or their .pem forms"));
            }
        };
        Ok(Self(TlsConnector::from(Arc::new(config))))
    }

    pub async fn connect(&self, host: &str, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Error::fatal("TLS cannot check a host of this name").remedy("give the broker a valid DNS name")
        })?;
        self.0.connect(name, socket).await.map_err(|error| socket_error(&error))
    }
}

/// The text of `STEM.pem`, or of the file at `STEM.location`.
fn pem(settings: &KafkaSettings, stem: &str) -> Result<Option<String>> {
    if let Some(inline) = settings.get(&format!("{stem}.pem")) {
        return Ok(Some(inline.to_owned()));
    }
    let property = format!("{stem}.location");
    match settings.get(&property) {
        // The error for a missing file would show the key as its path.
        Some(path) if path.contains("-----BEGIN") => {
            Err(Error::bad_job(format!("{property} holds PEM text, not a path")).remedy(format!("use {stem}.pem")))
        }
        Some(path) => text::read(Path::new(path)).map(Some).map_err(|error| error.context(property)),
        None => Ok(None),
    }
}

fn certificates(pem: &str, stem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::bad_job(format!("{stem} holds no certificate that can be read"))
            .remedy("give certificates in PEM form, each starting with -----BEGIN CERTIFICATE-----")
    })
}

fn authorities(settings: &KafkaSettings) -> Result<Vec<CertificateDer<'static>>> {
    let found = match settings.get("ssl.ca.location") {
        Some("probe") => rustls_native_certs::load_native_certs(),
        Some(path) if Path::new(path).is_dir() => {
            rustls_native_certs::load_certs_from_paths(None, Some(Path::new(path)))
        }
        _ => match pem(settings, "ssl.ca")? {
            Some(pem) => return certificates(&pem, "ssl.ca"),
            None => rustls_native_certs::load_native_certs(),
        },
    };
    if found.certs.is_empty() {
        return Err(Error::bad_job("no certificate authority was found to check brokers with")
            .remedy("set ssl.ca.location to a PEM file, or install the system's CA certificates"));
    }
    Ok(found.certs)
}

/// rustls's own checks, with the two switches that librdkafka has.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    checks_chain: bool,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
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
mod tests {
    use tranche_testkit::Certificates;

    use super::*;

    fn accepts(presented: &Path, trusted: &Path, host: &str, checks_name: bool) -> bool {
        let [presented, trusted] = [presented, trusted].map(|path| CertificateDer::from_pem_file(path).unwrap());
        let mut roots = RootCertStore::empty();
        roots.add(trusted.clone()).unwrap();
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Verifier { roots, trusted: vec![trusted], checks_chain: true, checks_name, algorithms };
        verifier.verify_server_cert(&presented, &[], &host.try_into().unwrap(), &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn turning_the_name_check_off_leaves_the_chain_check_on() {
        let (ours, theirs) = (Certificates::generate(), Certificates::generate());
        assert!(accepts(&ours.server_cert, &ours.ca, "localhost", true));
        assert!(!accepts(&ours.server_cert, &ours.ca, "other.example", true));
        assert!(accepts(&ours.server_cert, &ours.ca, "other.example", false));
        assert!(!accepts(&theirs.server_cert, &ours.ca, "localhost", false));
    }

    #[test]
    fn a_self_signed_authority_serves_only_if_it_is_the_trusted_one() {
        let (ours, theirs) = (Certificates::generate(), Certificates::generate());
        assert!(accepts(&ours.ca, &ours.ca, "localhost", false));
        assert!(!accepts(&ours.ca, &ours.ca, "other.example", true));
        assert!(!accepts(&theirs.ca, &ours.ca, "localhost", false));
    }
}
