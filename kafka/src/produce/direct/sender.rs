//! Pipelined Produce requests.
//!
//! After a failure nothing more is sent until every request has been answered or lost. Then each partition starts again
//! from its oldest batch that was not acknowledged, and the broker drops repeats by their sequences.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TransactionalId};
use tranche_common::{Error, ErrorKind, Result};

use super::accumulator::{PartitionQueue, RecordAccumulator};
use super::batch::record_count;
use crate::produce::errors::produce_error;
use crate::produce::options::ProducerOptions;
use crate::produce::retry::Retries;
use crate::wire::{Address, Client, Connection, Pending, is_unreachable, text, topic_name};

/// As in librdkafka. Services hang up on a request that is much larger.
const DEFAULT_REQUEST_BYTES: usize = 1_000_000;
/// What a request has around a batch besides the topic's name, and around all of them, at most.
const FRAMING_BYTES: (usize, usize) = (32, 1024);
const TOO_LARGE: [ResponseError; 2] = [ResponseError::MessageTooLarge, ResponseError::RecordListTooLarge];
const ALL_REPLICAS: i16 = -1;
/// Later versions opt into the second transaction protocol, which the coordinator is not told to expect.
const NEWEST_VERSION: i16 = 11;

pub(super) struct BatchSender {
    client: Client,
    transactional_id: Option<TransactionalId>,
    max_in_flight: usize,
    max_bytes_in_flight: usize,
    max_request_bytes: usize,
    replication_wait: Duration,
    limit: Duration,
    connections: HashMap<Address, Connection>,
    in_flight: VecDeque<InFlightRequest>,
    /// The first error since the last retry.
    failure: Option<Error>,
    /// The queues that had a batch fail since that retry. Answers about their later batches say nothing new.
    failed: HashSet<usize>,
    /// Those among them whose oldest batch is too large for its topic.
    too_large: Vec<usize>,
    /// A request went unanswered, so it may still arrive.
    pub has_lost_a_request: bool,
}

/// A request on the wire, with one batch from each of `places`.
struct InFlightRequest {
    leader: Address,
    pending: Pending<ProduceRequest>,
    places: Vec<usize>,
    bytes: usize,
}

/// How far [`BatchSender::send`] takes the sealed batches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Sent,
    Acknowledged,
}

impl BatchSender {
    pub fn new(client: Client, transactional_id: Option<&str>, options: &ProducerOptions) -> Self {
        Self {
            client,
            transactional_id: transactional_id.map(|id| TransactionalId(text(id))),
            max_in_flight: options.max_in_flight,
            max_bytes_in_flight: options.buffer_bytes / 2,
            max_request_bytes: options.max_message_bytes.unwrap_or(DEFAULT_REQUEST_BYTES),
            replication_wait: options.replication_wait,
            limit: options.delivery_timeout,
            connections: HashMap::new(),
            in_flight: VecDeque::new(),
            failure: None,
            failed: HashSet::new(),
            too_large: Vec::new(),
            has_lost_a_request: false,
        }
    }

    pub async fn send(&mut self, accumulator: &mut RecordAccumulator, until: Until) -> Result<()> {
        let mut retries = Retries::new(self.limit);
        loop {
            let queues = &mut accumulator.queues;
            while self.failure.is_none() && self.has_room() && self.send_next(queues).await {}

            if self.in_flight.is_empty()
                && let Some(failure) = self.failure.take()
            {
                for place in self.failed.drain() {
                    (queues[place].sent, queues[place].has_had_ack) = (0, false);
                    self.client.forget(&queues[place].partition.topic);
                }
                for place in self.too_large.drain(..) {
                    accumulator.split_oldest(place)?;
                }
                tracing::debug!(error = %failure, "sending records again");
                retries.wait(failure).await?;
                continue;
            }
            let is_done =
                |queue: &PartitionQueue| queue.sealed.len() == if until == Until::Sent { queue.sent } else { 0 };
            if self.failure.is_none() && queues.iter().all(is_done) {
                return Ok(());
            }
            if self.receive_next(queues).await {
                retries.reset();
            }
        }
    }

    /// Waits for the answers that are due, and sends nothing. Returns whether nothing can arrive later.
    pub async fn drain(&mut self, queues: &mut [PartitionQueue]) -> bool {
        while !self.in_flight.is_empty() {
            self.receive_next(queues).await;
        }
        !self.has_lost_a_request && self.connections.values().all(Connection::is_idle)
    }

    fn has_room(&self) -> bool {
        let bytes: usize = self.in_flight.iter().map(|request| request.bytes).sum();
        // A connection can log in again only while it is idle.
        let must_drain = |request: &InFlightRequest| {
            self.connections.get(&request.leader).is_some_and(Connection::must_reauthenticate)
        };
        bytes < self.max_bytes_in_flight && !self.in_flight.iter().any(must_drain)
    }

    /// Sends each leader the next batch of each of its partitions. Returns whether there was any.
    async fn send_next(&mut self, queues: &mut [PartitionQueue]) -> bool {
        // A leader that knows nothing of this producer takes any sequence, so a second batch could overtake a first
        // that it refused.
        let window = |queue: &PartitionQueue| if queue.has_had_ack { self.max_in_flight } else { 1 };
        let is_ready = |&place: &usize| queues[place].sent < queues[place].sealed.len().min(window(&queues[place]));
        let mut ready: Vec<usize> = (0..queues.len()).filter(is_ready).collect();
        if ready.is_empty() {
            return false;
        }
        ready.sort_by_key(|&place| &queues[place].partition);
        let partitions: Vec<_> = ready.iter().map(|&place| queues[place].partition.clone()).collect();

        let mut by_leader: HashMap<Address, Vec<usize>> = HashMap::new();
        for (place, route) in ready.into_iter().zip(self.client.routes(&partitions).await) {
            match route {
                Ok(route) => by_leader.entry(route.leader).or_default().push(place),
                Err(error) => self.fail(&[place], error),
            }
        }
        for (leader, places) in by_leader {
            for places in self.within_request_limit(queues, places) {
                let ((request, bytes), leader) = (self.request(queues, &places), leader.clone());
                match self.write(&leader, &request).await {
                    Ok(pending) => self.in_flight.push_back(InFlightRequest { leader, pending, places, bytes }),
                    Err(error) => {
                        self.drop_connection(&leader, &places, error);
                        break;
                    }
                }
            }
        }
        true
    }

    /// Deals the next batches of `places` into requests. One that is over the limit by itself goes alone.
    fn within_request_limit(&self, queues: &[PartitionQueue], places: Vec<usize>) -> Vec<Vec<usize>> {
        let (mut requests, mut room) = (Vec::new(), 0);
        for place in places {
            let queue = &queues[place];
            let bytes = queue.sealed[queue.sent].len() + queue.partition.topic.len() + FRAMING_BYTES.0;
            if bytes > room {
                requests.push(Vec::new());
                room = self.max_request_bytes.saturating_sub(FRAMING_BYTES.1);
            }
            room = room.saturating_sub(bytes);
            requests.last_mut().into_iter().for_each(|request| request.push(place));
        }
        requests
    }

    fn request(&self, queues: &mut [PartitionQueue], places: &[usize]) -> (ProduceRequest, usize) {
        let mut topics: Vec<TopicProduceData> = Vec::new();
        let mut bytes = 0;
        for &place in places {
            let queue = &mut queues[place];
            let batch = queue.sealed[queue.sent].clone();
            queue.sent += 1;
            bytes += batch.len();
            let data = PartitionProduceData::default().with_index(queue.partition.index).with_records(Some(batch));
            match topics.last_mut() {
                Some(topic) if topic.name.as_str() == &*queue.partition.topic => topic.partition_data.push(data),
                _ => topics.push(
                    TopicProduceData::default()
                        .with_name(topic_name(&queue.partition.topic))
                        .with_partition_data(vec![data]),
                ),
            }
        }
        let request = ProduceRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_acks(ALL_REPLICAS)
            .with_timeout_ms(self.replication_wait.as_millis() as i32)
            .with_topic_data(topics);
        (request, bytes)
    }

    async fn write(&mut self, leader: &Address, request: &ProduceRequest) -> Result<Pending<ProduceRequest>> {
        let connection = match self.connections.entry(leader.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.client.connect(leader).await?),
        };
        let version = connection.version::<ProduceRequest>(NEWEST_VERSION)?;
        Ok(connection.send(request, version).await?.bear_with(self.replication_wait))
    }

    /// Takes the answer to the oldest request. Returns whether a batch was acknowledged.
    async fn receive_next(&mut self, queues: &mut [PartitionQueue]) -> bool {
        let Some(InFlightRequest { leader, pending, places, .. }) = self.in_flight.pop_front() else { return false };
        let connection = self.connections.get_mut(&leader).expect("a lost connection takes its flights with it");
        match connection.receive(pending).await {
            Ok(answer) => self.acknowledge(queues, &places, &answer),
            Err(error) => {
                self.drop_connection(&leader, &places, error);
                false
            }
        }
    }

    fn acknowledge(&mut self, queues: &mut [PartitionQueue], places: &[usize], answer: &ProduceResponse) -> bool {
        let mut codes = HashMap::with_capacity(places.len());
        for topic in &answer.responses {
            let results = topic.partition_responses.iter();
            codes.extend(results.map(|result| ((topic.name.as_str(), result.index), result)));
        }
        let mut has_progressed = false;
        for &place in places {
            let queue = &mut queues[place];
            let result = codes.get(&(&*queue.partition.topic, queue.partition.index)).copied();
            let code = result.map_or(ResponseError::UnknownServerError.code(), |result| result.error_code);
            if self.failed.contains(&place) {
                continue;
            }
            if code == 0 || code == ResponseError::DuplicateSequenceNumber.code() {
                queue.sealed.pop_front();
                queue.sent -= 1;
                (queue.has_had_ack, has_progressed) = (true, true);
            } else if TOO_LARGE.iter().any(|error| error.code() == code) && record_count(&queue.sealed[0]) > 1 {
                self.too_large.push(place);
                self.fail(&[place], Error::outage(format!("a batch is too large for {}", queue.partition)));
                has_progressed = true;
            } else {
                let mut error = produce_error(code, &queue.partition);
                if let Some(words) = result.and_then(|result| result.error_message.as_deref()) {
                    error.message = format!("{}: {words}", error.message);
                }
                self.fail(&[place], error);
            }
        }
        has_progressed
    }

    /// Gives up a connection, and every request on it.
    fn drop_connection(&mut self, leader: &Address, places: &[usize], error: Error) {
        self.has_lost_a_request |= self.connections.remove(leader).is_some();
        self.failed.extend(
            self.in_flight.iter().filter(|request| request.leader == *leader).flat_map(|request| &request.places),
        );
        self.in_flight.retain(|request| request.leader != *leader);
        self.fail(places, error);
    }

    fn fail(&mut self, places: &[usize], error: Error) {
        self.failed.extend(places);
        let is_final = error.kind != ErrorKind::Outage || is_unreachable(&error);
        if self.failure.as_ref().is_none_or(|first| first.kind == ErrorKind::Outage && is_final) {
            self.failure = Some(error);
        }
    }
}
