//! The cluster and the topics that a Kafka sink writes to.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tranche_common::job::{Order, ReaderChoice};
use tranche_common::{Backoff, Error, Marker, Result, Verify, WriterId};
use tranche_kafka::Cluster;
use tranche_kafka::produce::{self, OutputTopic, OutputTopics, Producer, ProducerOptions};

use super::layout::RecordLayout;
use super::markers::KafkaMarkers;
use super::routing::{Router, TOPIC_MAX_AGE};
use super::settings::{Guarantee, KafkaSinkSettings};
use crate::sink::sink_type::SinkContext;

/// A topic that was created a moment ago is not yet known to every broker. The pauses add up to this.
const NEW_TOPIC_WAIT: Duration = Duration::from_secs(1);
const NEW_TOPIC_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(100));

/// What the lanes and the driver share of one sink.
pub(super) struct KafkaTarget {
    pub cluster: Cluster,
    pub options: ProducerOptions,
    pub layout: RecordLayout,
    pub router: Router,
    pub keeps_order: bool,
    /// Absent if the guarantee is at least once.
    pub markers: Option<Arc<KafkaMarkers>>,
}

impl KafkaTarget {
    pub fn new(context: &SinkContext<'_>, config: &KafkaSinkSettings) -> Result<Self> {
        let job = context.job;
        let mut settings = config.kafka.clone();
        // A marker counts only once it is committed, whatever the sources read.
        settings.0.insert("isolation.level".to_owned(), "read_committed".to_owned());
        let client =
            if job.schedule.reader == ReaderChoice::Rdkafka { ReaderChoice::Rdkafka } else { ReaderChoice::Auto };
        let cluster = Cluster::new(&settings, client)?;
        let options = ProducerOptions::new(&settings)?;
        let router = Router {
            topics: OutputTopics::new(cluster.clone(), options.max_message_bytes),
            default_topic: config.topic.clone(),
            partitioner: options.partitioner,
            shards: job.shards.max(1),
            has_diffs: context.has_diffs(),
        };
        let markers = (config.guarantee == Guarantee::ExactlyOnce)
            .then(|| Arc::new(KafkaMarkers::new(cluster.clone(), &config.marker_topic, &job.name, context.output)));
        let (layout, keeps_order) = (RecordLayout::new(context, config)?, job.order != Order::None);
        Ok(Self { cluster, options, layout, router, keeps_order, markers })
    }

    pub async fn producer(&self, writer: WriterId) -> Result<Box<dyn Producer>> {
        let mut options = self.options.clone();
        // librdkafka has one batch size for all topics, and does not split a batch that a broker finds too large.
        if !self.cluster.is_direct()
            && let Some(topic) = self.default_topic().await?
        {
            options.batch_bytes = options.batch_bytes.min(topic.max_batch_bytes);
        }
        let id = self.markers.as_ref().map(|markers| markers.transactional_id(writer));
        produce::open(&self.cluster, &options, id.as_deref()).await
    }

    pub async fn default_topic(&self) -> Result<Option<Arc<OutputTopic>>> {
        let Some(name) = &self.router.default_topic else { return Ok(None) };
        self.router.topics.get(name, TOPIC_MAX_AGE).await
    }

    pub async fn read_marker(&self, writer: WriterId) -> Result<Option<Marker>> {
        match &self.markers {
            Some(markers) => markers.read(writer).await,
            None => Ok(None),
        }
    }

    async fn require_topic(&self, name: &str) -> Result<Arc<OutputTopic>> {
        let mut left = NEW_TOPIC_WAIT;
        while !left.is_zero() {
            if let Some(topic) = self.router.topics.get(name, Duration::ZERO).await? {
                return Ok(topic);
            }
            let pause = NEW_TOPIC_BACKOFF.wait(1).min(left);
            tokio::time::sleep(pause).await;
            left -= pause;
        }
        Err(Error::fatal(format!("the sink's topic {name} does not exist at {}", self.cluster.settings().bootstrap()))
            .remedy("create the topic, or correct `topic`"))
    }
}

#[async_trait]
impl Verify for KafkaTarget {
    async fn verify(&self) -> Result<()> {
        let KafkaTarget { cluster, layout, router, markers, .. } = self;
        match &router.default_topic {
            Some(name) if self.require_topic(name).await?.needs_key() && !layout.has_key() => {
                return Err(Error::bad_job(format!(
                    "the sink's topic {name} is compacted, and its records have no key"
                ))
                .remedy("set `key` to a column, or give a column named `_key`"));
            }
            Some(_) => {}
            None => drop(cluster.metadata(Some(&[])).await?),
        }
        let Some(markers) = markers else { return Ok(()) };
        cluster.check_transactions().await?;
        markers.verify(&router.topics, self.default_topic().await?.as_deref()).await
    }
}
