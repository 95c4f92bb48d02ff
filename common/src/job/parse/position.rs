//! `start`, `end` and the other settings that are given by partition.

use std::collections::BTreeMap;

use crate::job::reader::{Document, Field};
use crate::job::source::{PartitionPosition, PerPartition, Position, Subscription};
use crate::{Error, Offset, Result, Timestamp};

const FORMS: &str = "write \"earliest\", \"latest\", \"group\", a time like \"2026-01-02T03:04:05Z\", \
     or a table like { orders = { 0 = 42, 1 = \"latest\" } }";

impl Position {
    /// Reads a position from the command line: as `start` is written, with or without its quotes.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(position) = Self::from_word(text.trim()) {
            return Ok(position);
        }
        let line = format!("to = {text}");
        let document = Document {
            file_name: "--to",
            folder: ".".as_ref(),
            text: &line,
            variables: &|_| None,
            key_groups: &[],
            has_stand_ins: false,
        };
        let any_topic = Subscription::Pattern(regex::Regex::new("").map_err(Error::bug)?);
        document
            .read(|top| position(&top.allow(&["to"])?.require("to", "one")?, &any_topic))
            .map_err(|_| Error::bad_job(format!("`{text}` is not a position")).remedy(FORMS))
    }

    fn from_word(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            "group" => Some(Self::Group),
            _ => Some(Self::Time(Timestamp(chrono::DateTime::parse_from_rfc3339(text).ok()?.timestamp_micros()))),
        }
    }
}

pub(super) fn position(field: &Field<'_>, subscription: &Subscription) -> Result<Position> {
    if field.is_table() {
        return Ok(Position::Table(per_partition(field, subscription, partition_position)?));
    }
    Position::from_word(&field.scalar()?).ok_or_else(|| field.error("is not a position").remedy(FORMS))
}

fn partition_position(field: &Field<'_>) -> Result<PartitionPosition> {
    match field.scalar()?.as_str() {
        "earliest" => Ok(PartitionPosition::Earliest),
        "latest" => Ok(PartitionPosition::Latest),
        text => {
            text.parse().ok().filter(|&offset| offset >= 0).map(Offset).map(PartitionPosition::Offset).ok_or_else(
                || field.error("is not an offset").remedy("write a number from 0, \"earliest\" or \"latest\""),
            )
        }
    }
}

/// `{ topic = { partition = value } }`, of topics that the source reads.
pub(super) fn per_partition<'a, T>(
    field: &Field<'a>,
    subscription: &Subscription,
    read: impl Fn(&Field<'a>) -> Result<T>,
) -> Result<PerPartition<T>> {
    let mut topics = BTreeMap::new();
    for topic in field.section()?.fields() {
        if !subscription.includes_topic(topic.key) {
            return Err(topic
                .key_error(format!("this source does not read the topic `{}`", topic.key))
                .remedy("name one of its topics, in quotes if the name has a dot"));
        }
        let mut partitions = BTreeMap::new();
        for partition in topic.section()?.fields() {
            let index = partition.key.parse().ok().filter(|&index| subscription.includes(topic.key, index));
            let index = index.ok_or_else(|| {
                partition
                    .key_error(format!("`{}` is not a partition that this source reads", partition.key))
                    .remedy("use partitions' numbers as keys, like { orders = { 0 = 42 } }")
            })?;
            partitions.insert(index, read(&partition)?);
        }
        topics.insert(topic.key.to_owned(), partitions);
    }
    Ok(topics)
}
