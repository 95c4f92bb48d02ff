//! A driver that says only what a test tells it to, and sends no heartbeats.

use std::collections::HashMap;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tranche_common::{Assignment, Error, LaneAttempt, LaneOrder, LaneOutcome, LaneReport, Result};
use tranche_proto::driver_server::{self, DriverServer};
use tranche_proto::from_executor::Message as Said;
use tranche_proto::to_executor::Message;
use tranche_proto::transport::{self, Security};
use tranche_proto::{Dismissal, FromExecutor, Hello, ProbeReply, ProbeRequest, ToExecutor};

use super::soon;

pub struct Driver {
    pub address: String,
    attachments: mpsc::UnboundedReceiver<Attachment>,
}

/// Dropping it hangs up.
pub struct Attachment {
    pub hello: Hello,
    outbound: mpsc::UnboundedSender<Message>,
    inbound: Streaming<FromExecutor>,
    outcomes: HashMap<LaneAttempt, LaneOutcome>,
}

struct Service(mpsc::UnboundedSender<Attachment>);

#[tonic::async_trait]
impl driver_server::Driver for Service {
    type AttachStream = BoxStream<'static, Result<ToExecutor, Status>>;

    async fn attach(&self, request: Request<Streaming<FromExecutor>>) -> Result<Response<Self::AttachStream>, Status> {
        let mut inbound = request.into_inner();
        let Some(Said::Hello(hello)) = inbound.message().await?.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("no hello"));
        };
        let (outbound, queue) = mpsc::unbounded_channel();
        self.0.send(Attachment { hello, outbound, inbound, outcomes: HashMap::new() }).ok();
        let messages = UnboundedReceiverStream::new(queue).map(|message| Ok(ToExecutor { message: Some(message) }));
        Ok(Response::new(messages.boxed()))
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Result<Response<ProbeReply>, Status> {
        Err(Status::unimplemented("executors never probe"))
    }
}

impl Driver {
    pub async fn start() -> Self {
        Self::guarded(Security::default()).await
    }

    pub async fn guarded(security: Security) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (sender, attachments) = mpsc::unbounded_channel();
        let router = security.server().add_service(DriverServer::new(Service(sender)));
        tokio::spawn(router.serve_with_incoming(transport::incoming(listener)));
        Self { address, attachments }
    }

    pub async fn accept(&mut self) -> Attachment {
        soon("an executor", self.attachments.recv()).await.unwrap()
    }
}

pub fn json(document: &impl serde::Serialize) -> Bytes {
    serde_json::to_vec(document).unwrap().into()
}

impl Attachment {
    pub fn send(&self, message: Message) {
        self.outbound.send(message).ok();
    }

    pub fn dismiss(&self, reason: &str, is_refusal: bool) {
        self.send(Message::Dismissal(Dismissal { reason: reason.into(), is_refusal }));
    }

    /// The first message that `pick` takes, or `None` if the executor hangs up first. Outcomes are kept for later.
    pub async fn wait<T>(&mut self, mut pick: impl FnMut(Said) -> Option<T>) -> Option<T> {
        let listen = async {
            loop {
                let message = self.inbound.message().await.ok()??.message?;
                if let Said::Outcome(document) = &message {
                    let outcome: LaneOutcome = serde_json::from_slice(document).unwrap();
                    assert!(self.outcomes.insert(outcome.id, outcome).is_none(), "an order got two outcomes");
                }
                if let Some(picked) = pick(message) {
                    return Some(picked);
                }
            }
        };
        soon("the executor to speak", listen).await
    }

    /// Returns the executor's refusal, if it has one.
    pub async fn assign(&mut self, assignment: &Assignment) -> Option<Error> {
        self.send(Message::Assignment(json(assignment)));
        let prepared = self.wait(|said| if let Said::Prepared(prepared) = said { Some(prepared) } else { None }).await;
        prepared.unwrap().refusal.map(|refusal| serde_json::from_slice(&refusal).unwrap())
    }

    pub fn order(&self, order: &LaneOrder) {
        self.send(Message::Destinations(json(&(order.id.stage, &order.destinations))));
        self.send(Message::Order(json(order)));
    }

    pub async fn outcome(&mut self, id: LaneAttempt) -> LaneOutcome {
        while !self.outcomes.contains_key(&id) {
            self.wait(|said| matches!(said, Said::Outcome(_)).then_some(())).await.unwrap();
        }
        self.outcomes.remove(&id).unwrap()
    }

    pub async fn run(&mut self, order: &LaneOrder) -> Result<LaneReport> {
        self.order(order);
        self.outcome(order.id).await.result
    }
}
