//! One Fetch request. Fetch sessions are not used: the partitions and their sizes differ from each request to the next.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::protocol::StrBytes;
use tranche_common::{Error, ErrorKind, Offset, Result, TopicId};

use super::address::Address;
use super::client::Client;
use super::errors::broker_error;
use super::text::topic_name;
use crate::TopicPartition;
use crate::batch::CORRUPT_LOG;

const FIRST_WITH_RACK: i16 = 11;
const FIRST_WITH_LAST_EPOCH: i16 = 12;
pub(super) const LAST_WITH_TOPIC_NAMES: i16 = 12;
const NEWEST: i16 = 16;

/// What is wanted of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PartitionFetch {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    /// The epoch in which the broker is believed to lead. A broker that disagrees answers with an error.
    pub leader_epoch: Option<i32>,
    pub position: Offset,
    /// The epoch in which `position` was reached. If the log has since diverged, the broker says where.
    pub last_epoch: Option<i32>,
    pub max_bytes: usize,
}

/// Whatever the limits, a broker sends the first record batch of the first partition that has any.
pub(crate) struct Fetch {
    pub broker: Address,
    /// With a rack, a leader may name a follower there to read from.
    pub rack: Option<StrBytes>,
    /// At most one for each partition.
    pub requested: Vec<PartitionFetch>,
    pub max_bytes: usize,
    /// How long the broker may wait while it has nothing at all to send.
    pub max_wait: Duration,
}

impl Fetch {
    /// Gives the answer for each partition, after waiting for as long as the client is over its quota.
    pub async fn send(&self, client: &Client) -> Result<Vec<Option<PartitionData>>> {
        let has_ids = self.requested.iter().all(|wanted| wanted.topic_id.is_some());
        let newest = if has_ids { NEWEST } else { LAST_WITH_TOPIC_NAMES };
        let build = |version| self.request(version, client.config().read_committed);
        loop {
            let response = client.call_waiting(&self.broker, newest, self.max_wait, build).await?;
            if response.error_code != 0 {
                return Err(fetch_error(response.error_code, format_args!("fetching from {}", self.broker)));
            }
            // A fetch over the quota gets nothing but its throttle time, which the client waits out.
            let partitions = || response.responses.iter().flat_map(|topic| &topic.partitions);
            let has_news =
                |data: &PartitionData| data.error_code != 0 || data.records.as_ref().is_some_and(|it| !it.is_empty());
            if response.throttle_time_ms <= 0
                || partitions().any(|data| has_news(data) || data.preferred_read_replica.0 >= 0)
            {
                return Ok(self.in_request_order(response));
            }
        }
    }

    fn request(&self, version: i16, read_committed: bool) -> FetchRequest {
        let partition = |wanted: &PartitionFetch| {
            FetchPartition::default()
                .with_partition(wanted.partition.index)
                .with_current_leader_epoch(wanted.leader_epoch.unwrap_or(-1))
                .with_fetch_offset(wanted.position.0)
                .with_last_fetched_epoch(wanted.last_epoch.filter(|_| version >= FIRST_WITH_LAST_EPOCH).unwrap_or(-1))
                .with_partition_max_bytes(saturate(wanted.max_bytes))
        };
        let topic = |run: &[PartitionFetch]| {
            FetchTopic::default()
                .with_topic(topic_name(&run[0].partition.topic))
                .with_topic_id(run[0].topic_id.unwrap_or_default().0)
                .with_partitions(run.iter().map(partition).collect())
        };
        let runs = self.requested.chunk_by(|a, b| a.partition.topic == b.partition.topic && a.topic_id == b.topic_id);
        FetchRequest::default()
            .with_max_wait_ms(saturate(self.max_wait.as_millis()))
            .with_min_bytes(1)
            .with_rack_id(self.rack.clone().filter(|_| version >= FIRST_WITH_RACK).unwrap_or_default())
            .with_max_bytes(saturate(self.max_bytes))
            .with_isolation_level(read_committed.into())
            .with_topics(runs.map(topic).collect())
    }

    fn in_request_order(&self, response: FetchResponse) -> Vec<Option<PartitionData>> {
        // A response names its topics either by id or by name, and leaves the other blank.
        let by_id = response.responses.iter().any(|topic| !topic.topic_id.is_nil());
        let places = self.requested.iter().enumerate().map(|(place, PartitionFetch { partition, topic_id, .. })| {
            let (id, name) = if by_id { (*topic_id, "") } else { (None, &*partition.topic) };
            ((id.unwrap_or_default().0, name, partition.index), place)
        });
        let places: HashMap<_, _> = places.collect();
        let mut answers = vec![None; self.requested.len()];
        for topic in response.responses {
            for data in topic.partitions {
                if let Some(&place) = places.get(&(topic.topic_id, topic.topic.as_str(), data.partition_index)) {
                    answers[place] = Some(data);
                }
            }
        }
        answers
    }
}

/// Whatever else a broker meets while it reads, such as a remote store that is away, may pass.
pub(crate) fn fetch_error(code: i16, subject: impl Display) -> Error {
    let error = broker_error(code, subject);
    match error.kind {
        _ if code == ResponseError::CorruptMessage.code() => error.with_kind(ErrorKind::Retry).remedy(CORRUPT_LOG),
        ErrorKind::Retry => error.with_kind(ErrorKind::Outage),
        _ => error,
    }
}

fn saturate(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}
