//! The ports that a process listens on, and who may use them.

use std::net::{Ipv4Addr, SocketAddr};

use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio::net::TcpListener;
use tranche_common::{Error, Result};
use tranche_proto::transport::{MutualTls, Security, Token};

use crate::flags::SecurityFlags;

pub const ANY_LOOPBACK_PORT: &str = "127.0.0.1:0";
const DEFAULT_HTTP_PORT: u16 = 4040;
const HTTP_PORTS_TO_TRY: u16 = 100;

#[derive(Clone, Default)]
pub struct Network {
    pub security: Security,
    may_leave_loopback: bool,
}

pub struct HttpPort {
    pub socket: TcpListener,
    /// As the user wrote it.
    pub address: String,
}

/// The cluster's token, if one is set.
pub fn token() -> Result<Option<String>> {
    match std::env::var("TRANCHE_TOKEN") {
        // A token that came from a file often keeps the file's last line end.
        Ok(token) => Ok(Some(token.trim().to_owned()).filter(|token| !token.is_empty())),
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(_) => {
            Err(Error::bad_job("TRANCHE_TOKEN is not UTF-8").remedy("use text, such as `openssl rand -hex 32` prints"))
        }
    }
}

pub fn host_name() -> String {
    nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok()).unwrap_or_else(|| "localhost".to_owned())
}

impl Network {
    pub fn new(flags: &SecurityFlags) -> Result<Self> {
        let token = token()?.as_deref().map(Token::new);
        let tls = match (&flags.tls_cert, &flags.tls_key, &flags.tls_ca) {
            (Some(certificate), Some(key), Some(authority)) => Some(
                MutualTls::load(certificate, key, authority)
                    .map_err(|error| Error::bad_job(error).remedy("check the three --tls flags"))?,
            ),
            _ => None,
        };
        Ok(Self { may_leave_loopback: flags.insecure || token.is_some(), security: Security::new(token, tls) })
    }

    /// Executors in the driver's process dial it on loopback, and would be refused for ever otherwise.
    pub fn check_certificate_names_loopback(&self) -> Result<()> {
        let Some(tls) = self.security.tls() else { return Ok(()) };
        let certificate = CertificateDer::from_pem_slice(&tls.certificate).map_err(Error::bad_job)?;
        let parsed = ParsedCertificate::try_from(&certificate).map_err(Error::bad_job)?;
        verify_server_name(&parsed, &ServerName::from(Ipv4Addr::LOCALHOST)).map_err(|_| {
            Error::bad_job("--tls-cert does not name 127.0.0.1, where the executors of `tranche run` dial their driver")
                .remedy("add IP:127.0.0.1 to its subject alternative names, or use `driver` and `executor`")
        })
    }

    /// `flag` names where the address came from.
    pub async fn listen(&self, flag: &str, address: &str) -> Result<TcpListener> {
        let resolved = tokio::net::lookup_host(address).await.map_err(|error| {
            Error::bad_job(format!("{flag} {address} is not an address of this host: {error}"))
                .remedy("write it as HOST:PORT, like 127.0.0.1:7077")
        })?;
        let candidates: Vec<SocketAddr> = resolved.collect();
        if !self.may_leave_loopback && candidates.iter().any(|candidate| !candidate.ip().to_canonical().is_loopback()) {
            return Err(Error::bad_job(format!("{flag} {address} is open to other hosts, and no token is set"))
                .remedy("set TRANCHE_TOKEN to one secret for every driver and executor, or pass --insecure"));
        }
        TcpListener::bind(&*candidates).await.map_err(|error| {
            Error::fatal(format!("cannot listen on {address}: {error}"))
                .remedy(format!("give {flag} a free port of this host; port 0 picks one"))
        })
    }

    pub async fn listen_for_http(&self, address: Option<&str>) -> Result<HttpPort> {
        Ok(HttpPort { socket: self.http_socket(address).await?, address: address.unwrap_or_default().to_owned() })
    }

    async fn http_socket(&self, address: Option<&str>) -> Result<TcpListener> {
        if let Some(address) = address {
            return self.listen("--http", address).await;
        }
        for port in DEFAULT_HTTP_PORT..DEFAULT_HTTP_PORT + HTTP_PORTS_TO_TRY {
            if let Ok(listener) = TcpListener::bind(("127.0.0.1", port)).await {
                return Ok(listener);
            }
        }
        self.listen("--http", ANY_LOOPBACK_PORT).await
    }
}

/// The address that peers are told to dial. `--advertise` may leave out the port, or give 0, to mean the listener's.
pub fn advertised(listener: &TcpListener, flag: Option<&str>) -> Result<String> {
    let bound = listener.local_addr().map_err(Error::fatal)?;
    let host = match flag {
        None if bound.ip().is_unspecified() => host_name(),
        None => return Ok(bound.to_string()),
        Some(text) => match text.parse::<std::net::Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) => text.strip_suffix(":0").unwrap_or(text).to_owned(),
        },
    };
    let has_port = host.contains(':') && !host.ends_with(']');
    let address = if has_port { host } else { format!("{host}:{}", bound.port()) };
    tranche_proto::transport::check_address(&address).map_err(|error| {
        Error::bad_job(error).remedy("give --advertise the HOST:PORT at which peers reach this process")
    })?;
    Ok(address)
}

#[cfg(test)]
mod tests;
