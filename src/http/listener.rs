//! One port for plain HTTP and, when the cluster uses it, mutual TLS. Probes have no certificate, so plain connections
//! are still accepted then, but marked as lacking one.

use std::io;
use std::sync::Arc;

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use futures::StreamExt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tranche_common::{Error, Result};
use tranche_proto::transport::{Accepted, ConnectionHandle, MutualTls, Port};

/// The first byte of a TLS handshake, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

type Stream = Either<Accepted, TlsStream<Accepted>>;

#[derive(Clone, Debug, Default)]
pub struct Peer {
    /// The cluster uses mutual TLS, and this connection does not.
    pub lacks_certificate: bool,
    pub connection: ConnectionHandle,
}

pub struct Listener {
    port: Port,
    tls: Option<TlsAcceptor>,
    /// Handshakes run in tasks of their own, so that one silent peer holds up no other.
    handshakes: JoinSet<io::Result<(Stream, Peer)>>,
}

impl Listener {
    pub fn new(socket: TcpListener, tls: Option<&MutualTls>) -> Result<Self> {
        let refuse = |cause| Error::bad_job(format!("cannot serve TLS: {cause}")).remedy("check the three --tls flags");
        let tls = tls.map(acceptor).transpose().map_err(refuse)?;
        Ok(Self { port: Port::new(socket), tls, handshakes: JoinSet::new() })
    }
}

fn acceptor(tls: &MutualTls) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let mut authorities = rustls::RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&tls.authority) {
        authorities.add(certificate?)?;
    }
    let chain = CertificateDer::pem_slice_iter(&tls.certificate).collect::<Result<_, _>>()?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(authorities), provider.clone()).build()?;
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&tls.key)?)?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

async fn handshake(mut stream: Accepted, tls: TlsAcceptor) -> io::Result<(Stream, Peer)> {
    let connection = stream.handle();
    if stream.first_byte().await? == TLS_HANDSHAKE {
        Ok((Either::Right(tls.accept(stream).await?), Peer { lacks_certificate: false, connection }))
    } else {
        Ok((Either::Left(stream), Peer { lacks_certificate: true, connection }))
    }
}

impl axum::serve::Listener for Listener {
    type Io = Stream;
    type Addr = Peer;

    async fn accept(&mut self) -> (Stream, Peer) {
        loop {
            tokio::select! {
                Some(Ok(stream)) = self.port.next() => {
                    let Some(tls) = self.tls.clone() else {
                        let peer = Peer { lacks_certificate: false, connection: stream.handle() };
                        return (Either::Left(stream), peer);
                    };
                    self.handshakes.spawn(handshake(stream, tls));
                }
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Ok(connection)) = finished {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Peer> {
        Ok(Peer::default())
    }
}

impl Connected<IncomingStream<'_, Listener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.remote_addr().clone()
    }
}
