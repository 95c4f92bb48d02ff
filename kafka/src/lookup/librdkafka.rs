//! Look-ups through librdkafka, for settings that our own client lacks. They show no topic ids and no leader epochs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, ResourceSpecifier, TopicReplication, TopicResult};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Offset, Result};

use super::interface::{ADMIN_WAIT, Ends, Lookup, partitions_of, search_millis};
use crate::metadata::{Config, present};
use crate::native::{self, DropInBackground, ErrorContext, native_error};
use crate::{
    Broker, FoundOffset, GroupOffset, Leadership, Metadata, NewTopic, OffsetQuery, OpenTransaction, Topic,
    TopicPartition,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

type Client = BaseConsumer<ErrorContext>;

/// A property that one kind of look-up needs, and that librdkafka takes only when a client is made.
type Override<'a> = Option<(&'static str, &'a str)>;

pub(crate) struct RdkafkaLookup {
    settings: Arc<KafkaSettings>,
    clients: Mutex<HashMap<String, Arc<DropInBackground<Client>>>>,
}

impl RdkafkaLookup {
    pub fn new(settings: Arc<KafkaSettings>) -> Self {
        Self { settings, clients: Mutex::default() }
    }

    fn client(&self, property: Override) -> Result<Arc<DropInBackground<Client>>> {
        let key = property.map(|(name, value)| format!("{name}={value}")).unwrap_or_default();
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let mut config = native::consumer_config(&self.settings);
        if let Some((name, value)) = property {
            config.set(name, value);
        }
        let client = Arc::new(DropInBackground::new(native::create(&config, ErrorContext::default())?));
        clients.insert(key, Arc::clone(&client));
        Ok(client)
    }

    /// Runs a blocking call on a thread of its own: tokio's blocking pool would make the process wait for it at exit.
    async fn call<T: Send + 'static>(
        &self,
        property: Override<'_>,
        subject: &str,
        call: impl FnOnce(&Client) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let client = self.client(property)?;
        let subject = format!("{subject} at {}", self.settings.bootstrap());
        let (answer, mut answered) = tokio::sync::oneshot::channel();
        let caller = client.clone();
        let thread = std::thread::Builder::new().name("kafka-lookup".into());
        thread
            .spawn(move || drop(answer.send(call(&caller))))
            .map_err(|error| Error::outage(error).context(&subject))?;
        let give_up = Instant::now() + 2 * TIMEOUT;
        let code = loop {
            let outcome = tokio::time::timeout(POLL_INTERVAL, &mut answered).await;
            // Errors arrive only as the client is polled. A poll that served a log line gives nothing, too.
            (0..16).for_each(|_| drop(client.poll(Duration::ZERO)));
            match outcome {
                Ok(Ok(Ok(found))) => {
                    client.context().take();
                    return Ok(found);
                }
                Ok(Ok(Err(error))) => break code_of(&error),
                Ok(Err(_)) => break RDKafkaErrorCode::Fail,
                Err(_) if Instant::now() > give_up => break RDKafkaErrorCode::OperationTimedOut,
                Err(_) => client.context().take_fatal().map_or(Ok(()), |error| Err(error.context(&subject)))?,
            }
        };
        Err(match client.context().take() {
            Some(reported) if (code as i32) < -1 => reported.context(subject),
            _ => native_error(code, subject),
        })
    }

    async fn add_metadata(&self, metadata: &mut Metadata, topic: Option<Arc<str>>) -> Result<()> {
        let found = self
            .call(None, "looking up topics", move |client| client.fetch_metadata(topic.as_deref(), TIMEOUT))
            .await?;
        for broker in found.brokers() {
            let (id, host, port) = (broker.id(), broker.host().to_owned(), broker.port() as u16);
            metadata.brokers.insert(id, Broker { id, host, port, rack: None });
        }
        for topic in found.topics() {
            match topic.error().map(RDKafkaErrorCode::from) {
                None => {}
                Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::UnknownTopic) => continue,
                Some(code) => return Err(native_error(code, format_args!("topic {}", topic.name()))),
            }
            let mut partitions = vec![Leadership::default(); topic.partitions().len()];
            for partition in topic.partitions() {
                if let Some(slot) = partitions.get_mut(partition.id() as usize) {
                    slot.leader = present(partition.leader());
                }
            }
            let is_internal =
                matches!(topic.name(), "__consumer_offsets" | "__transaction_state" | "__share_group_state");
            let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min().unwrap_or(0);
            metadata
                .topics
                .insert(topic.name().into(), Arc::new(Topic { id: None, is_internal, replicas, partitions }));
        }
        Ok(())
    }

    /// librdkafka fails the whole call if one of these partitions has no leader.
    async fn list_offsets(&self, partitions: &[&TopicPartition], query: OffsetQuery) -> Result<TopicPartitionList> {
        let target = match query {
            OffsetQuery::Earliest => rdkafka::Offset::Beginning,
            OffsetQuery::End | OffsetQuery::HighWatermark => rdkafka::Offset::End,
            OffsetQuery::Time(time) => rdkafka::Offset::Offset(search_millis(time)),
        };
        let mut list = list_of(partitions.iter().copied());
        if list.count() == 0 {
            return Ok(list);
        }
        list.set_all_offsets(target).map_err(Error::bug)?;
        let property = (query == OffsetQuery::HighWatermark).then_some(("isolation.level", "read_uncommitted"));
        self.call(property, "looking up offsets", move |client| client.offsets_for_times(list, TIMEOUT)).await
    }

    fn admin(&self) -> Result<(DropInBackground<AdminClient<ErrorContext>>, AdminOptions)> {
        let client = native::create(&native::client_config(&self.settings, &[]), ErrorContext::default())?;
        let options = AdminOptions::new().request_timeout(Some(ADMIN_WAIT)).operation_timeout(Some(ADMIN_WAIT));
        Ok((DropInBackground::new(client), options))
    }
}

#[async_trait]
impl Lookup for RdkafkaLookup {
    async fn metadata(&self, topics: Option<&[Arc<str>]>) -> Result<Metadata> {
        let mut metadata = Metadata::default();
        // librdkafka asks about one topic or about all.
        match topics {
            Some(topics) if !topics.is_empty() => {
                for topic in topics {
                    self.add_metadata(&mut metadata, Some(topic.clone())).await?;
                }
            }
            _ => self.add_metadata(&mut metadata, None).await?,
        }
        metadata.topics.retain(|name, _| topics.is_none_or(|topics| topics.contains(name)));
        Ok(metadata)
    }

    async fn offsets(&self, partitions: &[TopicPartition], query: OffsetQuery) -> Vec<Result<Option<FoundOffset>>> {
        let mut topics: Vec<_> = partitions.iter().map(|partition| partition.topic.clone()).collect();
        topics.sort_unstable();
        topics.dedup();
        let listed = async {
            let metadata = self.metadata(Some(&topics)).await?;
            let has_leader = |partition: &&TopicPartition| {
                let leadership =
                    metadata.topics.get(&partition.topic).and_then(|topic| topic.partition(partition.index));
                leadership.is_some_and(|leadership| leadership.leader.is_some())
            };
            let led: Vec<_> = partitions.iter().filter(has_leader).collect();
            self.list_offsets(&led, query).await
        };
        let listed = listed.await;
        let answer = |partition: &TopicPartition| {
            let found = listed.as_ref().map_err(Error::clone)?.find_partition(&partition.topic, partition.index);
            let found = found.ok_or_else(|| Error::outage(format!("{partition} has no leader, or does not exist")))?;
            found.error().map_err(|error| native_error(code_of(&error), partition))?;
            Ok(number(found.offset()).map(|offset| FoundOffset { offset, leader_epoch: None }))
        };
        partitions.iter().map(answer).collect()
    }

    async fn end_of_epoch(&self, epochs: &[(TopicPartition, i32)]) -> Vec<Result<Option<Offset>>> {
        vec![Ok(None); epochs.len()]
    }

    async fn wait_for_data(&self, positions: &[(TopicPartition, Offset)], _: Duration) -> Ends {
        let partitions = partitions_of(positions);
        loop {
            let ends = self.offsets(&partitions, OffsetQuery::End).await;
            if ends
                .iter()
                .zip(positions)
                .any(|(end, (_, position))| matches!(end, Ok(Some(end)) if end.offset > *position))
            {
                let found = partitions.into_iter().zip(ends);
                return found.filter_map(|(partition, end)| Some((partition, end.ok()??.offset))).collect();
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            if ends.iter().any(Result::is_err) {
                return Ends::new();
            }
        }
    }

    async fn open_transactions(&self, partitions: &[TopicPartition]) -> Vec<Result<Option<OpenTransaction>>> {
        vec![Ok(None); partitions.len()]
    }

    async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<GroupOffset>>> {
        let (list, subject) = (list_of(partitions.iter()), format!("group {group}"));
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let found = self
            .call(Some(("group.id", group)), &subject, move |client| client.committed_offsets(list, TIMEOUT))
            .await?;
        let answer = |partition: &TopicPartition| {
            let Some(entry) = found.find_partition(&partition.topic, partition.index) else { return Ok(None) };
            entry.error().map_err(|error| native_error(code_of(&error), &subject))?;
            Ok(number(entry.offset()).map(|offset| GroupOffset { offset, metadata: entry.metadata().to_owned() }))
        };
        partitions.iter().map(answer).collect()
    }

    async fn commit(&self, group: &str, offsets: &[(TopicPartition, Offset)], metadata: &str) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let mut entry = list.add_partition(&partition.topic, partition.index);
            entry.set_offset(rdkafka::Offset::Offset(offset.0)).map_err(Error::bug)?;
            entry.set_metadata(metadata);
        }
        let subject = format!("group {group}");
        self.call(Some(("group.id", group)), &subject, move |client| client.commit(&list, CommitMode::Sync)).await
    }

    async fn topic_config(&self, topic: &str) -> Result<Config> {
        let (admin, options) = self.admin()?;
        let (resource, options) = (ResourceSpecifier::Topic(topic), options.request_timeout(Some(TIMEOUT)));
        let results = admin.describe_configs([&resource], &options).await;
        let results = results.map_err(|error| native_error(code_of(&error), format_args!("topic {topic}")))?;
        let entries = results.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(Config(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()))
    }

    async fn create_topic(&self, topic: &NewTopic) -> Result<bool> {
        let replication = TopicReplication::Fixed(topic.replication.unwrap_or(-1).into());
        let new = rdkafka::admin::NewTopic::new(&topic.name, topic.partitions, replication);
        let new = [topic.config.iter().fold(new, |new, (name, value)| new.set(name, value))];
        let (admin, options) = self.admin()?;
        changed("creating", admin.create_topics(&new, &options).await, RDKafkaErrorCode::TopicAlreadyExists)
    }

    async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        let (admin, options) = self.admin()?;
        let results = admin.create_partitions(&[NewPartitions::new(topic, total as usize)], &options).await;
        changed("growing", results, RDKafkaErrorCode::InvalidPartitions).map(drop)
    }

    async fn delete_topics(&self, topics: &[&str]) -> Result<()> {
        let (admin, options) = self.admin()?;
        changed("deleting", admin.delete_topics(topics, &options).await, RDKafkaErrorCode::UnknownTopicOrPartition)
            .map(drop)
    }
}

/// Names each partition once, as brokers require.
fn list_of<'a>(partitions: impl Iterator<Item = &'a TopicPartition>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions.collect::<std::collections::BTreeSet<_>>() {
        list.add_partition(&partition.topic, partition.index);
    }
    list
}

fn number(offset: rdkafka::Offset) -> Option<Offset> {
    offset.to_raw().and_then(present).map(Offset)
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    match error {
        KafkaError::AdminOp(code) => *code,
        other => other.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail),
    }
}

/// Whether an admin call changed every topic. `needless` is the code for one that was already as wanted.
fn changed(doing: &str, results: KafkaResult<Vec<TopicResult>>, needless: RDKafkaErrorCode) -> Result<bool> {
    let results = results.map_err(|error| native_error(code_of(&error), format_args!("{doing} a topic")))?;
    results.into_iter().try_fold(true, |changed, result| match result {
        Ok(_) => Ok(changed),
        Err((_, code)) if code == needless => Ok(false),
        Err((topic, code)) => Err(native_error(code, format_args!("{doing} topic {topic}"))),
    })
}
