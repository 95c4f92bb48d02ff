//! The stream to one driver.

use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Status, Streaming};
use tranche_common::{Error, MemoryBudget, Result};
use tranche_proto::driver_client::DriverClient;
use tranche_proto::transport::{Connection, HEARTBEAT_INTERVAL, MAX_MESSAGE_BYTES};
use tranche_proto::{ExecutorHeartbeat, FromExecutor, Hello, ToExecutor, from_executor, to_executor};

/// Sends heartbeats by itself, and hangs up when dropped.
pub struct DriverLink {
    address: String,
    sender: LinkSender,
    /// How long the driver may be silent.
    timeout: Duration,
    inbound: Streaming<ToExecutor>,
    ticks: Interval,
    /// Counted in ticks, so that a pause of this process is not blamed on the driver.
    silence: Duration,
    _hang_up: DropGuard,
}

/// Never waits. What is sent on a link that has ended is lost, and the driver expects that.
#[derive(Clone)]
pub struct LinkSender(mpsc::UnboundedSender<from_executor::Message>);

impl DriverLink {
    pub async fn attach(
        address: &str,
        connection: Connection,
        hello: Hello,
        memory: MemoryBudget,
        timeout: Duration,
    ) -> Result<Self, Status> {
        let (sender, queue) = mpsc::unbounded_channel();
        let sender = LinkSender(sender);
        sender.send(from_executor::Message::Hello(hello));
        let hung_up = CancellationToken::new();
        let _hang_up = hung_up.clone().drop_guard();
        let outbound = with_heartbeats(queue, memory).take_until(hung_up.cancelled_owned());
        let mut client = DriverClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let inbound = client.attach(outbound).await?.into_inner();
        let (address, silence) = (address.to_owned(), Duration::ZERO);
        Ok(Self { address, sender, timeout, inbound, ticks: ticks(), silence, _hang_up })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn sender(&self) -> &LinkSender {
        &self.sender
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// The next message that is not a heartbeat. Cancelling the call loses no message.
    pub async fn receive(&mut self) -> Result<to_executor::Message, Status> {
        while self.silence < self.timeout {
            tokio::select! {
                biased;
                received = self.inbound.message() => {
                    self.silence = Duration::ZERO;
                    match received?.ok_or_else(|| Status::unavailable("it hung up"))?.message {
                        Some(to_executor::Message::Heartbeat(_)) | None => {}
                        Some(message) => return Ok(message),
                    }
                }
                _ = self.ticks.tick() => self.silence += HEARTBEAT_INTERVAL,
            }
        }
        Err(Status::deadline_exceeded(format!("it has been silent for {:?}", self.timeout)))
    }
}

impl LinkSender {
    pub fn send(&self, message: from_executor::Message) {
        self.0.send(message).ok();
    }
}

fn with_heartbeats(
    mut queue: mpsc::UnboundedReceiver<from_executor::Message>,
    memory: MemoryBudget,
) -> impl Stream<Item = FromExecutor> + Send + 'static {
    let mut ticks = ticks();
    let heartbeat = move || from_executor::Message::Heartbeat(ExecutorHeartbeat { memory_used: memory.used() });
    let messages = futures::stream::poll_fn(move |context| match queue.poll_recv(context) {
        Poll::Pending => ticks.poll_tick(context).map(|_| Some(heartbeat())),
        ready => ready,
    });
    messages.map(|message| FromExecutor { message: Some(message) })
}

fn ticks() -> Interval {
    let mut ticks = tokio::time::interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

pub fn encode(document: &impl Serialize) -> Bytes {
    serde_json::to_vec(document).expect("the protocol's documents have only string keys").into()
}

pub fn decode<T: DeserializeOwned>(document: &[u8]) -> Result<T> {
    serde_json::from_slice(document).map_err(|error| {
        Error::fatal(format!("cannot read a message of the driver: {error}"))
            .remedy("run the same release of Tranche on every host")
    })
}

pub fn turned_away(driver: &str, reason: &str) -> Error {
    Error::fatal(format!("the driver at {driver} turned this executor away: {reason}"))
}
