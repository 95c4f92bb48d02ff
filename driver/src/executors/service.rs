//! The gRPC service. It sends heartbeats by itself, and passes everything else on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};
use tracing::warn;
use tranche_proto::driver_server::{Driver, DriverServer};
use tranche_proto::transport::{self, HEARTBEAT_INTERVAL, MAX_MESSAGE_BYTES, Security};
use tranche_proto::{
    DriverHeartbeat, FromExecutor, Hello, ProbeReply, ProbeRequest, ToExecutor, from_executor, to_executor,
};

use crate::core::Site;
use crate::journal::Reign;
use crate::sites::Sites;

/// A call that comes just before this driver takes over is held, so that the executor need not dial again.
const HOLD: Duration = Duration::from_secs(1);
/// For last words to reach executors. A paused one never closes its connection.
const CLOSING_TIME: Duration = Duration::from_millis(200);

/// Numbers a stream, so that what is still queued from an old one is not taken for its successor's.
pub(super) type CallId = u64;
pub(crate) type Calls = mpsc::UnboundedReceiver<(CallId, Call)>;
/// Dropping it ends the stream.
pub(super) type Outbox = mpsc::UnboundedSender<to_executor::Message>;

pub(crate) enum Call {
    Opened { hello: Hello, site: Site, outbox: Outbox },
    Said(from_executor::Message),
    Closed,
}

pub(crate) struct Server {
    service: Service,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Service {
    claim: Arc<Mutex<ProbeReply>>,
    /// Present while this driver is the active one.
    desk: watch::Sender<Option<Desk>>,
    sites: Sites,
    last_call: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Desk {
    calls: mpsc::UnboundedSender<(CallId, Call)>,
    silence: Duration,
}

impl Server {
    pub fn start(listener: TcpListener, security: &Security, sites: Sites) -> Self {
        let service =
            Service { claim: Arc::default(), desk: watch::Sender::new(None), sites, last_call: Arc::default() };
        let stop = CancellationToken::new();
        let serving = security
            .server()
            .add_service(DriverServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .serve_with_incoming_shutdown(transport::incoming(listener), stop.clone().cancelled_owned());
        let task = tokio::spawn(async move {
            if let Err(error) = serving.await {
                warn!(%error, "the driver's port has stopped accepting connections");
            }
        });
        Self { service, stop, task: AbortOnDropHandle::new(task) }
    }

    /// What probes are told. Set it before the epoch entry is written, or a waiting driver may find this one gone.
    pub fn answer_as(&self, reign: Option<&Reign>) {
        *self.service.claim.lock() = reign.map(ProbeReply::from).unwrap_or_default();
    }

    /// Begins to accept executors.
    pub fn open(&self, executor_timeout: Duration) -> Calls {
        let (calls, received) = mpsc::unbounded_channel();
        // The core judges the silence of executors that have joined. This only clears away those that never do.
        self.service.desk.send_replace(Some(Desk { calls, silence: executor_timeout.saturating_mul(3) }));
        received
    }

    pub async fn close(mut self) {
        self.withdraw();
        timeout(CLOSING_TIME, &mut self.task).await.ok();
    }

    fn withdraw(&self) {
        self.answer_as(None);
        self.service.desk.send_replace(None);
        self.stop.cancel();
    }
}

/// Connections outlive the listener's task, and must not go on vouching for a driver that is gone.
impl Drop for Server {
    fn drop(&mut self) {
        self.withdraw();
    }
}

#[tonic::async_trait]
impl Driver for Service {
    type AttachStream = BoxStream<'static, Result<ToExecutor, Status>>;

    async fn attach(&self, request: Request<Streaming<FromExecutor>>) -> Result<Response<Self::AttachStream>, Status> {
        let mut watched = self.desk.subscribe();
        let desk = timeout(HOLD, async { watched.wait_for(Option::is_some).await.ok()?.clone() }).await;
        let desk =
            desk.ok().flatten().ok_or_else(|| Status::unavailable("it is starting, or another driver is active"))?;
        let mut inbound = request.into_inner();
        let first =
            timeout(desk.silence, inbound.message()).await.map_err(|_| Status::deadline_exceeded("no hello"))??;
        let Some(from_executor::Message::Hello(hello)) = first.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("the first message must be a hello"));
        };
        let site = self.sites.locate(&hello.host, hello.rack.clone()).await;
        let id = self.last_call.fetch_add(1, Ordering::Relaxed);
        let (outbox, queue) = mpsc::unbounded_channel();
        desk.calls
            .send((id, Call::Opened { hello, site, outbox }))
            .map_err(|_| Status::unavailable("it is stopping"))?;

        let ended = CancellationToken::new();
        let (ends_with_reply, has_ended) = (ended.clone().drop_guard(), ended.cancelled_owned());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = desk.listen(id, inbound) => {}
                () = has_ended => {}
            }
            desk.calls.send((id, Call::Closed)).ok();
        });

        let mut ticks = tokio::time::interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let replies = futures::stream::unfold((queue, ticks, ends_with_reply), |(mut queue, mut ticks, guard)| async {
            let message = tokio::select! {
                biased;
                message = queue.recv() => message?,
                _ = ticks.tick() => to_executor::Message::Heartbeat(DriverHeartbeat {}),
            };
            Some((Ok(ToExecutor { message: Some(message) }), (queue, ticks, guard)))
        });
        Ok(Response::new(replies.boxed()))
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Result<Response<ProbeReply>, Status> {
        Ok(Response::new(self.claim.lock().clone()))
    }
}

impl Desk {
    async fn listen(&self, id: CallId, mut inbound: Streaming<FromExecutor>) {
        while let Ok(Ok(Some(FromExecutor { message }))) = timeout(self.silence, inbound.message()).await {
            if message.is_some_and(|message| self.calls.send((id, Call::Said(message))).is_err()) {
                return;
            }
        }
    }
}
