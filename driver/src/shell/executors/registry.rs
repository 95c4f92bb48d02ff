//! Which stream is which executor. The registry assigns the job, and tells the core only of executors that have accepted it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;
use tranche_common::{Assignment, Error, ExecutorId, LaneOrder};
use tranche_proto::from_executor::Message as Inbound;
use tranche_proto::to_executor::Message;
use tranche_proto::{Dismissal, Prepared};

use super::orders::{OrderEncoder, SentDestinations, encode};
use super::server::{StreamEvent, StreamId, StreamSender};
use crate::core::{Event, ExecutorEvent, ExecutorInfo, MOST_SLOTS};

/// An assignment, ready to send.
#[derive(Clone)]
pub(crate) struct EncodedAssignment {
    document: Bytes,
    fingerprint: u64,
}

pub(crate) struct ExecutorRegistry {
    assignment: EncodedAssignment,
    executor_timeout: Duration,
    streams: BTreeMap<StreamId, ExecutorStream>,
    /// The stream that holds each id. Any other stream with that id is parked until the holder ends.
    holders: BTreeMap<ExecutorId, StreamId>,
    events: VecDeque<Event>,
    orders: OrderEncoder,
}

struct ExecutorStream {
    info: ExecutorInfo,
    incarnation: u64,
    outbox: StreamSender,
    opened_at: Instant,
    heard_at: Instant,
    /// The fingerprints of the assignments that the executor has yet to answer.
    awaited_fingerprints: VecDeque<u64>,
    destinations: SentDestinations,
    has_joined: bool,
    is_leaving: bool,
}

/// Why a stream is ended. A refused executor exits; any other dials again.
struct Disconnect {
    reason: String,
    is_refusal: bool,
}

impl Disconnect {
    fn refusal(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_refusal: true }
    }

    fn dismissal(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_refusal: false }
    }
}

impl EncodedAssignment {
    pub fn new(assignment: &Assignment) -> Self {
        Self { document: encode(assignment), fingerprint: assignment.fingerprint }
    }
}

impl ExecutorStream {
    fn assign(&mut self, assignment: &EncodedAssignment) {
        self.awaited_fingerprints.push_back(assignment.fingerprint);
        self.outbox.send(Message::Assignment(assignment.document.clone())).ok();
    }

    fn receive(&mut self, message: Inbound) -> Result<Option<Event>, Disconnect> {
        self.heard_at = Instant::now();
        let event = match message {
            Inbound::Hello(_) => return Err(Disconnect::refusal("it said hello twice")),
            Inbound::Prepared(prepared) => {
                self.check(prepared)?;
                let had_joined = std::mem::replace(&mut self.has_joined, true);
                return Ok((!had_joined).then(|| Event::Joined(self.info.clone())));
            }
            Inbound::Leaving(_) if !self.has_joined => return Err(Disconnect::dismissal("it asked to leave")),
            _ if !self.has_joined => return Ok(None),
            Inbound::Leaving(_) => {
                self.is_leaving = true;
                ExecutorEvent::Leaving
            }
            Inbound::Heartbeat(heartbeat) => ExecutorEvent::Heartbeat { memory_used: heartbeat.memory_used },
            Inbound::Started(document) => ExecutorEvent::Started(decode(&document)?),
            Inbound::Outcome(document) => ExecutorEvent::Outcome(decode(&document)?),
            Inbound::FilesMerged(document) => ExecutorEvent::FilesMerged(decode(&document)?),
            Inbound::Compacted(document) => ExecutorEvent::Compacted(decode(&document)?),
        };
        Ok(Some(Event::Executor(self.info.id.clone(), event)))
    }

    fn check(&mut self, prepared: Prepared) -> Result<(), Disconnect> {
        if let Some(refusal) = prepared.refusal {
            let error: Error = decode(&refusal)?;
            warn!(executor = %self.info.id, %error, "an executor cannot run the job");
            return Err(Disconnect { reason: error.to_string(), is_refusal: !error.kind.is_transient() });
        }
        if self.awaited_fingerprints.pop_front() != Some(prepared.fingerprint) {
            return Err(Disconnect::refusal(
                "it planned the job differently: give every host the same release, variables and schema files",
            ));
        }
        Ok(())
    }
}

impl ExecutorRegistry {
    pub fn new(assignment: EncodedAssignment, executor_timeout: Duration) -> Self {
        Self {
            assignment,
            executor_timeout,
            streams: BTreeMap::new(),
            holders: BTreeMap::new(),
            events: VecDeque::new(),
            orders: OrderEncoder::default(),
        }
    }

    pub fn handle(&mut self, id: StreamId, event: StreamEvent) {
        match event {
            StreamEvent::Opened { hello, site, outbox } => {
                let info = ExecutorInfo {
                    id: ExecutorId(hello.id.into()),
                    site,
                    slots: hello.slots,
                    shuffle_address: hello.shuffle_address,
                    memory_limit: hello.memory_limit,
                };
                let now = Instant::now();
                self.open(
                    id,
                    ExecutorStream {
                        info,
                        incarnation: hello.incarnation,
                        outbox,
                        opened_at: now,
                        heard_at: now,
                        awaited_fingerprints: VecDeque::new(),
                        destinations: SentDestinations::default(),
                        has_joined: false,
                        is_leaving: false,
                    },
                );
            }
            StreamEvent::Received(message) => match self.streams.get_mut(&id).map(|stream| stream.receive(message)) {
                Some(Ok(Some(event))) => self.events.push_back(event),
                Some(Ok(None)) => self.refuse_if_duplicate(id),
                Some(Err(disconnect)) => self.end(id, disconnect),
                None => {}
            },
            StreamEvent::Closed => self.end(id, Disconnect::dismissal("the stream was closed, or silent for too long")),
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The message is lost if the executor is gone, which the core is about to hear.
    pub fn send(&self, executor: &ExecutorId, kind: fn(Bytes) -> Message, document: &impl Serialize) {
        if let Some(stream) = self.holder(executor).filter(|stream| stream.has_joined) {
            stream.outbox.send(kind(encode(document))).ok();
        }
    }

    /// As [`Self::send`].
    pub fn send_order(&mut self, executor: &ExecutorId, order: &LaneOrder) {
        let holder = self.holders.get(executor).and_then(|id| self.streams.get_mut(id));
        let Some(stream) = holder.filter(|stream| stream.has_joined) else { return };
        for message in self.orders.encode(order, &mut stream.destinations) {
            stream.outbox.send(message).ok();
        }
    }

    /// Sends away an executor that the core has already forgotten.
    pub fn dismiss(&mut self, executor: &ExecutorId, reason: String) {
        let Some(&id) = self.holders.get(executor) else { return };
        if self.streams.get_mut(&id).is_some_and(|stream| std::mem::take(&mut stream.has_joined)) {
            self.end(id, Disconnect::dismissal(reason));
        }
    }

    pub fn reassign(&mut self, assignment: EncodedAssignment) {
        for id in self.holders.values() {
            self.streams.entry(*id).and_modify(|stream| stream.assign(&assignment));
        }
        self.assignment = assignment;
    }

    pub fn dismiss_all(self) {
        for stream in self.streams.into_values() {
            let reason = "the driver is stopping".to_owned();
            stream.outbox.send(Message::Dismissal(Dismissal { reason, is_refusal: false })).ok();
        }
    }

    fn holder(&self, executor: &ExecutorId) -> Option<&ExecutorStream> {
        self.streams.get(self.holders.get(executor)?)
    }

    fn open(&mut self, id: StreamId, stream: ExecutorStream) {
        let (executor, incarnation, slots) = (stream.info.id.clone(), stream.incarnation, stream.info.slots);
        let is_same_process = |other: &ExecutorStream| other.info.id == executor && other.incarnation == incarnation;
        let earlier = self.streams.iter().find(|(_, other)| is_same_process(other)).map(|(&id, _)| id);
        self.streams.insert(id, stream);
        if executor.0.is_empty() || !(1..=MOST_SLOTS).contains(&slots) {
            return self.end(
                id,
                Disconnect::refusal(format!("an executor needs an --id, and --slots from 1 to {MOST_SLOTS}")),
            );
        }
        if let Some(earlier) = earlier {
            self.end(earlier, Disconnect::dismissal("it has dialled again"));
        }
        self.assign_if_unheld(&executor);
    }

    /// A restarted executor outlasts its silent predecessor. If the holder is still talking, two executors share an id.
    fn refuse_if_duplicate(&mut self, id: StreamId) {
        let stream = &self.streams[&id];
        let is_other = self.holders.get(&stream.info.id) != Some(&id);
        let is_alive = |holder: &ExecutorStream| {
            holder.heard_at.saturating_duration_since(stream.opened_at) > self.executor_timeout && !holder.is_leaving
        };
        if is_other && self.holder(&stream.info.id).is_some_and(is_alive) {
            let reason = format!("another executor is running as {}: give each its own --id", stream.info.id);
            self.end(id, Disconnect::refusal(reason));
        }
    }

    fn end(&mut self, id: StreamId, Disconnect { reason, is_refusal }: Disconnect) {
        let Some(ExecutorStream { info: ExecutorInfo { id: executor, .. }, outbox, has_joined, .. }) =
            self.streams.remove(&id)
        else {
            return;
        };
        if is_refusal {
            warn!(%executor, reason, "turned an executor away");
        }
        outbox.send(Message::Dismissal(Dismissal { reason, is_refusal })).ok();
        if has_joined {
            self.events.push_back(Event::Executor(executor.clone(), ExecutorEvent::Closed));
        }
        if self.holders.get(&executor) == Some(&id) {
            self.holders.remove(&executor);
            self.assign_if_unheld(&executor);
        }
    }

    fn assign_if_unheld(&mut self, executor: &ExecutorId) {
        if self.holders.contains_key(executor) {
            return;
        }
        if let Some((&id, stream)) = self.streams.iter_mut().rfind(|(_, stream)| stream.info.id == *executor) {
            stream.assign(&self.assignment);
            self.holders.insert(executor.clone(), id);
        }
    }
}

fn decode<T: DeserializeOwned>(document: &[u8]) -> Result<T, Disconnect> {
    serde_json::from_slice(document).map_err(|error| {
        Disconnect::refusal(format!(
            "its message cannot be read ({error}): run the same release of Tranche on every host"
        ))
    })
}

#[cfg(test)]
mod tests;
