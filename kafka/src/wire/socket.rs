//! Opening a TCP socket, and bounding each step on it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tranche_common::{Error, Result};

use super::address::Address;
use super::errors::{is_unreachable, socket_error, unreachable};

pub(super) const MISADVERTISED: &str =
    "if the broker is up, set its advertised.listeners to an address that this host can reach";

/// How long an answer may be overdue before the way to its broker is tested.
const FIRST_PROBE_AFTER: Duration = Duration::from_millis(500);
const PROBE_LASTS: Duration = Duration::from_secs(1);

/// Tries each of a host's addresses in turn, for at most `limit`.
pub(super) async fn dial(address: &Address, limit: Duration) -> Result<TcpStream> {
    let mut failure = Error::outage("the host has no address");
    for candidate in tokio::net::lookup_host((&*address.host, address.port)).await.map_err(Error::outage)? {
        match reach(candidate, limit).await {
            Ok(socket) => {
                let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
                let set = socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&keepalive));
                return set.map(|()| socket).map_err(Error::outage);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn reach(peer: SocketAddr, limit: Duration) -> Result<TcpStream> {
    let reached = timeout(limit, TcpStream::connect(peer)).await;
    reached.map_err(|_| unreachable(format_args!("no answer in {limit:?}")))?.map_err(|error| match error.kind() {
        io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable => unreachable(error),
        _ => Error::outage(error),
    })
}

/// Tells a cut from a slow broker: however busy a broker is, its kernel takes a new connection at once.
///
/// TCP's own time-out would do the same with no connection, but it also ends one that a broker has muted for a quota.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub peer: SocketAddr,
    pub limit: Duration,
}

impl Probe {
    /// Runs a step for which the broker may rightly take `wait`, and `patience` more if it can be reached.
    pub async fn within<T>(
        self,
        wait: Duration,
        patience: Duration,
        step: impl Future<Output = io::Result<T>>,
    ) -> Result<T> {
        let limit = wait + patience;
        tokio::select! {
            biased;
            done = timeout(limit, step) => done.map_err(|_| timed_out(limit))?.map_err(|error| socket_error(&error)),
            cut = self.find_cut(wait) => Err(cut),
        }
    }

    async fn find_cut(self, wait: Duration) -> Error {
        let mut pause = FIRST_PROBE_AFTER;
        sleep(wait + pause).await;
        loop {
            if let Some(error) = self.probe().await {
                return error.context("it is silent, and takes no new connection");
            }
            pause *= 2;
            sleep(pause).await;
        }
    }

    /// All connections of the process share a probe, or they would fill the listen queue of a broker that has paused.
    async fn probe(self) -> Option<Error> {
        type LastProbe = Arc<tokio::sync::Mutex<Option<(Instant, Option<Error>)>>>;
        static BY_PEER: Mutex<BTreeMap<SocketAddr, LastProbe>> = Mutex::new(BTreeMap::new());
        let last = BY_PEER.lock().entry(self.peer).or_default().clone();
        let mut last = last.lock().await;
        if let Some((_, cut)) = last.as_ref().filter(|(at, _)| at.elapsed() < PROBE_LASTS) {
            return cut.clone();
        }
        let cut = reach(self.peer, self.limit).await.err().filter(is_unreachable);
        last.insert((Instant::now(), cut)).1.clone()
    }
}

pub(super) fn check_not_closed(bytes: usize) -> Result<()> {
    if bytes == 0 { Err(socket_error(&io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) }
}

pub(super) fn timed_out(limit: Duration) -> Error {
    Error::outage(format!("no answer in {limit:?}"))
}
