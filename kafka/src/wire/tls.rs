//! TLS to brokers, set up from librdkafka's `ssl.*` properties.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tranche_common::job::KafkaSettings;
use tranche_common::tls::CertificateCheck;
use tranche_common::{Error, Result, text};

use super::errors::socket_error;
use crate::properties::{flag, is};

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
        let trusted = checks_chain.then(|| authorities(settings, "ssl.ca")).transpose()?;
        let checks_name = !is(settings, "ssl.endpoint.identification.algorithm", "none");
        let check = CertificateCheck::new(trusted, checks_name, &provider);
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::bug)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(check));
        let config = match (pem(settings, "ssl.certificate")?, pem(settings, "ssl.key")?) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
                    Error::bad_job("ssl.key holds no private key that can be read")
                        .remedy("give a key in PEM form, and ssl.key.password if it is encrypted")
                })?;
                let key = provider.key_provider.load_private_key(key).map_err(|error| {
                    Error::bad_job(format!("ssl.key cannot be used: {error}"))
                        .remedy("give an RSA, ECDSA or Ed25519 key")
                })?;
                let identity = CertifiedKey::new(certificates(&chain, "ssl.certificate")?, key);
                // Any other failure is that of parsing a certificate of version 1, which brokers take.
                if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
                    return Err(Error::bad_job("the client certificate does not go with its key")
                        .remedy("check that ssl.key is the key of ssl.certificate"));
                }
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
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

/// Those of `STEM.location` or `STEM.pem`, or else the system's.
pub(super) fn authorities(settings: &KafkaSettings, stem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = match settings.get(&format!("{stem}.location")) {
        Some("probe") => rustls_native_certs::load_native_certs(),
        Some(path) if Path::new(path).is_dir() => {
            rustls_native_certs::load_certs_from_paths(None, Some(Path::new(path)))
        }
        _ => match pem(settings, stem)? {
            Some(pem) => return certificates(&pem, stem),
            None => rustls_native_certs::load_native_certs(),
        },
    };
    if found.certs.is_empty() {
        return Err(Error::bad_job("no certificate authority was found to check servers with")
            .remedy(format!("set {stem}.location to a PEM file, or install the system's CA certificates")));
    }
    Ok(found.certs)
}
