//! Turns a `start`, an `end` or a `seek` into offsets.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::warn;
use tranche_common::job::{self, OnDataLoss, PartitionPosition, PerPartition, Subscription};
use tranche_common::{Error, ErrorKind, Offset, Result, Timestamp};
use tranche_kafka::{FoundOffset, OffsetQuery};

use super::source::{KafkaSource, SubscribedPartition, topic_partitions};
use crate::core::{Loss, LossCause, Position};
use crate::shell::outages::Outages;
use crate::stored::PinnedEnd;

/// A cluster that has answered is up, so a leader that does not is more likely misadvertised than starting.
const LEADER_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct OffsetLookup<'a> {
    source: &'a KafkaSource,
    /// The job's consumer group.
    group: &'a str,
    outages: &'a Outages,
}

impl<'a> OffsetLookup<'a> {
    pub fn new(source: &'a KafkaSource, group: &'a str, outages: &'a Outages) -> Self {
        Self { source, group, outages }
    }

    /// Where `wanted` lies in each partition. `key` is the job key or flag, for messages. An offset outside the log is refused.
    pub async fn start_positions(
        &self,
        key: &str,
        wanted: &job::Position,
        partitions: &[SubscribedPartition],
    ) -> Result<Vec<Position>> {
        let found = self.resolve(key, wanted, partitions).await?;
        if matches!(wanted, job::Position::Group | job::Position::Table(_)) {
            let earliest = self.ask_leaders(partitions, OffsetQuery::Earliest).await?;
            let latest = self.ask_leaders(partitions, OffsetQuery::HighWatermark).await?;
            for (index, SubscribedPartition { partition, .. }) in partitions.iter().enumerate() {
                let (offset, earliest, latest) = (found[index].offset, earliest[index].offset, latest[index].offset);
                if offset > latest {
                    return Err(Error::bad_job(format!(
                        "{key} is offset {offset} of {partition}, which ends at {latest}"
                    ))
                    .remedy(format!("give an offset from {earliest} to {latest}, or \"latest\"")));
                }
                if offset < earliest && self.source.config.on_data_loss == OnDataLoss::Fail {
                    let cause =
                        format!("{key} is offset {offset} of {partition}, but [{offset}, {earliest}) has expired");
                    return Err(Error::lost_input(cause)
                        .remedy(format!("start at {earliest} or \"earliest\", or set on_data_loss = \"skip\"")));
                }
            }
        }
        let position = |(subscribed, found): (&SubscribedPartition, FoundOffset)| Position {
            leader_epoch: found.leader_epoch,
            ..Position::new(subscribed.partition.clone(), subscribed.topic_id, found.offset)
        };
        Ok(partitions.iter().zip(found).map(position).collect())
    }

    /// The source's `end`: `pinned` if that still stands. A time that has not come yet has no offsets.
    pub async fn end(&self, pinned: Option<&PinnedEnd>) -> Result<Option<PinnedEnd>> {
        let Some(end) = &self.source.config.end else { return Ok(None) };
        let digest = end_digest(end, &self.source.config.subscription);
        if let Some(pinned) = pinned.filter(|pinned| pinned.digest == digest) {
            return Ok(Some(pinned.clone()));
        }
        if matches!(end, job::Position::Time(time) if *time > Timestamp::now()) {
            return Ok(None);
        }
        let partitions = self.source.partitions(self.outages).await?;
        let found = self.resolve("`end`", end, &partitions).await?;
        let mut offsets = PerPartition::new();
        for (SubscribedPartition { partition, .. }, found) in partitions.iter().zip(found) {
            offsets.entry(partition.topic.to_string()).or_default().insert(partition.index, found.offset);
        }
        Ok(Some(PinnedEnd { digest, offsets }))
    }

    /// Each of `positions`, moved as little as it must be to be readable again, and what that steps over. A position
    /// whose partition is gone is left out.
    pub async fn available(&self, positions: &[Position]) -> Result<(Vec<Position>, Vec<Loss>)> {
        let partitions = self.source.partitions(self.outages).await?;
        let earliest = self.ask_leaders(&partitions, OffsetQuery::Earliest).await?;
        let latest = self.ask_leaders(&partitions, OffsetQuery::HighWatermark).await?;
        let (mut readable, mut losses) = (Vec::new(), Vec::new());
        for position in positions.iter().filter(|position| self.source.reads(&position.partition)) {
            let Position { partition, next, .. } = position;
            let mut lose = |cause, from, until| {
                losses.push(Loss { time: Timestamp::now(), partition: partition.clone(), cause, from, until });
            };
            let Ok(index) = partitions.binary_search_by(|subscribed| subscribed.partition.cmp(partition)) else {
                lose(LossCause::Deleted, *next, *next);
                continue;
            };
            let (topic_id, earliest) = (partitions[index].topic_id, earliest[index].offset);
            let mut position = position.clone();
            if position.topic_id.zip(topic_id).is_some_and(|(was, is)| was != is) {
                lose(LossCause::Recreated, *next, *next);
                position = Position::new(partition.clone(), topic_id, earliest);
            } else if *next < earliest {
                lose(LossCause::Expired, *next, earliest);
                position.skip_to(earliest);
            } else {
                let epoch_end = self.end_of_epoch(&position).await?;
                let diverged_at = epoch_end.map_or(latest[index].offset, |end| end.max(earliest));
                if *next > diverged_at {
                    lose(LossCause::Rewritten, diverged_at, *next);
                    position = Position::new(partition.clone(), topic_id, diverged_at);
                }
            }
            readable.push(position);
        }
        Ok((readable, losses))
    }

    async fn end_of_epoch(&self, position: &Position) -> Result<Option<Offset>> {
        let Some(epoch) = position.leader_epoch else { return Ok(None) };
        let asked = [((&position.partition).into(), epoch)];
        let ask = || async { self.source.cluster.end_of_epoch(&asked).await.pop().unwrap_or(Ok(None)) };
        self.outages.retry(&format!("the leader of {}", position.partition), ask).await
    }

    async fn resolve(
        &self,
        key: &str,
        wanted: &job::Position,
        partitions: &[SubscribedPartition],
    ) -> Result<Vec<FoundOffset>> {
        let each = match wanted {
            job::Position::Earliest => return self.ask_leaders(partitions, OffsetQuery::Earliest).await,
            job::Position::Latest => return self.ask_leaders(partitions, OffsetQuery::End).await,
            job::Position::Time(time) => return self.ask_leaders(partitions, OffsetQuery::Time(*time)).await,
            job::Position::Group => self.positions_in_group(key, partitions).await?,
            job::Position::Table(table) => self.positions_in_table(key, partitions, table)?,
        };
        let earliest = self.ask_leaders(partitions, OffsetQuery::Earliest).await?;
        let latest = self.ask_leaders(partitions, OffsetQuery::End).await?;
        let number = |(index, position)| match position {
            PartitionPosition::Earliest => earliest[index],
            PartitionPosition::Latest => latest[index],
            PartitionPosition::Offset(offset) => FoundOffset { offset, leader_epoch: None },
        };
        Ok(each.into_iter().enumerate().map(number).collect())
    }

    fn positions_in_table(
        &self,
        key: &str,
        partitions: &[SubscribedPartition],
        table: &PerPartition<PartitionPosition>,
    ) -> Result<Vec<PartitionPosition>> {
        let existing: BTreeSet<_> =
            partitions.iter().map(|found| (&*found.partition.topic, found.partition.index)).collect();
        let listed =
            table.iter().flat_map(|(topic, indices)| indices.keys().map(move |&index| (topic.as_str(), index)));
        let mut read = listed.filter(|&(topic, index)| self.source.config.subscription.includes(topic, index));
        if let Some((topic, index)) = read.find(|listed| !existing.contains(listed)) {
            return Err(Error::bad_job(format!("{key} names topic {topic} partition {index}, which does not exist"))
                .remedy("remove it"));
        }
        let position_of = |SubscribedPartition { partition, .. }: &SubscribedPartition| {
            table.get(&*partition.topic).and_then(|indices| indices.get(&partition.index)).copied().ok_or_else(|| {
                Error::bad_job(format!("{key} leaves out {partition}, which source {} reads", self.source.name))
                    .remedy("give it an offset, \"earliest\" or \"latest\"")
            })
        };
        partitions.iter().map(position_of).collect()
    }

    async fn positions_in_group(
        &self,
        key: &str,
        partitions: &[SubscribedPartition],
    ) -> Result<Vec<PartitionPosition>> {
        let (group, asked) = (self.group, topic_partitions(partitions));
        let committed =
            self.outages.retry(&format!("group {group}"), || self.source.cluster.committed(group, &asked)).await?;
        if committed.iter().all(Option::is_none) {
            let cause = format!("{key} is \"group\", but group {group} has no offsets for source {}", self.source.name);
            return Err(Error::bad_job(cause).remedy("set `group` to the group that read it, or give another position"));
        }
        // Consumers commit nothing for a partition in which they have read nothing.
        let position = |(committed, partition): (Option<tranche_kafka::GroupOffset>, _)| match committed {
            Some(committed) => PartitionPosition::Offset(committed.offset),
            None => {
                warn!(group, %partition, "the group has no offset for this partition, so its beginning is taken");
                PartitionPosition::Earliest
            }
        };
        Ok(committed.into_iter().zip(&asked).map(position).collect())
    }

    async fn ask_leaders(&self, partitions: &[SubscribedPartition], query: OffsetQuery) -> Result<Vec<FoundOffset>> {
        let asked = topic_partitions(partitions);
        let ask = || async { self.source.cluster.confirmed_offsets(&asked, query).await.into_iter().collect() };
        let found = self
            .outages
            .capped(LEADER_TIMEOUT)
            .retry(&format!("the leaders of source {}", self.source.name), ask)
            .await;
        found.map_err(|error| {
            let leaders = partitions.iter().filter_map(|subscribed| subscribed.leader.as_ref());
            let leaders: BTreeSet<_> =
                leaders.map(|it| format!("broker {} at {}:{}", it.id, it.host, it.port)).collect();
            if error.kind != ErrorKind::Outage || leaders.is_empty() {
                return error;
            }
            let leaders = Vec::from_iter(leaders).join(", ");
            error.remedy(format!(
                "{} advertises {leaders}: check that this host can reach each",
                self.source.cluster_name()
            ))
        })
    }
}

/// Journals hold this digest, so it is built from the values and not from how Rust prints them.
fn end_digest(end: &job::Position, subscription: &Subscription) -> u64 {
    let one = |position: &PartitionPosition| match position {
        PartitionPosition::Earliest => "earliest".to_owned(),
        PartitionPosition::Latest => "latest".to_owned(),
        PartitionPosition::Offset(offset) => offset.to_string(),
    };
    let end = match end {
        job::Position::Earliest => "earliest".to_owned(),
        job::Position::Latest => "latest".to_owned(),
        job::Position::Group => "group".to_owned(),
        job::Position::Time(time) => time.0.to_string(),
        job::Position::Table(table) => table
            .iter()
            .flat_map(|(topic, each)| {
                each.iter().map(move |(index, position)| format!("{topic}/{index}={} ", one(position)))
            })
            .collect(),
    };
    let topics = match subscription {
        Subscription::Topics(topics) => serde_json::json!(topics),
        Subscription::Pattern(pattern) => serde_json::json!(pattern.as_str()),
        Subscription::Assign(topics) => serde_json::json!(topics),
    };
    xxhash_rust::xxh3::xxh3_64(format!("{end} {topics}").as_bytes())
}
