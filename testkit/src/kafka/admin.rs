//! Topics and groups.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};

use super::Kafka;
use crate::{PATIENCE, unique_name, wait_for, wait_for_some};

/// The timeout of a request that is sent again if it gets no answer.
pub(super) const ONE_TRY: Duration = Duration::from_secs(5);

impl Kafka {
    /// Creates a topic that nobody else uses, and returns its name once it can be written.
    pub fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[])
    }

    pub fn topic_with(&self, partitions: i32, config: &[(&str, &str)]) -> String {
        let name = unique_name("t");
        self.create_topic(&name, partitions, config);
        name
    }

    pub fn create_topic(&self, name: &str, partitions: i32, config: &[(&str, &str)]) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        self.create(&config.iter().fold(topic, |topic, (key, value)| topic.set(key, value)));
    }

    /// Creates a topic whose partition N lives on the brokers `replicas[N]`, and is led by the first of them.
    pub fn topic_on(&self, replicas: &[&[i32]]) -> String {
        assert!(replicas.iter().all(|brokers| brokers.len() == replicas[0].len()), "Kafka wants equally many copies");
        let name = unique_name("t");
        self.create(&NewTopic::new(&name, replicas.len() as i32, TopicReplication::Variable(replicas)));
        name
    }

    /// Grows a topic to `total` partitions.
    pub fn add_partitions(&self, topic: &str, total: i32) {
        let request = NewPartitions::new(topic, total as usize);
        block_on(self.admin().create_partitions([&request], &patiently())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(topic, total);
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &patiently())).unwrap().remove(0).unwrap();
        wait_for("the topic to go", || self.metadata(topic).topics().iter().all(|found| found.partitions().is_empty()));
    }

    /// Expires the records below `offset`.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        let result = block_on(self.admin().delete_records(&before, &patiently())).unwrap();
        result.elements().iter().for_each(|partition| partition.error().unwrap());
    }

    pub fn delete_group(&self, group: &str) {
        block_on(self.admin().delete_groups(&[group], &patiently())).unwrap().remove(0).unwrap();
    }

    /// Zero if there is no such topic.
    pub fn partition_count(&self, topic: &str) -> i32 {
        self.metadata(topic).topics()[0].partitions().len() as i32
    }

    /// The leader of each partition that has one.
    pub fn leaders(&self, topic: &str) -> BTreeMap<i32, i32> {
        let metadata = self.metadata(topic);
        let partitions = metadata.topics()[0].partitions().iter();
        partitions.map(|partition| (partition.id(), partition.leader())).filter(|(_, leader)| *leader >= 0).collect()
    }

    /// The brokers that the cluster counts as alive. Empty if none answers.
    pub fn live_brokers(&self) -> Vec<i32> {
        let metadata = self.admin().inner().fetch_metadata(None, ONE_TRY);
        metadata.map(|metadata| metadata.brokers().iter().map(|broker| broker.id()).collect()).unwrap_or_default()
    }

    /// Returns once every copy of every partition has caught up, so that another broker may be killed.
    pub fn wait_until_in_sync(&self) {
        wait_for("every replica to catch up", || {
            self.admin().inner().fetch_metadata(None, ONE_TRY).is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                partitions
                    .all(|partition| partition.leader() >= 0 && partition.isr().len() == partition.replicas().len())
            })
        });
    }

    pub fn admin(&self) -> &AdminClient<DefaultClientContext> {
        self.admin.get_or_init(|| self.client_config(&[("allow.auto.create.topics", "false")]).create().unwrap())
    }

    fn metadata(&self, topic: &str) -> Metadata {
        wait_for_some("Kafka's metadata", || self.admin().inner().fetch_metadata(Some(topic), ONE_TRY).ok())
    }

    fn create(&self, topic: &NewTopic<'_>) {
        wait_for("the topic to be created", || {
            match block_on(self.admin().create_topics([topic], &patiently())).unwrap().remove(0) {
                Ok(_) => true,
                // A broker that stalled counts as dead for a moment.
                Err((_, RDKafkaErrorCode::InvalidReplicationFactor | RDKafkaErrorCode::InvalidReplicaAssignment)) => {
                    false
                }
                // With ZooKeeper, a deleted topic keeps its name for a while.
                Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => false,
                Err((name, code)) => panic!("cannot create the topic {name}: {code}"),
            }
        });
        self.wait_for_leaders(topic.name, topic.num_partitions);
    }

    /// Metadata names a leader a moment before that broker knows it, so ask the leaders too.
    fn wait_for_leaders(&self, topic: &str, partitions: i32) {
        wait_for("the topic's leaders", || self.leaders(topic).len() == partitions as usize);
        for partition in 0..partitions {
            let answers =
                |admin: &AdminClient<DefaultClientContext>| admin.inner().fetch_watermarks(topic, partition, ONE_TRY);
            // The shared client may hold on to a leader that has moved.
            let fresh = || self.client_config(&[]).create().unwrap();
            wait_for("a leader to answer", || answers(self.admin()).is_ok() || answers(&fresh()).is_ok());
        }
    }
}

fn patiently() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE / 2))
}
