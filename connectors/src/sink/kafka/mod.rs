//! The Kafka sink. Exactly once, a lane's records and its marker share a transaction; at least once, there is neither.

mod layout;
mod markers;
mod routing;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tranche_common::job::{self, Guarantee, Order, ReaderChoice};
use tranche_common::{Committer, Error, JobId, Marker, Result, TransactionalCommitter, Verify, WriterId};
use tranche_kafka::Cluster;
use tranche_kafka::produce::{self, OutputTopic, OutputTopics, Producer, ProducerOptions};

use self::layout::Layout;
use self::markers::Markers;
use self::routing::{Router, TOPIC_MAX_AGE};
use self::writer::KafkaWriter;
use super::{LaneWriter, Sink, SinkContext};

const CONCURRENT_FENCES: usize = 16;
/// A topic that was created a moment ago is not yet known to every broker.
const NEW_TOPIC_LOOKS: u32 = 10;
const NEW_TOPIC_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct KafkaSink {
    target: Arc<Destination>,
    destination: String,
}

/// The driver's side of a sink whose guarantee is exactly once.
struct KafkaCommitter {
    target: Arc<Destination>,
    markers: Arc<Markers>,
}

struct Destination {
    cluster: Cluster,
    options: ProducerOptions,
    layout: Layout,
    router: Router,
    keeps_order: bool,
    /// Absent if the guarantee is at least once.
    markers: Option<Arc<Markers>>,
}

impl KafkaSink {
    pub fn new(context: &SinkContext<'_>, config: &job::KafkaSink) -> Result<Self> {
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
        };
        let markers = (config.guarantee == Guarantee::ExactlyOnce)
            .then(|| Arc::new(Markers::new(cluster.clone(), &config.marker_topic, &job.name, context.output)));
        let (layout, keeps_order) = (Layout::new(context, config)?, job.order != Order::None);
        Ok(Self {
            target: Arc::new(Destination { cluster, options, layout, router, keeps_order, markers }),
            destination: format!(
                "kafka {} {} {}",
                job.name,
                config.marker_topic,
                config.topic.as_deref().unwrap_or("")
            ),
        })
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn committer(&self) -> Committer {
        let target = self.target.clone();
        match self.target.markers.clone() {
            Some(markers) => Committer::Transactional(Arc::new(KafkaCommitter { target, markers })),
            None => Committer::AtLeastOnce(target),
        }
    }

    fn destination(&self) -> String {
        self.destination.clone()
    }

    async fn open(&self, _job_id: JobId, writer: WriterId) -> Result<Box<dyn LaneWriter>> {
        self.target.layout.encoder.register().await?;
        Ok(Box::new(KafkaWriter::open(self.target.clone(), writer).await?))
    }
}

impl Destination {
    async fn producer(&self, writer: WriterId) -> Result<Box<dyn Producer>> {
        let mut options = self.options.clone();
        // librdkafka has one batch size for all topics, and does not split a batch that a broker finds too large.
        if let Some(name) = self.router.default_topic.as_ref().filter(|_| !self.cluster.is_direct())
            && let Some(topic) = self.router.topics.get(name, TOPIC_MAX_AGE).await?
        {
            options.batch_bytes = options.batch_bytes.min(topic.max_batch_bytes);
        }
        let id = self.markers.as_ref().map(|markers| markers.transactional_id(writer));
        produce::open(&self.cluster, &options, id.as_deref()).await
    }

    async fn read_marker(&self, writer: WriterId) -> Result<Option<Marker>> {
        match &self.markers {
            Some(markers) => markers.read(writer).await,
            None => Ok(None),
        }
    }

    async fn require_topic(&self, name: &str) -> Result<Arc<OutputTopic>> {
        for _ in 0..NEW_TOPIC_LOOKS {
            if let Some(topic) = self.router.topics.get(name, Duration::ZERO).await? {
                return Ok(topic);
            }
            tokio::time::sleep(NEW_TOPIC_PAUSE).await;
        }
        Err(Error::fatal(format!("the sink's topic {name} does not exist at {}", self.cluster.settings().bootstrap()))
            .remedy("create the topic, or correct `topic`"))
    }
}

#[async_trait]
impl Verify for Destination {
    async fn verify(&self) -> Result<()> {
        let Destination { cluster, layout, router, markers, .. } = self;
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
        match markers {
            Some(markers) => markers.verify(&router.topics).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Verify for KafkaCommitter {
    async fn verify(&self) -> Result<()> {
        self.target.verify().await
    }
}

#[async_trait]
impl TransactionalCommitter for KafkaCommitter {
    async fn prepare(&self, _job_id: JobId, writers: u32) -> Result<()> {
        let markers = &self.markers;
        let prepared = markers.topic.prepare(writers.cast_signed()).await;
        prepared.map_err(|error| error.context(format!("preparing the marker topic {}", markers.topic.name())))
    }

    async fn fence(&self, _job_id: JobId, writers: &[WriterId]) -> Result<BTreeMap<WriterId, Marker>> {
        let markers = &self.markers;
        let partitions = markers.topic.partitions().await?.cast_unsigned();
        let fence = |writer: WriterId| async move {
            self.target.producer(writer).await?;
            let marker = if writer.0 < partitions { markers.read(writer).await? } else { None };
            Ok::<_, Error>(marker.map(|marker| (writer, marker)))
        };
        let fenced = stream::iter(writers.to_vec()).map(fence).buffer_unordered(CONCURRENT_FENCES);
        Ok(fenced.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn void(&self, writer: WriterId, void: &Marker) -> Result<Marker> {
        let mut writer = KafkaWriter::open(self.target.clone(), writer).await?;
        let standing = void.voiding(writer.marker());
        if writer.marker() != Some(&standing) {
            writer.commit_alone(&standing).await?;
        }
        Ok(standing)
    }

    async fn earlier_job(&self) -> Result<Option<JobId>> {
        self.markers.any_job().await
    }
}
