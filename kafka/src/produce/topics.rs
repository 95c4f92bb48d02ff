//! What a topic will take, so that a row that it would refuse is found before it is sent.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tranche_common::Result;

use super::retry::Retries;
use crate::Cluster;

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
/// Rows may name any number of topics.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputTopic {
    pub name: Arc<str>,
    pub partitions: i32,
    pub replicas: usize,
    /// `min.insync.replicas`, if this user may see it.
    pub min_in_sync: Option<i64>,
    pub max_batch_bytes: usize,
    /// `cleanup.policy`, if this user may see it.
    pub cleanup_policy: Option<String>,
    /// How far a record's timestamp may be from the broker's clock.
    pub clock_skew_ms: RangeInclusive<i64>,
}

impl OutputTopic {
    pub fn needs_key(&self) -> bool {
        self.cleanup_policy.as_ref().is_some_and(|policy| policy.contains("compact"))
    }
}

/// A cache, shared by a sink's writers.
pub struct OutputTopics {
    cluster: Cluster,
    max_message_bytes: Option<usize>,
    known: Mutex<HashMap<Arc<str>, CachedTopic>>,
}

struct CachedTopic {
    at: Instant,
    topic: Option<Arc<OutputTopic>>,
}

impl OutputTopics {
    pub fn new(cluster: Cluster, max_message_bytes: Option<usize>) -> Self {
        Self { cluster, max_message_bytes, known: Mutex::default() }
    }

    /// The topic as it was at most `max_age` ago, or `None` if there was no such topic.
    pub async fn get(&self, name: &str, max_age: Duration) -> Result<Option<Arc<OutputTopic>>> {
        if let Some(cached) = self.known.lock().get(name).filter(|cached| cached.at.elapsed() < max_age) {
            return Ok(cached.topic.clone());
        }
        let name: Arc<str> = name.into();
        let topic = Retries::new(Duration::from_secs(1)).run(|| self.look_up(&name)).await?.map(Arc::new);
        let mut known = self.known.lock();
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(name, CachedTopic { at: Instant::now(), topic: topic.clone() });
        Ok(topic)
    }

    async fn look_up(&self, name: &Arc<str>) -> Result<Option<OutputTopic>> {
        let metadata = self.cluster.metadata(Some(std::slice::from_ref(name))).await?;
        let Some(topic) = metadata.topics.get(name).filter(|topic| !topic.partitions.is_empty()) else {
            return Ok(None);
        };
        let config = self.cluster.topic_config(name).await?;
        // Kafka 3.6 to 3.9 have both kinds of bound, and heed the older one while the newer is at its default.
        let skew = |key: &str| {
            let is_checked = config.get("message.timestamp.type").is_none_or(|kind| kind == "CreateTime");
            let newer = config.number(key).filter(|millis| *millis < i64::MAX);
            newer.or(config.number("message.timestamp.difference.max.ms")).filter(|_| is_checked).unwrap_or(i64::MAX)
        };
        let limits = [config.number("max.message.bytes").map(|bytes| bytes as usize), self.max_message_bytes];
        Ok(Some(OutputTopic {
            name: name.clone(),
            partitions: topic.partitions.len() as i32,
            replicas: topic.replicas,
            min_in_sync: config.number("min.insync.replicas"),
            max_batch_bytes: limits.into_iter().flatten().min().unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
            cleanup_policy: config.get("cleanup.policy").map(str::to_owned),
            clock_skew_ms: -skew("message.timestamp.before.max.ms")..=skew("message.timestamp.after.max.ms"),
        }))
    }
}
