//! Connections between Tranche's processes. Whatever is served or dialled through [`Security`] checks the protocol
//! version, the token and the peer's certificate, in both directions.

mod client;
mod credentials;
mod port;
mod server;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::TcpListener;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};
use tower_layer::Stack;

pub use client::Connection;
pub use credentials::{PROTOCOL_VERSION, Token};
pub use port::{Accepted, ConnectionHandle, Port};
pub use server::{Guard, Guarded};

/// How often each side of an executor's stream speaks when it has nothing to say. Any message counts as life.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
/// The `max_decoding_message_size` on every client and server.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// HTTP/2's default of 64 KiB would make a shuffle wait for a round trip after each small piece.
const FLOW_WINDOW_BYTES: u32 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// Trying again will not help.
    #[error("{address} is not an address: write it as HOST:PORT")]
    BadAddress { address: String },
    #[error("cannot read {}: {cause}", path.display())]
    UnreadableFile { path: PathBuf, cause: io::Error },
    #[error("the files of --tls-cert, --tls-key and --tls-ca are not a PEM certificate, its key and a CA: {cause}")]
    BadTls { cause: String },
    /// `is_refused`: the host answered that nothing listens there, which is surer than silence.
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String, is_refused: bool },
}

/// The default is open: no token and no TLS.
#[derive(Clone, Default)]
pub struct Security {
    token: Option<Token>,
    tls: Option<MutualTls>,
}

/// PEM text.
#[derive(Clone)]
pub struct MutualTls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub authority: Vec<u8>,
}

impl MutualTls {
    pub fn load(certificate: &Path, key: &Path, authority: &Path) -> Result<Self, TransportError> {
        let read = |path: &Path| {
            let bytes =
                std::fs::read(path).map_err(|cause| TransportError::UnreadableFile { path: path.into(), cause })?;
            Ok(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes).to_vec())
        };
        let tls = Self { certificate: read(certificate)?, key: read(key)?, authority: read(authority)? };
        Server::builder().tls_config(tls.for_server()).map_err(bad_tls)?;
        Ok(tls)
    }

    fn for_server(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(Identity::from_pem(&self.certificate, &self.key))
            .client_ca_root(Certificate::from_pem(&self.authority))
            .timeout(5 * CONNECT_TIMEOUT)
    }

    fn for_client(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .identity(Identity::from_pem(&self.certificate, &self.key))
            .ca_certificate(Certificate::from_pem(&self.authority))
            .timeout(CONNECT_TIMEOUT)
    }
}

impl Security {
    pub fn new(token: Option<Token>, tls: Option<MutualTls>) -> Self {
        Self { token, tls }
    }

    pub fn token(&self) -> Option<&Token> {
        self.token.as_ref()
    }

    pub fn tls(&self) -> Option<&MutualTls> {
        self.tls.as_ref()
    }

    /// Connects to `HOST:PORT`. A peer with another token answers calls with UNAUTHENTICATED, and one of another
    /// protocol version with FAILED_PRECONDITION; both messages are fit to show.
    pub async fn dial(&self, address: &str) -> Result<Connection, TransportError> {
        check_address(address)?;
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(|_| TransportError::BadAddress { address: address.to_owned() })?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(FLOW_WINDOW_BYTES)
            .initial_connection_window_size(4 * FLOW_WINDOW_BYTES)
            .tcp_nodelay(true);
        if let Some(tls) = &self.tls {
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
            endpoint = endpoint.tls_config(tls.for_client().domain_name(host)).map_err(bad_tls)?;
        }
        let channel = endpoint.connect().await.map_err(|error| TransportError::Unreachable {
            address: address.to_owned(),
            cause: root_cause(&error),
            is_refused: causes(&error)
                .filter_map(|cause| cause.downcast_ref::<io::Error>())
                .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused),
        })?;
        Ok(Connection::new(channel, self.token.clone()))
    }

    /// A server builder, all of whose services are guarded. Serve it with [`incoming`].
    pub fn server(&self) -> Server<Stack<Guard, tower_layer::Identity>> {
        let mut server = Server::builder()
            .initial_stream_window_size(FLOW_WINDOW_BYTES)
            .initial_connection_window_size(4 * FLOW_WINDOW_BYTES);
        if let Some(tls) = &self.tls {
            server = server.tls_config(tls.for_server()).expect("the files were checked when they were loaded");
        }
        server.layer(Guard::new(self.token.clone()))
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Security").field("token", &self.token.is_some()).field("tls", &self.tls.is_some()).finish()
    }
}

/// Idle connections are closed, except those on which a call has passed the guard.
pub fn incoming(listener: TcpListener) -> Port {
    Port::new(listener)
}

/// Checks the form `HOST:PORT`, without resolving the host.
pub fn check_address(address: &str) -> Result<(), TransportError> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', '?', '#', ' ']);
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(TransportError::BadAddress { address: address.to_owned() }),
    }
}

fn bad_tls(error: tonic::transport::Error) -> TransportError {
    TransportError::BadTls { cause: root_cause(&error) }
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| cause.source())
}

/// The outer layers of a transport error say only "transport error".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

#[cfg(test)]
mod tests;
