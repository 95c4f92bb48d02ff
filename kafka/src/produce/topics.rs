//! What a topic will take, so that a row that it would refuse is found before it is sent.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::error::RDKafkaErrorCode;
use tranche_common::Result;

use super::retry::Retries;
use crate::Cluster;
use crate::native::{DropInBackground, ErrorContext, client_config, create, native_error};
use crate::wire::{Client, check, text};

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// Rows may name any number of topics.
const MAX_REMEMBERED: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputTopic {
    pub name: Arc<str>,
    pub partitions: i32,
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

type Config = HashMap<String, String>;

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
        let config = match self.cluster.direct() {
            Some(client) => describe(client, name).await?,
            None => describe_natively(&self.cluster, name).await?,
        };
        let number = |key: &str| config.get(key).and_then(|value| value.parse::<i64>().ok());
        let skew = |key: &str| {
            let is_checked = config.get("message.timestamp.type").is_none_or(|kind| kind == "CreateTime");
            number(key).or(number("message.timestamp.difference.max.ms")).filter(|_| is_checked).unwrap_or(i64::MAX)
        };
        let limits = [number("max.message.bytes").map(|bytes| bytes as usize), self.max_message_bytes];
        Ok(Some(OutputTopic {
            name: name.clone(),
            partitions: topic.partitions.len() as i32,
            max_batch_bytes: limits.into_iter().flatten().min().unwrap_or(DEFAULT_MAX_MESSAGE_BYTES),
            cleanup_policy: config.get("cleanup.policy").cloned(),
            clock_skew_ms: -skew("message.timestamp.before.max.ms")..=skew("message.timestamp.after.max.ms"),
        }))
    }
}

/// Empty if this user may not see the topic's settings: writing to a topic does not need that right.
async fn describe(client: &Client, topic: &str) -> Result<Config> {
    const TOPIC: i8 = 2;
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(topic))
        .with_configuration_keys(None);
    let answer =
        client.call_any(4, |_| DescribeConfigsRequest::default().with_resources(vec![resource.clone()])).await?;
    let mut config = Config::new();
    for result in
        answer.results.iter().filter(|result| result.error_code != ResponseError::TopicAuthorizationFailed.code())
    {
        check(result.error_code, format_args!("topic {topic}"))?;
        let entries = result.configs.iter();
        config.extend(entries.filter_map(|entry| Some((entry.name.to_string(), entry.value.as_ref()?.to_string()))));
    }
    Ok(config)
}

async fn describe_natively(cluster: &Cluster, topic: &str) -> Result<Config> {
    let admin: AdminClient<ErrorContext> = create(&client_config(cluster.settings(), &[]), ErrorContext::default())?;
    let admin = DropInBackground::new(admin);
    let options = AdminOptions::new().request_timeout(Some(LOOKUP_TIMEOUT));
    let resource = ResourceSpecifier::Topic(topic);
    let results = admin.describe_configs([&resource], &options).await.map_err(|error| {
        native_error(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail), format_args!("topic {topic}"))
    })?;
    let entries = results.into_iter().flatten().flat_map(|resource| resource.entries);
    Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
}
