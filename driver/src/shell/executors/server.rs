//! The gRPC service. It answers probes and sends heartbeats by itself, and passes everything else to the registry.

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
use crate::shell::hosts::HostResolver;
use crate::shell::journal::EpochOwner;

/// A stream that opens just before this driver takes over is held, so that the executor need not dial again.
const TAKEOVER_WAIT: Duration = Duration::from_secs(1);
/// How long dismissals get to reach executors. A paused executor never closes its connection.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// Numbers a stream, so that what is still queued from an old one is not taken for its successor's.
pub(super) type StreamId = u64;
pub(crate) type StreamEvents = mpsc::UnboundedReceiver<(StreamId, StreamEvent)>;
/// Dropping the sender ends the stream.
pub(super) type StreamSender = mpsc::UnboundedSender<to_executor::Message>;

pub(crate) enum StreamEvent {
    Opened { hello: Hello, site: Site, outbox: StreamSender },
    Received(from_executor::Message),
    Closed,
}

pub(crate) struct RpcServer {
    service: Service,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Service {
    probe_reply: Arc<Mutex<ProbeReply>>,
    /// Present while this driver is the active one.
    inbox: watch::Sender<Option<Inbox>>,
    hosts: HostResolver,
    next_stream_id: Arc<AtomicU64>,
}

/// Where streams deliver their events.
#[derive(Clone)]
struct Inbox {
    events: mpsc::UnboundedSender<(StreamId, StreamEvent)>,
    silence_timeout: Duration,
}

impl RpcServer {
    pub fn start(listener: TcpListener, security: &Security, hosts: HostResolver) -> Self {
        let service = Service {
            probe_reply: Arc::default(),
            inbox: watch::Sender::new(None),
            hosts,
            next_stream_id: Arc::default(),
        };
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

    /// Call this before the epoch entry is written, or a waiting driver may find this driver gone.
    pub fn answer_probes_as(&self, owner: Option<&EpochOwner>) {
        *self.service.probe_reply.lock() = owner.map(ProbeReply::from).unwrap_or_default();
    }

    /// Begins to accept executors.
    pub fn open(&self, executor_timeout: Duration) -> StreamEvents {
        let (events, received) = mpsc::unbounded_channel();
        // The core judges the silence of executors that have joined. This timeout only clears away those that never do.
        self.service.inbox.send_replace(Some(Inbox { events, silence_timeout: executor_timeout.saturating_mul(3) }));
        received
    }

    pub async fn close(mut self) {
        self.withdraw();
        timeout(CLOSE_TIMEOUT, &mut self.task).await.ok();
    }

    fn withdraw(&self) {
        self.answer_probes_as(None);
        self.service.inbox.send_replace(None);
        self.stop.cancel();
    }
}

/// Connections outlive the listener's task, and must not go on answering probes for a driver that is gone.
impl Drop for RpcServer {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl From<&EpochOwner> for ProbeReply {
    fn from(owner: &EpochOwner) -> Self {
        Self { job_id: owner.job_id.to_string(), epoch: owner.epoch.0, nonce: owner.nonce.to_string() }
    }
}

#[tonic::async_trait]
impl Driver for Service {
    type AttachStream = BoxStream<'static, Result<ToExecutor, Status>>;

    async fn attach(&self, request: Request<Streaming<FromExecutor>>) -> Result<Response<Self::AttachStream>, Status> {
        let mut watched = self.inbox.subscribe();
        let inbox = timeout(TAKEOVER_WAIT, async { watched.wait_for(Option::is_some).await.ok()?.clone() }).await;
        let inbox =
            inbox.ok().flatten().ok_or_else(|| Status::unavailable("it is starting, or another driver is active"))?;
        let mut inbound = request.into_inner();
        let first = timeout(inbox.silence_timeout, inbound.message())
            .await
            .map_err(|_| Status::deadline_exceeded("no hello"))??;
        let Some(from_executor::Message::Hello(hello)) = first.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("the first message must be a hello"));
        };
        let site = self.hosts.locate(&hello.host, hello.rack.clone()).await;
        let id = self.next_stream_id.fetch_add(1, Ordering::Relaxed);
        let (outbox, queue) = mpsc::unbounded_channel();
        inbox
            .events
            .send((id, StreamEvent::Opened { hello, site, outbox }))
            .map_err(|_| Status::unavailable("it is stopping"))?;

        let ended = CancellationToken::new();
        let (ends_with_reply, has_ended) = (ended.clone().drop_guard(), ended.cancelled_owned());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = inbox.listen(id, inbound) => {}
                () = has_ended => {}
            }
            inbox.events.send((id, StreamEvent::Closed)).ok();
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
        Ok(Response::new(self.probe_reply.lock().clone()))
    }
}

impl Inbox {
    async fn listen(&self, id: StreamId, mut inbound: Streaming<FromExecutor>) {
        while let Ok(Ok(Some(FromExecutor { message }))) = timeout(self.silence_timeout, inbound.message()).await {
            if message.is_some_and(|message| self.events.send((id, StreamEvent::Received(message))).is_err()) {
                return;
            }
        }
    }
}
