//! librdkafka's producer properties, as both producers honour them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use tranche_common::job::KafkaSettings;
use tranche_common::{Error, Result};

use super::partitioner::Partitioner;
use crate::properties::flag;

/// The values are those of a record batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerOptions {
    pub codec: Codec,
    pub compression_level: Option<u32>,
    /// The largest size of a record batch, before compression. A topic's own limit lowers it.
    pub batch_bytes: usize,
    /// How much a producer holds before it makes its caller wait.
    pub buffer_bytes: usize,
    /// Batches of one partition that await an answer. A broker recognises a repeat only of its last five.
    pub max_in_flight: usize,
    pub max_message_bytes: Option<usize>,
    /// How long a leader may wait for its followers before it answers.
    pub replication_wait: Duration,
    pub partitioner: Partitioner,
    pub transaction_timeout: Duration,
    /// How long to go on trying before an outage is reported.
    pub delivery_timeout: Duration,
}

impl ProducerOptions {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let refuse = |name: &str, remedy: &str| {
            Error::bad_job(format!("the sink cannot use this value of the Kafka property `{name}`")).remedy(remedy)
        };
        // librdkafka takes words in any case.
        let lowered: BTreeMap<&str, String> =
            settings.0.iter().map(|(name, value)| (name.as_str(), value.trim().to_ascii_lowercase())).collect();
        let text = |names: &[&'static str]| names.iter().find_map(|&name| Some((name, lowered.get(name)?.as_str())));
        let number = |names: &[&'static str], range: RangeInclusive<i64>| {
            let parse = |(name, value): (&str, &str)| {
                let number = value.parse().ok().filter(|number| range.contains(number));
                number.ok_or_else(|| refuse(name, &format!("give a number from {} to {}", range.start(), range.end())))
            };
            text(names).map(parse).transpose()
        };
        let millis = |millis: i64| Duration::from_millis(millis.cast_unsigned());
        const MAX: i64 = i32::MAX as i64;

        if let Some((name, value)) = text(&["acks", "request.required.acks"])
            && !matches!(value, "all" | "-1")
        {
            return Err(refuse(name, "remove it: a batch counts as written only once every in-sync replica has it"));
        }
        if flag(settings, "enable.idempotence") == Some(false) {
            return Err(refuse("enable.idempotence", "remove it: idempotence keeps retried records in order"));
        }
        if settings.get("transactional.id").is_some() {
            return Err(refuse("transactional.id", "remove it: each lane has its own id, made from the job's `name`"));
        }
        let codec = match text(&["compression.type", "compression.codec"]) {
            None | Some((_, "none" | "inherit")) => Codec::None,
            Some((_, "gzip")) => Codec::Gzip,
            Some((_, "snappy")) => Codec::Snappy,
            Some((_, "lz4")) => Codec::Lz4,
            Some((_, "zstd")) => Codec::Zstd,
            Some((name, _)) => return Err(refuse(name, "use none, gzip, snappy, lz4 or zstd")),
        };
        let partitioner = match settings.get("partitioner") {
            None | Some("murmur2" | "murmur2_random") => Partitioner::Murmur2,
            Some("consistent" | "consistent_random") => Partitioner::Crc32,
            Some("fnv1a" | "fnv1a_random") => Partitioner::Fnv1a,
            Some(_) => return Err(refuse("partitioner", "use murmur2, consistent or fnv1a")),
        };
        let max_in_flight = number(&["max.in.flight", "max.in.flight.requests.per.connection"], 1..=MAX)?;
        let delivery_timeout = number(&["delivery.timeout.ms", "message.timeout.ms"], 0..=MAX)?;
        Ok(Self {
            codec,
            compression_level: number(&["compression.level"], -1..=12)?.and_then(|level| level.try_into().ok()),
            batch_bytes: number(&["batch.size"], 1..=MAX)?.unwrap_or(256 << 10) as usize,
            buffer_bytes: (number(&["queue.buffering.max.kbytes"], 1..=MAX)?.unwrap_or(8 << 10) as usize) << 10,
            max_in_flight: max_in_flight.unwrap_or(5).min(5) as usize,
            max_message_bytes: number(&["message.max.bytes"], 1000..=1_000_000_000)?.map(|bytes| bytes as usize),
            replication_wait: millis(number(&["request.timeout.ms"], 1..=900_000)?.unwrap_or(5000)),
            partitioner,
            transaction_timeout: millis(number(&["transaction.timeout.ms"], 1000..=MAX)?.unwrap_or(60_000)),
            // Zero is librdkafka's "for ever", which is also what a job does: it retries the lane.
            delivery_timeout: millis(delivery_timeout.filter(|&millis| millis > 0).unwrap_or(30_000)),
        })
    }
}
