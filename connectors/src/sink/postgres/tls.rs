//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, on rustls.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tranche_common::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Default)]
pub(super) struct TlsOptions {
    mode: Option<Mode>,
    root_certificates: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl TlsOptions {
    /// Whether `name` is a TLS parameter.
    pub fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        match name {
            "sslmode" => {
                self.mode = Some(match value {
                    "disable" => Mode::Disable,
                    "allow" | "prefer" => Mode::Prefer,
                    "require" => Mode::Require,
                    "verify-ca" => Mode::VerifyCa,
                    "verify-full" => Mode::VerifyFull,
                    _ => {
                        return Err(Error::bad_job("the PostgreSQL `url` has an unknown `sslmode`")
                            .remedy("use disable, prefer, require, verify-ca or verify-full"));
                    }
                });
            }
            "sslrootcert" => self.root_certificates = Some(value.to_owned()),
            "sslcert" => self.certificate = Some(value.to_owned()),
            "sslkey" => self.key = Some(value.to_owned()),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// As in libpq, naming an authority turns its check on, and trusting the system's needs the host's name too.
    fn mode(&self) -> Mode {
        match (self.mode.unwrap_or_default(), self.root_certificates.as_deref()) {
            (Mode::Disable, _) => Mode::Disable,
            (_, Some("system")) | (Mode::VerifyCa, None) => Mode::VerifyFull,
            (Mode::Prefer | Mode::Require, Some(_)) => Mode::VerifyCa,
            (mode, _) => mode,
        }
    }

    pub fn negotiation(&self) -> SslMode {
        match self.mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mode = self.mode();
        let verifier = Verifier {
            roots: matches!(mode, Mode::VerifyCa | Mode::VerifyFull).then(|| self.roots()).transpose()?,
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::bug)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let private_key =
                    PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("sslkey", key, error))?;
                builder
                    .with_client_auth_cert(certificates("sslcert", certificate)?, private_key)
                    .map_err(|error| unreadable("sslkey", key, error))?
            }
            _ => {
                return Err(Error::bad_job("the PostgreSQL `url` has only one of `sslcert` and `sslkey`")
                    .remedy("give both, or neither"));
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.root_certificates.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates("sslrootcert", path)?,
        });
        Ok(roots)
    }
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| unreadable(parameter, path, error))? {
        found if found.is_empty() => Err(unreadable(parameter, path, "it holds no certificate")),
        found => Ok(found),
    }
}

fn unreadable(parameter: &str, path: &str, why: impl std::fmt::Display) -> Error {
    Error::bad_job(format!("cannot use {path} as PostgreSQL's `{parameter}`: {why}"))
        .remedy("give the absolute path of a PEM file, with no password on it")
}

/// Checks as much of the server's certificate as the mode asks for. The handshake's signature is always checked.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(end_entity)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, server_name)?;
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
