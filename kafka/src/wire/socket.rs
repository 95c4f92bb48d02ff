//! Opening a TCP socket, and bounding each step on it.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tranche_common::{Error, Result};

use super::address::Address;
use super::errors::socket_error;

pub(super) const MISADVERTISED: &str =
    "if the broker is up, set its advertised.listeners to an address that this host can reach";

/// Tries each of a host's addresses in turn, with a share of `limit`.
pub(super) async fn dial(address: &Address, limit: Duration) -> io::Result<TcpStream> {
    let candidates: Vec<_> = tokio::net::lookup_host((&*address.host, address.port)).await?.collect();
    let share = limit / candidates.len().clamp(1, 4) as u32;
    let mut failure = io::Error::other("the host has no address");
    for candidate in candidates {
        match timeout(share, TcpStream::connect(candidate)).await {
            Ok(Ok(socket)) => {
                socket.set_nodelay(true)?;
                SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
                return Ok(socket);
            }
            Ok(Err(error)) => failure = error,
            Err(_) => failure = io::Error::other(format!("no answer in {share:?}")),
        }
    }
    Err(failure)
}

pub(super) async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> Result<T> {
    timeout(limit, step).await.map_err(|_| timed_out(limit))?.map_err(|error| socket_error(&error))
}

pub(super) fn check_not_closed(bytes: usize) -> Result<()> {
    if bytes == 0 { Err(socket_error(&io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) }
}

pub(super) fn timed_out(limit: Duration) -> Error {
    Error::outage(format!("no answer in {limit:?}"))
}
