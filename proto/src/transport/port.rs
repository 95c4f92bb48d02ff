//! A listening port whose idle connections cannot take the file descriptors that the job needs.
//!
//! A connection is untrusted until a call on it passes the guard. The port keeps few untrusted ones, and closes the one
//! longest without a whole request, so neither a silent peer nor a half-sent request keeps another out.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};
use tonic::codegen::tokio_stream::Stream;
use tonic::transport::server::{Connected, TcpIncoming};

/// One port's untrusted connections may have one in this many of the process's file descriptors.
const SHARE_OF_DESCRIPTORS: u64 = 16;
const MAX_UNTRUSTED: u64 = 1024;
/// An untrusted connection has this long for each request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A new connection has this long even on a full port, or those of a burst would only push each other out.
const GRACE: Duration = Duration::from_millis(100);
/// After a failure to accept, which usually means that there is no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A stream of accepted connections. Idle ones are closed only while the stream is polled.
pub struct Port {
    socket: TcpIncoming,
    untrusted: UntrustedConnections,
    accepted: u64,
    timer: Pin<Box<Sleep>>,
}

#[derive(Clone, Default)]
struct UntrustedConnections(Arc<Mutex<BTreeMap<u64, UntrustedConnection>>>);

struct UntrustedConnection {
    arrived: Instant,
    last_request: Instant,
    close: oneshot::Sender<()>,
}

/// What a server has of a connection, to tell the port about its requests.
#[derive(Clone, Default)]
pub struct ConnectionHandle {
    untrusted: UntrustedConnections,
    number: u64,
}

/// A connection that fails once its port has closed it.
pub struct Accepted {
    stream: TcpStream,
    handle: ConnectionHandle,
    closing: oneshot::Receiver<()>,
    is_closed: bool,
}

impl Port {
    pub fn new(listener: TcpListener) -> Self {
        // tonic ignores its own `tcp_nodelay` on a listener that was bound beforehand.
        let socket = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(Duration::from_secs(30)));
        Self { socket, untrusted: UntrustedConnections::default(), accepted: 0, timer: Box::pin(sleep(Duration::ZERO)) }
    }

    /// Closes idle and surplus untrusted connections. Returns whether there is room, and when to check again.
    fn close_idle(&self) -> (bool, Instant) {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let most = (descriptors / SHARE_OF_DESCRIPTORS).clamp(1, MAX_UNTRUSTED) as usize;
        let (mut untrusted, now) = (self.untrusted.lock(), Instant::now());
        while let Some((&number, idlest)) = untrusted.iter().min_by_key(|(_, connection)| connection.last_request) {
            let has_room = untrusted.len() <= most;
            let due = if has_room { idlest.last_request + REQUEST_TIMEOUT } else { idlest.arrived + GRACE };
            if due > now {
                return (has_room, due);
            }
            if let Some(idlest) = untrusted.remove(&number) {
                idlest.close.send(()).ok();
            }
        }
        (true, now + REQUEST_TIMEOUT)
    }

    fn receive(&mut self, stream: TcpStream) -> Accepted {
        let ((close, closing), now) = (oneshot::channel(), Instant::now());
        self.accepted += 1;
        self.untrusted.lock().insert(self.accepted, UntrustedConnection { arrived: now, last_request: now, close });
        let handle = ConnectionHandle { untrusted: self.untrusted.clone(), number: self.accepted };
        Accepted { stream, handle, closing, is_closed: false }
    }
}

impl Stream for Port {
    type Item = Result<Accepted, std::convert::Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let (has_room, mut wake_at) = self.close_idle();
            if has_room && let Poll::Ready(accepted) = Pin::new(&mut self.socket).poll_next(context) {
                match accepted {
                    Some(Ok(stream)) => return Poll::Ready(Some(Ok(self.receive(stream)))),
                    _ => wake_at = wake_at.min(Instant::now() + ACCEPT_PAUSE),
                }
            }
            self.timer.as_mut().reset(wake_at);
            ready!(self.timer.as_mut().poll(context));
        }
    }
}

impl UntrustedConnections {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, UntrustedConnection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ConnectionHandle {
    /// A whole request has come.
    pub fn note_request(&self) {
        if let Some(connection) = self.untrusted.lock().get_mut(&self.number) {
            connection.last_request = Instant::now();
        }
    }

    /// The peer belongs to the cluster, and may stay however long it is idle.
    pub(super) fn trust(&self) {
        self.untrusted.lock().remove(&self.number);
    }
}

impl std::fmt::Debug for ConnectionHandle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("ConnectionHandle").field(&self.number).finish()
    }
}

impl Accepted {
    pub fn handle(&self) -> ConnectionHandle {
        self.handle.clone()
    }

    /// Waits for the first byte, and leaves it to be read.
    pub async fn first_byte(&mut self) -> io::Result<u8> {
        let mut first = [0];
        std::future::poll_fn(|context| self.open(context)?.poll_peek(context, &mut ReadBuf::new(&mut first))).await?;
        Ok(first[0])
    }

    fn open(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        if !self.closing.is_terminated() {
            self.is_closed = Pin::new(&mut self.closing).poll(context) == Poll::Ready(Ok(()));
        }
        if self.is_closed { Err(io::ErrorKind::TimedOut.into()) } else { Ok(Pin::new(&mut self.stream)) }
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        self.handle.untrusted.lock().remove(&self.handle.number);
    }
}

impl Connected for Accepted {
    type ConnectInfo = ConnectionHandle;

    fn connect_info(&self) -> ConnectionHandle {
        self.handle()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.open(context)?.poll_read(context, into)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.open(context)?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.open(context)?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
