//! Reads the output topic as any `read_committed` consumer would, with librdkafka.

use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;
use tranche_common::{Error, Result};

use crate::topics::{client_config, end_offset};
use crate::workload::OutputRow;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn read(bootstrap: &str, topic: &str) -> Result<Vec<OutputRow>> {
    let connect = |isolation: &str| {
        let mut config = client_config(bootstrap);
        config.set("group.id", topic).set("enable.auto.commit", "false").set("isolation.level", isolation);
        config.set("enable.partition.eof", "true").set("check.crcs", "true").set("fetch.queue.backoff.ms", "10");
        config.create::<BaseConsumer>().map_err(Error::fatal)
    };
    let end = |consumer: &BaseConsumer| end_offset(consumer.client(), topic, 0).map_err(Error::fatal);
    let consumer = connect("read_committed")?;

    // Kafka shows a transaction a moment after its commit returns.
    let (high_watermark, started) = (end(&connect("read_uncommitted")?)?, Instant::now());
    while end(&consumer)? < high_watermark {
        if started.elapsed() > TIMEOUT {
            return Err(Error::fatal(format!("the job has ended, but left a transaction open on {topic}")));
        }
        thread::sleep(Duration::from_millis(50));
    }

    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(topic, 0, Offset::Beginning).map_err(Error::fatal)?;
    consumer.assign(&partition).map_err(Error::fatal)?;
    let (mut rows, mut last_read) = (Vec::new(), Instant::now());
    loop {
        let message = match consumer.poll(TIMEOUT) {
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(rows),
            Some(Err(KafkaError::MessageConsumption(BrokerTransportFailure | AllBrokersDown)))
                if last_read.elapsed() < TIMEOUT =>
            {
                continue;
            }
            Some(message) => message.map_err(Error::fatal)?,
            None => return Err(Error::fatal(format!("Kafka stopped answering for {topic}"))),
        };
        last_read = Instant::now();
        let value: Value = serde_json::from_slice(message.payload().unwrap_or_default()).unwrap_or_default();
        let row = OutputRow::from_columns(|name| value[name].as_i64());
        rows.push(row.ok_or_else(|| Error::fatal(format!("offset {} of {topic} is not a row", message.offset())))?);
    }
}
