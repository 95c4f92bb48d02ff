//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, on rustls.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use tranche_common::tls::CertificateCheck;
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
        let trusted = matches!(mode, Mode::VerifyCa | Mode::VerifyFull).then(|| self.trusted()).transpose()?;
        let verifier = CertificateCheck::new(trusted, mode == Mode::VerifyFull, &provider);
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

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        match self.root_certificates.as_deref() {
            None | Some("system") => Ok(rustls_native_certs::load_native_certs().certs),
            Some(path) => certificates("sslrootcert", path),
        }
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
