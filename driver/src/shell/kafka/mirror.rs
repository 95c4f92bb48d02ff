//! Copies committed positions to the consumer group, so that lag tools work. The journal is the truth and the mirror
//! never is: it runs off a batch's path, and no failure of it stops a job.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};
use tranche_common::{Backoff, BatchId, ErrorKind, JobId, Offset, Result};
use tranche_kafka::TopicPartition;

use super::source::{KafkaSource, SubscribedPartition, topic_partitions};
use crate::core::Checkpoint;
use crate::shell::journal::Leadership;
use crate::shell::outages::Outages;

const INTERVAL: Duration = Duration::from_secs(1);
const BACKOFF: Backoff = Backoff::new(INTERVAL, Duration::from_secs(10));
/// A flush cuts `BACKOFF` short, and leaves this wait.
const FLUSH_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(100));
const OFFSETS_TOPIC_POLL: Duration = Duration::from_millis(50);
/// A broker's restart is not worth a warning.
const FAILURES_BEFORE_WARNING: u32 = 2;

/// The metadata of every mirrored offset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MirroredBatch {
    #[serde(rename = "tranche_job")]
    pub job_id: JobId,
    pub batch: BatchId,
}

pub(crate) struct GroupMirror {
    latest: watch::Sender<Option<Arc<Checkpoint>>>,
    flushing: CancellationToken,
    task: AbortOnDropHandle<()>,
}

struct MirrorTask {
    sources: Vec<KafkaSource>,
    group: String,
    leadership: Leadership,
}

impl GroupMirror {
    pub fn start(sources: Vec<KafkaSource>, group: String, leadership: Leadership) -> Self {
        let (latest, watched) = watch::channel(None);
        let flushing = CancellationToken::new();
        let task = tokio::spawn(MirrorTask { sources, group, leadership }.run(watched, flushing.clone()));
        Self { latest, flushing, task: AbortOnDropHandle::new(task) }
    }

    /// `checkpoint` must be durable.
    pub fn update(&self, checkpoint: &Arc<Checkpoint>) {
        self.latest.send_if_modified(|latest| {
            latest.replace(checkpoint.clone()).is_none_or(|earlier| !Arc::ptr_eq(&earlier, checkpoint))
        });
    }

    pub async fn flush(self, timeout: Duration) {
        self.flushing.cancel();
        if tokio::time::timeout(timeout, self.task).await.is_err() {
            warn!("the consumer group did not take the last offsets, so lag tools will show older ones");
        }
    }
}

impl MirrorTask {
    async fn run(self, mut latest: watch::Receiver<Option<Arc<Checkpoint>>>, flushing: CancellationToken) {
        let mut failures = 0;
        loop {
            if failures == 0 {
                tokio::select! {
                    biased;
                    Ok(()) = latest.changed() => {}
                    () = flushing.cancelled() => return,
                }
            }
            let Some(checkpoint) = latest.borrow_and_update().clone() else { continue };
            if self.leadership.confirm_unless_recent().await.is_err() {
                return;
            }
            match self.copy(&checkpoint).await {
                Ok(()) if std::mem::take(&mut failures) >= FAILURES_BEFORE_WARNING => {
                    info!("the group mirror works again")
                }
                Ok(()) => {}
                Err(error) => {
                    failures += 1;
                    let gives_up = flushing.is_cancelled() && error.kind != ErrorKind::Outage;
                    if failures == FAILURES_BEFORE_WARNING || gives_up {
                        warn!(group = self.group, %error, "cannot mirror offsets to the group; the job is not affected");
                    }
                    if gives_up {
                        return;
                    }
                    tokio::time::sleep(FLUSH_BACKOFF.wait(failures)).await;
                }
            }
            let pause = if failures == 0 { INTERVAL } else { BACKOFF.wait(failures) };
            tokio::time::timeout(pause, flushing.cancelled()).await.ok();
        }
    }

    async fn copy(&self, checkpoint: &Checkpoint) -> Result<()> {
        let mirrored = MirroredBatch { job_id: checkpoint.job_id, batch: checkpoint.batch };
        let metadata = serde_json::to_string(&mirrored).expect("the metadata is two plain values");
        let mut clusters: BTreeMap<&str, (&KafkaSource, BTreeMap<TopicPartition, Offset>)> = BTreeMap::new();
        for position in &checkpoint.positions {
            let Some(source) = self.sources.iter().find(|source| source.reads(&position.partition)) else { continue };
            let (_, offsets) = clusters.entry(source.config.kafka.bootstrap()).or_insert((source, BTreeMap::new()));
            // Where two sources read one partition, its lag is that of the slower.
            let offset = offsets.entry((&position.partition).into()).or_insert(position.next);
            *offset = position.next.min(*offset);
        }
        let mut commits = Vec::new();
        for (source, offsets) in clusters.into_values() {
            let (offsets, metadata) = (Vec::from_iter(offsets), &metadata);
            commits.push(async move { source.cluster.commit(&self.group, &offsets, metadata).await });
        }
        join_all(commits).await.into_iter().collect()
    }
}

/// What Tranche jobs have mirrored to `group` for these partitions. Nothing, if the group may not be read.
pub(crate) async fn mirrored_batches(
    source: &KafkaSource,
    group: &str,
    partitions: &[TopicPartition],
    outages: &Outages,
) -> Result<Vec<MirroredBatch>> {
    let what = format!("group {group}");
    match outages.retry(&what, || source.cluster.committed(group, partitions)).await {
        Ok(offsets) => Ok(offsets.iter().flatten().filter_map(|it| serde_json::from_str(&it.metadata).ok()).collect()),
        Err(error) if error.kind == ErrorKind::Outage => Err(error),
        Err(error) => {
            debug!(group, %error, "cannot read the group");
            Ok(Vec::new())
        }
    }
}

/// A job that has mirrored its progress in these partitions to `group`.
pub(crate) async fn job_in_group(
    source: &KafkaSource,
    group: &str,
    partitions: &[SubscribedPartition],
    outages: &Outages,
) -> Result<Option<JobId>> {
    let asked = topic_partitions(partitions);
    let mirrored = mirrored_batches(source, group, &asked, outages);
    let found = if lacks_offsets_topic(source).await {
        // The first request makes a new cluster create that topic, which takes seconds and can hold no offsets.
        // Where the topic is only hidden it never appears, and the answer is waited for.
        let appears = async {
            while lacks_offsets_topic(source).await {
                tokio::time::sleep(OFFSETS_TOPIC_POLL).await;
            }
        };
        tokio::select! {
            found = mirrored => found?,
            () = appears => Vec::new(),
        }
    } else {
        mirrored.await?
    };
    Ok(found.first().map(|mirrored| mirrored.job_id))
}

async fn lacks_offsets_topic(source: &KafkaSource) -> bool {
    source.cluster.metadata(Some(&["__consumer_offsets".into()])).await.is_ok_and(|found| found.topics.is_empty())
}
