//! Markers as records of the marker topic. A writer's number is its partition, and its transactional id the key.

use std::time::Duration;

use tranche_common::{Error, JobId, Marker, OutputId, Result, Timestamp, WriterId, warn_once};
use tranche_kafka::Cluster;
use tranche_kafka::produce::{MarkerTopic, OutputTopic, OutputTopics, Record, Records};

use super::routing::{TOPIC_MAX_AGE, gone};

pub(super) struct KafkaMarkers {
    pub topic: MarkerTopic,
    id_prefix: String,
}

impl KafkaMarkers {
    pub fn new(cluster: Cluster, topic: &str, job: &str, output: OutputId) -> Self {
        // No job's name has a colon, so no other job's ids can be these.
        let id_prefix = match output {
            OutputId::Sink => format!("tranche-{job}-"),
            OutputId::DeadLetter => format!("tranche-{job}-dead:"),
            OutputId::Named(name) => format!("tranche-{job}-output:{}:", name.as_str()),
        };
        Self { topic: MarkerTopic::new(cluster, topic), id_prefix }
    }

    pub fn transactional_id(&self, writer: WriterId) -> String {
        format!("{}{writer}", self.id_prefix)
    }

    /// A marker that expires, or is lost while the records in `sink` are not, would let a batch be written twice.
    pub async fn verify(&self, topics: &OutputTopics, sink: Option<&OutputTopic>) -> Result<()> {
        let name = self.topic.name();
        let Some(topic) = topics.get(name, Duration::ZERO).await? else { return Ok(()) };
        if let Some(sink) = sink.filter(|sink| sink.replicas > topic.replicas) {
            warn_once(format!(
                "the marker topic {name} has a replication factor of {}, and {} has {}, so the loss of a broker could stop \
                 the job or double its output; give the marker topic as many replicas",
                topic.replicas, sink.name, sink.replicas
            ));
        }
        match &topic.cleanup_policy {
            Some(policy) if policy.contains("delete") => {
                return Err(Error::bad_job(format!("the marker topic {name} has cleanup.policy={policy}")).remedy(
                    "set its cleanup.policy to compact, or set `marker_topic` to a topic that does not exist yet",
                ));
            }
            Some(_) => {}
            None => warn_once(format!(
                "cannot see the cleanup.policy of the marker topic {name}, and unless it is compact, output can be doubled; \
                 grant this Kafka user DescribeConfigs on it"
            )),
        }
        Ok(())
    }

    /// Call it only just after the writer's id was taken over.
    pub async fn read(&self, writer: WriterId) -> Result<Option<Marker>> {
        let found = self.topic.read(writer.0.cast_signed(), &self.transactional_id(writer)).await?;
        found.map(|json| self.parse(&json)).transpose()
    }

    /// The last marker before any transaction that is still open.
    pub async fn peek(&self, writer: WriterId) -> Result<Option<Marker>> {
        let found = self.topic.peek(writer.0.cast_signed(), &self.transactional_id(writer)).await?;
        found.map(|json| self.parse(&json)).transpose()
    }

    pub async fn any_job(&self) -> Result<Option<JobId>> {
        for partition in 0..self.topic.partitions().await? {
            if let Some(marker) = self.peek(WriterId(partition.cast_unsigned())).await? {
                return Ok(Some(marker.job_id));
            }
        }
        Ok(None)
    }

    pub async fn encode(
        &self,
        topics: &OutputTopics,
        writer: WriterId,
        marker: &Marker,
        records: &mut Records,
    ) -> Result<()> {
        let (name, partition) = (self.topic.name(), writer.0.cast_signed());
        records.clear();
        let key = records.push_bytes(self.transactional_id(writer).as_bytes());
        serde_json::to_writer(&mut records.data, marker).map_err(Error::bug)?;
        let (value, timestamp_ms) = (Some(key.end..records.data.len()), Timestamp::now().millis());
        let record = Record { topic: 0, partition, timestamp_ms, key: Some(key), value, headers: 0..0 };

        let mut topic = topics.get(name, TOPIC_MAX_AGE).await?;
        if topic
            .as_ref()
            .is_none_or(|topic| topic.partitions <= partition || topic.max_batch_bytes < record.size_alone())
        {
            topic = topics.get(name, Duration::ZERO).await?;
        }
        let topic = topic.filter(|topic| partition < topic.partitions).ok_or_else(|| gone(name))?;
        if record.size_alone() > topic.max_batch_bytes {
            return Err(Error::fatal(format!(
                "a marker of {} bytes does not fit the topic {name}",
                record.size_alone()
            ))
            .remedy("raise that topic's max.message.bytes, and message.max.bytes in [sink.kafka] if it is set"));
        }
        records.topics.push(topic);
        records.records.push(record);
        Ok(())
    }

    fn parse(&self, json: &[u8]) -> Result<Marker> {
        serde_json::from_slice(json).map_err(|error| {
            Error::fatal(format!("the topic {} holds a marker that cannot be read: {error}", self.topic.name()))
                .remedy("run the version of Tranche that wrote it, and let nothing else write to that topic")
        })
    }
}
