//! Idle connections, and a cache of which broker leads what.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI16, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, FetchRequest, FindCoordinatorRequest, MetadataRequest, MetadataResponse,
};
use parking_lot::Mutex;
use tranche_common::{Error, ErrorKind, Result, TopicId};

use super::address::Address;
use super::config::WireConfig;
use super::connection::Connection;
use super::errors::{RequestError, broker_error, check, is_unreachable};
use super::fetch::LAST_WITH_TOPIC_NAMES;
use super::request::Request;
use super::text::{text, topic_name};
use crate::metadata::present;
use crate::{Broker, Leadership, Metadata, Topic, TopicPartition};

/// How long one broker has to answer a request that any could, before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(500);
const MAX_IDLE_PER_BROKER: usize = 256;
/// Before Kafka 2.4, a leader epoch in metadata may be stale for good.
const FIRST_WITH_RELIABLE_EPOCHS: i16 = 9;

/// Cheap to clone. A call has a connection to itself, so a slow one holds up no other.
#[derive(Clone)]
pub(crate) struct Client {
    config: Arc<WireConfig>,
    cache: Arc<Mutex<ClientCache>>,
}

#[derive(Default)]
struct ClientCache {
    brokers: HashMap<i32, Address>,
    controller: Option<i32>,
    topics: HashMap<Arc<str>, Arc<Topic>>,
    last_to_answer: Option<Address>,
    idle: HashMap<Address, Vec<Connection>>,
    /// By broker and API, when a throttle ends. Another connection must not go round it.
    throttled_until: HashMap<(Address, i16), Instant>,
    /// Whether the last broker to answer offers no transactions.
    lacks_transactions: bool,
    /// Whether any broker has taken no topic id in a Fetch.
    fetches_by_name: bool,
}

/// Where a partition's requests go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub leader: Address,
    pub leader_epoch: Option<i32>,
    pub topic_id: Option<TopicId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

impl Client {
    pub fn new(config: WireConfig) -> Self {
        Self { config: Arc::new(config), cache: Arc::default() }
    }

    pub fn config(&self) -> &WireConfig {
        &self.config
    }

    /// A new connection, which is the caller's own.
    pub async fn connect(&self, address: &Address) -> Result<Connection> {
        Connection::open(&self.config, address).await
    }

    /// Sends what `build` makes for the agreed version, which is at most `newest`. The request must be safe to repeat.
    pub async fn call<R: Request>(
        &self,
        address: &Address,
        newest: i16,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response> {
        self.call_waiting(address, newest, Duration::ZERO, build).await
    }

    /// Like [`Self::call`], for a request that lets the broker take `wait`.
    pub async fn call_waiting<R: Request>(
        &self,
        address: &Address,
        newest: i16,
        wait: Duration,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response> {
        Ok(self.try_call(address, newest, wait, build).await?)
    }

    /// Like [`Self::call_waiting`], for a request that the broker may lack.
    pub async fn try_call<R: Request>(
        &self,
        address: &Address,
        newest: i16,
        wait: Duration,
        build: impl Fn(i16) -> R,
    ) -> Result<R::Response, RequestError> {
        let throttled_until = self.cache.lock().throttled_until.get(&(address.clone(), R::KEY as i16)).copied();
        if let Some(until) = throttled_until.filter(|until| Instant::now() < *until) {
            tokio::time::sleep_until(until.into()).await;
        }
        let mut idle = self.cache.lock().take_idle(address);
        loop {
            let was_idle = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => self.connect(address).await?,
            };
            let version = connection.version::<R>(newest)?;
            let began = Instant::now();
            let answer = match connection.send(&build(version), version).await {
                Ok(pending) => connection.receive(pending.allow(wait)).await,
                Err(error) => Err(error),
            };
            if answer.is_ok() {
                self.cache.lock().keep::<R>(connection);
                return Ok(answer?);
            }
            // Brokers close idle connections, and then the other idle ones are likely closed too.
            self.cache.lock().idle.remove(address);
            if !was_idle || began.elapsed() >= self.config.timeout || answer.as_ref().is_err_and(is_unreachable) {
                return Ok(answer?);
            }
        }
    }

    /// Known once any broker has answered.
    pub fn lacks_transactions(&self) -> bool {
        self.cache.lock().lacks_transactions
    }

    /// Kafka 2.8 and 3.0 show topic ids in metadata, and do not check them in a Fetch.
    pub fn fetches_by_name(&self) -> bool {
        self.cache.lock().fetches_by_name
    }

    pub fn broker(&self, id: i32) -> Option<Address> {
        self.cache.lock().brokers.get(&id).cloned()
    }

    /// Asks whichever broker answers first, starting with the one that did last time.
    pub async fn call_any<R: Request>(&self, newest: i16, build: impl Fn(i16) -> R) -> Result<R::Response> {
        let candidates = self.candidates();
        let (mut unasked, mut asking) = (candidates.iter(), FuturesUnordered::new());
        let mut failure: Option<Error> = None;
        let build = &build;
        let give_up = tokio::time::Instant::now() + self.config.timeout;
        loop {
            if let Some(address) = unasked.next().filter(|_| tokio::time::Instant::now() < give_up) {
                asking.push(async move { (address, self.call(address, newest, build).await) });
            }
            match tokio::time::timeout(HEAD_START, asking.next()).await {
                Ok(Some((address, Ok(answer)))) => {
                    self.cache.lock().last_to_answer = Some(address.clone());
                    return Ok(answer);
                }
                Ok(Some((_, Err(error)))) if failure.is_none() || error.kind != ErrorKind::Outage => {
                    failure = Some(error)
                }
                Ok(Some(_)) | Err(_) => {}
                Ok(None) => break,
            }
        }
        let failure = failure.unwrap_or_else(|| Error::outage("no broker was asked"));
        if failure.kind == ErrorKind::Outage && self.config.bootstrap.len() > 1 {
            return Err(failure.context(format!("none of {} answers", self.config.bootstrap_list())));
        }
        Err(failure)
    }

    fn candidates(&self) -> Vec<Address> {
        let cache = self.cache.lock();
        let mut candidates: Vec<Address> = Vec::new();
        for address in cache.last_to_answer.iter().chain(&self.config.bootstrap).chain(cache.brokers.values()) {
            if !candidates.iter().any(|other| other.host == address.host && other.port == address.port) {
                candidates.push(address.clone());
            }
        }
        candidates
    }

    /// Asks about these topics, or all, and caches the answer. Fails if a named topic may not be seen.
    pub async fn metadata(&self, topics: Option<&[Arc<str>]>) -> Result<Metadata> {
        let named = |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let oldest = AtomicI16::new(i16::MAX);
        let build = |version| {
            oldest.fetch_min(version, Ordering::Relaxed);
            MetadataRequest::default()
                .with_topics(topics.map(|topics| topics.iter().map(named).collect()))
                .with_allow_auto_topic_creation(version < 4)
        };
        let answer = self.call_any(12, build).await.inspect_err(|_| self.cache.lock().last_to_answer = None)?;
        let metadata = read_metadata(&answer, oldest.load(Ordering::Relaxed) >= FIRST_WITH_RELIABLE_EPOCHS)?;

        let mut cache = self.cache.lock();
        if metadata.brokers.is_empty() {
            cache.last_to_answer = None;
            return Err(Error::outage(format!("Kafka at {} knows no live broker yet", self.config.bootstrap_list())));
        }
        cache.brokers = metadata.brokers.values().map(|broker| (broker.id, broker.into())).collect();
        cache.controller = present(answer.controller_id.0);
        let ClientCache { brokers, idle, last_to_answer, .. } = &mut *cache;
        idle.retain(|address, _| address.broker.is_none_or(|id| brokers.get(&id) == Some(address)));
        // A broker that is cut off from its cluster still answers, with stale metadata, so the next request goes
        // elsewhere.
        if topics.is_some() && metadata.topics.values().any(|topic| topic.partitions.iter().any(|p| p.leader.is_none()))
        {
            *last_to_answer = None;
        }
        match topics {
            Some(topics) => topics.iter().for_each(|topic| drop(cache.topics.remove(topic))),
            None => cache.topics.clear(),
        }
        cache.topics.extend(metadata.topics.clone());
        Ok(metadata)
    }

    /// Makes the next [`Self::routes`] ask about this topic again, and ask another broker. Call it after any error
    /// from a leader.
    pub fn forget(&self, topic: &str) {
        let mut cache = self.cache.lock();
        if cache.topics.remove(topic).is_some() && cache.brokers.len() > 1 {
            let pick = rand::random_range(0..cache.brokers.len());
            cache.last_to_answer = cache.brokers.values().nth(pick).cloned();
        }
    }

    /// The leader of each partition, from the cache. Topics that the cache lacks are asked about, once.
    pub async fn routes(&self, partitions: &[TopicPartition]) -> Vec<Result<Route>> {
        let routes: Vec<_> = partitions.iter().map(|partition| self.cached_route(partition)).collect();
        let unrouted = partitions.iter().zip(&routes).filter(|(_, route)| route.is_err());
        let mut topics: Vec<_> = unrouted.map(|(partition, _)| partition.topic.clone()).collect();
        if topics.is_empty() {
            return routes;
        }
        topics.sort_unstable();
        topics.dedup();
        let asked = self.metadata(Some(&topics)).await;
        let cache = self.cache.lock();
        // The answer itself is used, as another task may already have told the cache to forget it.
        let again = |partition: &TopicPartition| match &asked {
            Ok(metadata) => cache.route(metadata.topics.get(&partition.topic), partition),
            Err(error) => Err(error.clone()),
        };
        partitions.iter().zip(routes).map(|(partition, route)| route.or_else(|_| again(partition))).collect()
    }

    fn cached_route(&self, partition: &TopicPartition) -> Result<Route> {
        let cache = self.cache.lock();
        cache.route(cache.topics.get(&partition.topic), partition)
    }

    /// Where topics are created and deleted.
    pub async fn controller(&self) -> Result<Address> {
        self.metadata(Some(&[])).await?;
        let cache = self.cache.lock();
        let controller = cache.controller.and_then(|id| cache.brokers.get(&id)).or(cache.brokers.values().next());
        controller.cloned().ok_or_else(|| Error::outage("the Kafka cluster has no controller"))
    }

    /// Asks once. A cluster's first such request is an `Outage` until it has made its internal topic.
    pub async fn coordinator(&self, kind: CoordinatorKind, key: &str) -> Result<Address> {
        let build = |_| FindCoordinatorRequest::default().with_key(text(key)).with_key_type(kind as i8);
        let answer = self.call_any(3, build).await?;
        let (noun, replication) = match kind {
            CoordinatorKind::Group => ("group", "offsets.topic.replication.factor"),
            CoordinatorKind::Transaction => ("transactional id", "transaction.state.log.replication.factor"),
        };
        check(answer.error_code, format_args!("{noun} {key}")).map_err(|mut error| {
            if answer.error_code == ResponseError::CoordinatorNotAvailable.code() {
                error.message += &format!(", as it does for good while fewer brokers are up than its {replication}");
                error.remedy = Some(
                    "on a small cluster, lower offsets.topic.replication.factor, transaction.state.log.replication.factor \
                     and transaction.state.log.min.isr".to_owned(),
                );
            }
            error
        })?;
        Ok(Address { host: answer.host.as_str().into(), port: answer.port as u16, broker: Some(answer.node_id.0) })
    }
}

impl ClientCache {
    /// A connection that is muted for one API's quota would hold up the others.
    fn take_idle(&mut self, address: &Address) -> Option<Connection> {
        let (idle, now) = (self.idle.get_mut(address)?, Instant::now());
        Some(idle.remove(idle.iter().rposition(|connection| connection.muted_until() <= now)?))
    }

    /// Takes back a connection that has answered an `R`.
    fn keep<R: Request>(&mut self, connection: Connection) {
        let (address, muted_until) = (connection.address().clone(), connection.muted_until());
        if Instant::now() < muted_until {
            self.throttled_until.insert((address.clone(), R::KEY as i16), muted_until);
        }
        self.lacks_transactions = connection.version::<AddPartitionsToTxnRequest>(i16::MAX).is_err();
        self.fetches_by_name |=
            connection.version::<FetchRequest>(i16::MAX).is_ok_and(|newest| newest <= LAST_WITH_TOPIC_NAMES);
        let idle = self.idle.entry(address).or_default();
        if idle.len() < MAX_IDLE_PER_BROKER {
            idle.push(connection);
        }
    }

    fn route(&self, topic: Option<&Arc<Topic>>, partition: &TopicPartition) -> Result<Route> {
        let topic = topic.ok_or_else(|| Error::outage(format!("topic {} does not exist", partition.topic)))?;
        let leadership =
            topic.partition(partition.index).ok_or_else(|| Error::outage(format!("{partition} does not exist")))?;
        let leader = leadership.leader.and_then(|id| self.brokers.get(&id));
        let leader = leader.ok_or_else(|| Error::outage(format!("{partition} has no leader")))?;
        Ok(Route { leader: leader.clone(), leader_epoch: leadership.epoch, topic_id: topic.id })
    }
}

fn read_metadata(answer: &MetadataResponse, has_epochs: bool) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for broker in &answer.brokers {
        let (id, rack) = (broker.node_id.0, broker.rack.as_ref().map(|rack| rack.to_string()));
        metadata.brokers.insert(id, Broker { id, host: broker.host.to_string(), port: broker.port as u16, rack });
    }
    for topic in &answer.topics {
        let Some(name) = &topic.name else { continue };
        match ResponseError::try_from_code(topic.error_code) {
            None => drop(metadata.topics.insert(name.as_str().into(), Arc::new(read_topic(topic, has_epochs)))),
            Some(ResponseError::UnknownTopicOrPartition) => {}
            Some(_) => return Err(broker_error(topic.error_code, format_args!("topic {}", name.as_str()))),
        }
    }
    Ok(metadata)
}

fn read_topic(topic: &MetadataResponseTopic, has_epochs: bool) -> Topic {
    let mut partitions = vec![Leadership::default(); topic.partitions.len()];
    for partition in &topic.partitions {
        if let Some(slot) = partitions.get_mut(partition.partition_index as usize) {
            let epoch = present(partition.leader_epoch).filter(|_| has_epochs);
            *slot = Leadership { leader: present(partition.leader_id.0), epoch };
        }
    }
    let id = (!topic.topic_id.is_nil()).then_some(TopicId(topic.topic_id));
    let replicas = topic.partitions.iter().map(|partition| partition.replica_nodes.len()).min().unwrap_or(0);
    Topic { id, is_internal: topic.is_internal, replicas, partitions }
}
