//! A leader that has a range within its log, and answers with no records.
//!
//! Either compaction has removed the end of the range, or the records are in a remote store and did not come within the
//! fetch's wait, at which Kafka 3.6 and 3.7 cancel the read. The answers are the same, so the topic's settings decide.

use std::time::{Duration, Instant};

use tranche_common::{Error, Result};

use super::cursor::Cursor;
use crate::metadata::Config;

const LONGEST_WAIT: Duration = Duration::from_secs(16);
/// How many empty answers, over how long, make the topic's settings worth asking for.
const SUSPICIOUS: (u32, Duration) = (4, Duration::from_secs(3));
const HOPELESS: (u32, Duration) = (6, Duration::from_secs(30));
/// The names of Apache Kafka, Confluent and Redpanda.
const TIERED: [&str; 3] = ["remote.storage.enable", "confluent.tier.enable", "redpanda.remote.read"];

/// Empty answers in a row.
pub(super) struct Silence {
    since: Instant,
    answers: u32,
}

impl Silence {
    pub fn new() -> Self {
        Self { since: Instant::now(), answers: 0 }
    }

    pub fn count_answer(&mut self) {
        self.answers += 1;
    }

    /// How long the next fetch lets the broker take.
    pub fn wait(&self, usual: Duration) -> Duration {
        usual.max((Duration::from_millis(500) * (1 << self.answers.min(8))).min(LONGEST_WAIT))
    }

    pub fn is_suspicious(&self) -> bool {
        self.has_reached(SUSPICIOUS)
    }

    /// Whether the rest of the range holds no record. Fails once there is no use in asking again.
    pub fn is_gap(&self, cursor: &Cursor, topic: &Config) -> Result<bool> {
        if is_compacted_locally(topic) {
            return Ok(true);
        }
        let message = format!("{}: the broker sends nothing", cursor.unread());
        match self.has_reached(HOPELESS) {
            false => Ok(false),
            true if is_tiered(topic) => Err(Error::outage(format!("{message}, and the topic has a remote store"))
                .remedy("raise fetch.wait.max.ms, or from Kafka 3.8 on the brokers' remote.fetch.max.wait.ms")),
            true if topic.0.is_empty() => Err(Error::outage(format!(
                "{message}, and without DescribeConfigs on the topic the cause cannot be told"
            ))),
            true => {
                Err(Error::fatal(message)
                    .remedy("see the broker's log, or step over these offsets with `tranche seek`"))
            }
        }
    }

    fn has_reached(&self, (answers, time): (u32, Duration)) -> bool {
        self.answers >= answers && self.since.elapsed() >= time
    }
}

pub(super) fn is_compacted_locally(topic: &Config) -> bool {
    !is_tiered(topic) && topic.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
}

fn is_tiered(topic: &Config) -> bool {
    TIERED.into_iter().any(|name| topic.get(name) == Some("true"))
}
