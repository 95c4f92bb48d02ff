//! Which stream is which executor. It assigns the job, and tells the core only of executors that have accepted it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;
use tranche_common::{Assignment, Error, ExecutorId};
use tranche_proto::from_executor::Message as Heard;
use tranche_proto::to_executor::Message;
use tranche_proto::{Dismissal, Prepared};

use super::service::{Call, CallId, Outbox};
use crate::core::{Event, ExecutorEvent, ExecutorInfo, MOST_SLOTS};

/// An assignment, ready to send.
#[derive(Clone)]
pub(crate) struct Offer {
    document: Bytes,
    fingerprint: u64,
}

pub(crate) struct Roster {
    offer: Offer,
    executor_timeout: Duration,
    links: BTreeMap<CallId, Link>,
    /// The link that holds each id. Any other link with that id is parked until this one ends.
    holders: BTreeMap<ExecutorId, CallId>,
    events: VecDeque<Event>,
}

struct Link {
    info: ExecutorInfo,
    incarnation: u64,
    outbox: Outbox,
    opened_at: Instant,
    heard_at: Instant,
    /// Of the assignments that it has yet to answer.
    awaited_fingerprints: VecDeque<u64>,
    has_joined: bool,
    is_leaving: bool,
}

/// Why a stream is ended. A refused executor exits; any other dials again.
struct Parting {
    reason: String,
    is_refusal: bool,
}

impl Parting {
    fn refusal(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_refusal: true }
    }

    fn dismissal(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), is_refusal: false }
    }
}

impl Offer {
    pub fn new(assignment: &Assignment) -> Self {
        Self { document: encode(assignment), fingerprint: assignment.fingerprint }
    }
}

impl Link {
    fn assign(&mut self, offer: &Offer) {
        self.awaited_fingerprints.push_back(offer.fingerprint);
        self.outbox.send(Message::Assignment(offer.document.clone())).ok();
    }

    fn hear(&mut self, message: Heard) -> Result<Option<Event>, Parting> {
        self.heard_at = Instant::now();
        let event = match message {
            Heard::Hello(_) => return Err(Parting::refusal("it said hello twice")),
            Heard::Prepared(prepared) => {
                self.check(prepared)?;
                let had_joined = std::mem::replace(&mut self.has_joined, true);
                return Ok((!had_joined).then(|| Event::Joined(self.info.clone())));
            }
            Heard::Leaving(_) if !self.has_joined => return Err(Parting::dismissal("it asked to leave")),
            _ if !self.has_joined => return Ok(None),
            Heard::Leaving(_) => {
                self.is_leaving = true;
                ExecutorEvent::Leaving
            }
            Heard::Heartbeat(heartbeat) => ExecutorEvent::Heartbeat { memory_used: heartbeat.memory_used },
            Heard::Started(document) => ExecutorEvent::Started(decode(&document)?),
            Heard::Outcome(document) => ExecutorEvent::Outcome(decode(&document)?),
            Heard::Compacted(document) => ExecutorEvent::Compacted(decode(&document)?),
        };
        Ok(Some(Event::Executor(self.info.id.clone(), event)))
    }

    fn check(&mut self, prepared: Prepared) -> Result<(), Parting> {
        if let Some(refusal) = prepared.refusal {
            let error: Error = decode(&refusal)?;
            warn!(executor = %self.info.id, %error, "an executor cannot run the job");
            return Err(Parting { reason: error.to_string(), is_refusal: !error.kind.is_transient() });
        }
        if self.awaited_fingerprints.pop_front() != Some(prepared.fingerprint) {
            return Err(Parting::refusal(
                "it planned the job differently: give every host the same release, variables and schema files",
            ));
        }
        Ok(())
    }
}

impl Roster {
    pub fn new(offer: Offer, executor_timeout: Duration) -> Self {
        Self { offer, executor_timeout, links: BTreeMap::new(), holders: BTreeMap::new(), events: VecDeque::new() }
    }

    pub fn handle(&mut self, id: CallId, call: Call) {
        match call {
            Call::Opened { hello, site, outbox } => {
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
                    Link {
                        info,
                        incarnation: hello.incarnation,
                        outbox,
                        opened_at: now,
                        heard_at: now,
                        awaited_fingerprints: VecDeque::new(),
                        has_joined: false,
                        is_leaving: false,
                    },
                );
            }
            Call::Said(message) => match self.links.get_mut(&id).map(|link| link.hear(message)) {
                Some(Ok(Some(event))) => self.events.push_back(event),
                Some(Ok(None)) => self.refuse_if_twin(id),
                Some(Err(parting)) => self.end(id, parting),
                None => {}
            },
            Call::Closed => self.end(id, Parting::dismissal("the stream was closed, or silent for too long")),
        }
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Lost if the executor is gone, which the core is about to hear.
    pub fn send(&self, executor: &ExecutorId, kind: fn(Bytes) -> Message, document: &impl Serialize) {
        if let Some(link) = self.holder(executor).filter(|link| link.has_joined) {
            link.outbox.send(kind(encode(document))).ok();
        }
    }

    /// For an executor that the core has already forgotten.
    pub fn dismiss(&mut self, executor: &ExecutorId, reason: String) {
        let Some(&id) = self.holders.get(executor) else { return };
        if self.links.get_mut(&id).is_some_and(|link| std::mem::take(&mut link.has_joined)) {
            self.end(id, Parting::dismissal(reason));
        }
    }

    pub fn reassign(&mut self, offer: Offer) {
        for id in self.holders.values() {
            self.links.entry(*id).and_modify(|link| link.assign(&offer));
        }
        self.offer = offer;
    }

    pub fn dismiss_all(self) {
        for link in self.links.into_values() {
            let reason = "the driver is stopping".to_owned();
            link.outbox.send(Message::Dismissal(Dismissal { reason, is_refusal: false })).ok();
        }
    }

    fn holder(&self, executor: &ExecutorId) -> Option<&Link> {
        self.links.get(self.holders.get(executor)?)
    }

    fn open(&mut self, id: CallId, link: Link) {
        let (executor, incarnation, slots) = (link.info.id.clone(), link.incarnation, link.info.slots);
        let is_same_process = |other: &Link| other.info.id == executor && other.incarnation == incarnation;
        let earlier = self.links.iter().find(|(_, other)| is_same_process(other)).map(|(&id, _)| id);
        self.links.insert(id, link);
        if executor.0.is_empty() || !(1..=MOST_SLOTS).contains(&slots) {
            return self
                .end(id, Parting::refusal(format!("an executor needs an --id, and --slots from 1 to {MOST_SLOTS}")));
        }
        if let Some(earlier) = earlier {
            self.end(earlier, Parting::dismissal("it has dialled again"));
        }
        self.fill_vacancy(&executor);
    }

    /// A restarted executor outlasts its silent predecessor. If the holder is still talking, there are two.
    fn refuse_if_twin(&mut self, id: CallId) {
        let link = &self.links[&id];
        let is_other = self.holders.get(&link.info.id) != Some(&id);
        let is_alive = |holder: &Link| {
            holder.heard_at.saturating_duration_since(link.opened_at) > self.executor_timeout && !holder.is_leaving
        };
        if is_other && self.holder(&link.info.id).is_some_and(is_alive) {
            let reason = format!("another executor is running as {}: give each its own --id", link.info.id);
            self.end(id, Parting::refusal(reason));
        }
    }

    fn end(&mut self, id: CallId, Parting { reason, is_refusal }: Parting) {
        let Some(Link { info: ExecutorInfo { id: executor, .. }, outbox, has_joined, .. }) = self.links.remove(&id)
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
            self.fill_vacancy(&executor);
        }
    }

    fn fill_vacancy(&mut self, executor: &ExecutorId) {
        if self.holders.contains_key(executor) {
            return;
        }
        if let Some((&id, link)) = self.links.iter_mut().rfind(|(_, link)| link.info.id == *executor) {
            link.assign(&self.offer);
            self.holders.insert(executor.clone(), id);
        }
    }
}

fn encode(document: &impl Serialize) -> Bytes {
    serde_json::to_vec(document).expect("the protocol's documents have only string keys").into()
}

fn decode<T: DeserializeOwned>(document: &[u8]) -> Result<T, Parting> {
    serde_json::from_slice(document).map_err(|error| {
        Parting::refusal(format!("its message cannot be read ({error}): run the same release of Tranche on every host"))
    })
}

#[cfg(test)]
mod tests;
