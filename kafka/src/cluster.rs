//! One Kafka cluster, as one set of settings reaches it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tranche_common::job::{KafkaSettings, ReaderChoice};
use tranche_common::{Error, Offset, Result};

use crate::lookup::{DirectLookup, Lookup, RdkafkaLookup, broker_config};
use crate::metadata::Config;
use crate::read::{DirectReader, RdkafkaReader};
use crate::wire::{Address, Client, WireConfig, check_advertised, librdkafka_lacks};
use crate::{
    FoundOffset, GroupOffset, Metadata, NewTopic, OffsetQuery, OpenTransaction, RangeReader, TopicPartition, settings,
};

/// Cheap to clone; clones share connections and cached metadata.
///
/// Every call is bounded in time and may be cancelled. An error is an `Outage` where waiting may help, and `Fatal`
/// where access is denied. A call about several partitions answers for each one, in the order given.
#[derive(Clone)]
pub struct Cluster {
    settings: Arc<KafkaSettings>,
    lookup: Arc<dyn Lookup>,
    /// Absent where the settings need librdkafka.
    client: Option<Client>,
    is_direct: bool,
}

impl Cluster {
    /// Checks the settings and reads any certificates, but connects to nothing.
    pub fn new(settings: &KafkaSettings, choice: ReaderChoice) -> Result<Self> {
        settings::validate(settings)?;
        let (settings, lacking) = (Arc::new(settings.clone()), WireConfig::lacks(settings));
        let is_direct = lacking.is_none() && choice != ReaderChoice::Rdkafka;
        if let Some(sign_in) = librdkafka_lacks(&settings).filter(|_| !is_direct) {
            let cause = lacking.unwrap_or_else(|| "reader = \"rdkafka\"".to_owned());
            return Err(Error::bad_job(format!("{cause} needs librdkafka, which cannot sign in with {sign_in}"))
                .remedy("remove that setting"));
        }
        let Some(lacking) = lacking else {
            let client = Client::new(WireConfig::new(&settings)?);
            let lookup = Arc::new(DirectLookup::new(client.clone()));
            return Ok(Self { settings, lookup, client: Some(client), is_direct });
        };
        if choice == ReaderChoice::Direct {
            return Err(Error::bad_job(format!("the direct reader does not support {lacking}"))
                .remedy("set reader = \"auto\" in [schedule], or remove that setting"));
        }
        tracing::info!(
            because = lacking,
            "using the rdkafka reader, which is slower and does not detect a recreated topic or a rewritten log"
        );
        Ok(Self { lookup: Arc::new(RdkafkaLookup::new(settings.clone())), settings, client: None, is_direct })
    }

    pub fn settings(&self) -> &KafkaSettings {
        &self.settings
    }

    /// Whether records go through Tranche's own client, and not librdkafka.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub(crate) fn direct(&self) -> Option<&Client> {
        self.client.as_ref().filter(|_| self.is_direct)
    }

    pub fn reader(&self) -> Box<dyn RangeReader> {
        self.reader_for(u64::MAX, None)
    }

    /// librdkafka's fetches are made to decompress to about `memory` at most. The direct reader takes a batch at a time.
    /// `rack` is where the reader is, unless `client.rack` says so.
    pub fn reader_for(&self, memory: u64, rack: Option<&str>) -> Box<dyn RangeReader> {
        let rack = self.settings.get("client.rack").or(rack).filter(|rack| !rack.is_empty());
        match self.client.clone().map(|client| DirectReader::new(client, self.lookup.clone(), rack)) {
            Some(direct) if self.is_direct => Box::new(direct),
            direct => {
                let mut settings = KafkaSettings::clone(&self.settings);
                settings.0.extend(rack.map(|rack| ("client.rack".to_owned(), rack.to_owned())));
                Box::new(RdkafkaReader::new(settings, self.lookup.clone(), memory, direct))
            }
        }
    }

    /// Asks a broker about these topics, or with `None` about all. Never creates a topic.
    pub async fn metadata(&self, topics: Option<&[Arc<str>]>) -> Result<Metadata> {
        self.lookup.metadata(topics).await
    }

    /// Fails within seconds if the cluster answers and none of the addresses that it advertises can be reached. Any
    /// other failure is left for the next call to meet.
    pub async fn check_advertised(&self) -> Result<()> {
        let Ok(metadata) = self.metadata(Some(&[])).await else { return Ok(()) };
        let brokers: Vec<_> = metadata.brokers.values().map(Address::from).collect();
        check_advertised(&Address::parse_list(self.settings.bootstrap())?, &brokers).await
    }

    /// Fails if the brokers offer no transactions, or are too few to begin any. Writes nothing.
    pub async fn check_transactions(&self) -> Result<()> {
        const REPLICATION: &str = "transaction.state.log.replication.factor";
        let Some(client) = &self.client else { return Ok(()) };
        let metadata = self.metadata(Some(&[])).await?;
        if client.lacks_transactions() {
            return Err(Error::bad_job(format!("Kafka at {} offers no transactions", self.settings.bootstrap()))
                .remedy(
                    "set guarantee = \"at-least-once\" for this sink, or use a tier of the service that has them",
                ));
        }
        let has_log = self.metadata(Some(&["__transaction_state".into()])).await.map(|found| !found.topics.is_empty());
        if let (Ok(false), Some(broker)) = (has_log, metadata.brokers.values().next()) {
            let (config, up) = (broker_config(client, broker).await.unwrap_or_default(), metadata.brokers.len() as i64);
            if let Some(needed) = config.number(REPLICATION).filter(|needed| *needed > up) {
                let cause =
                    format!("no transaction can begin: {REPLICATION} is {needed}, and the live brokers number {up}");
                return Err(
                    Error::outage(cause).remedy("lower it and transaction.state.log.min.isr, or start more brokers")
                );
            }
        }
        Ok(())
    }

    /// Like [`Self::offsets`], for answers that move a position or decide what is written again. A broker can give a
    /// false one while its leadership changes, so this is the median of three.
    pub async fn confirmed_offsets(
        &self,
        partitions: &[TopicPartition],
        query: OffsetQuery,
    ) -> Vec<Result<FoundOffset>> {
        let first = self.offsets(partitions, query).await;
        if first.iter().all(Result::is_err) {
            return first;
        }
        let (second, third) = (self.offsets(partitions, query).await, self.offsets(partitions, query).await);
        let median = |((first, second), third): ((Result<FoundOffset>, Result<_>), Result<_>)| {
            let mut answers = [first?, second?, third?];
            answers.sort_by_key(|found| found.offset);
            Ok(answers[1])
        };
        first.into_iter().zip(second).zip(third).map(median).collect()
    }

    /// Sends one request to each leader. Leaders are cached, and looked up again after an error.
    pub async fn offsets(&self, partitions: &[TopicPartition], query: OffsetQuery) -> Vec<Result<FoundOffset>> {
        let mut found = self.lookup.offsets(partitions, query).await;
        if matches!(query, OffsetQuery::Time(_)) && found.iter().any(|offset| matches!(offset, Ok(None))) {
            // The ends come before the second search, so that a record that arrives in between is not stepped over.
            let ends = self.lookup.offsets(partitions, OffsetQuery::End).await;
            let again = self.lookup.offsets(partitions, query).await;
            let or_end = |(found, end)| if matches!(found, Ok(None)) { end } else { found };
            found = again.into_iter().zip(ends).map(or_end).collect();
        }
        let no_offset = |partition| Error::outage(format!("the leader of {partition} gave no offset"));
        found.into_iter().zip(partitions).map(|(found, partition)| found?.ok_or_else(|| no_offset(partition))).collect()
    }

    /// Where each leader epoch ends in today's log, if that can be known. A position that was reached in that epoch and
    /// lies past its end shows that the log was rewritten.
    pub async fn end_of_epoch(&self, epochs: &[(TopicPartition, i32)]) -> Vec<Result<Option<Offset>>> {
        self.lookup.end_of_epoch(epochs).await
    }

    /// Waits until a partition can be read past its position, and gives the ends of that leader's partitions. Gives no
    /// ends, after a pause, when a partition fails, and `None` after `max_wait`.
    ///
    /// The wait moves at most one record batch from each broker, and cancelling it costs no connection.
    pub async fn wait_for_data(
        &self,
        positions: &[(TopicPartition, Offset)],
        max_wait: Duration,
    ) -> Option<Vec<(TopicPartition, Offset)>> {
        tokio::time::timeout(max_wait, self.lookup.wait_for_data(positions, max_wait)).await.ok()
    }

    /// Gives `None` also where brokers cannot be asked: before Kafka 2.8, and through librdkafka.
    pub async fn open_transactions(&self, partitions: &[TopicPartition]) -> Vec<Result<Option<OpenTransaction>>> {
        self.lookup.open_transactions(partitions).await
    }

    pub async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Vec<Option<GroupOffset>>> {
        self.lookup.committed(group, partitions).await
    }

    /// Commits from outside the group, which brokers refuse while the group has members.
    pub async fn commit(&self, group: &str, offsets: &[(TopicPartition, Offset)], metadata: &str) -> Result<()> {
        self.lookup.commit(group, offsets, metadata).await
    }

    pub(crate) async fn topic_config(&self, topic: &str) -> Result<Config> {
        self.lookup.topic_config(topic).await
    }

    /// Gives `false` if the topic was there already. Its leaders may take a moment to appear.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<bool> {
        self.lookup.create_topic(topic).await
    }

    /// Grows a topic to `total` partitions, unless it has that many or more.
    pub async fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        self.lookup.add_partitions(topic, total).await
    }

    /// A topic that does not exist is no error.
    pub async fn delete_topics(&self, topics: &[&str]) -> Result<()> {
        self.lookup.delete_topics(topics).await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cluster").field("bootstrap", &self.settings.bootstrap()).finish_non_exhaustive()
    }
}
