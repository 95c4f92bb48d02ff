//! Kafka records to Arrow batches.
//!
//! A record that does not decode is reported and leaves no trace. Whether it is bad depends on its own bytes, the
//! columns that are read and the batch's time, and never on the records around it.

mod avro;
mod binary;
pub(crate) mod column;
mod convert;
pub(crate) mod csv;
pub(crate) mod fault;
mod format;
pub(crate) mod json;
mod json_schema;
pub(crate) mod metadata;
mod number;
mod payload;
pub(crate) mod protobuf;
mod source;
pub(crate) mod time;
mod writers;

use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use fault::{Attempt, Fault};
use payload::Payload;
pub use source::SourceFormat;
use tranche_common::job::Metadata;
use tranche_common::{Error, Partition, Result, Timestamp};
use tranche_kafka::{Chunk, Record};

/// What one chunk gave. A tombstone that was skipped is in neither `records` nor `bad`.
#[derive(Debug)]
pub struct Decoded {
    pub batch: RecordBatch,
    /// Each row's index in `chunk.records`, rising.
    pub records: Vec<u32>,
    pub bad: Vec<BadRecord>,
    /// Over the rows of `batch`.
    pub max_event_time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecord {
    /// An index into `chunk.records`.
    pub record: u32,
    pub reason: String,
}

/// Made by [`SourceFormat::decoder`]. It learns field orders and writers' schemas, so keep it from batch to batch.
pub struct Decoder {
    schema: SchemaRef,
    outputs: Vec<Output>,
    value: Payload,
    /// Only if the key has a format and is read.
    key: Option<Payload>,
    keeps_tombstones: bool,
    event_time: Option<EventTime>,
}

/// Where a column comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Output {
    /// By its place among the value's columns.
    Value(usize),
    DecodedKey,
    Metadata(Metadata),
    Tombstone,
}

struct EventTime {
    name: String,
    /// A column of the value, or else Kafka's timestamp.
    column: Option<usize>,
    max_future: Duration,
}

impl Decoder {
    /// The columns that were asked for, in that order.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Waits only if a record names a schema that must be fetched. An error is never about one record: the same
    /// chunk may be decoded again.
    pub async fn decode(&mut self, partition: &Partition, chunk: &Chunk, batch_time: Timestamp) -> Result<Decoded> {
        self.value.prepare(chunk, |record| record.value).await?;
        if let Some(key) = &mut self.key {
            key.prepare(chunk, |record| record.key).await?;
        }
        self.decode_prepared(partition, chunk, batch_time)
            .map_err(|error| Error::bug(format!("cannot build a batch from {partition}: {error}")))
    }

    fn decode_prepared(
        &mut self,
        partition: &Partition,
        chunk: &Chunk,
        batch_time: Timestamp,
    ) -> Result<Decoded, ArrowError> {
        let (mut records, mut bad, mut max_event_time) = (Vec::with_capacity(chunk.records.len()), Vec::new(), None);
        let horizon = self.event_time.as_ref().map_or(Timestamp::MAX, |time| batch_time.plus(time.max_future));
        for (index, record) in (0..).zip(&chunk.records) {
            let value = chunk.bytes(record.value);
            if value.is_none() && !self.keeps_tombstones {
                continue;
            }
            match self.read(chunk, record, value, horizon) {
                Ok(event_time) => {
                    records.push(index);
                    max_event_time = max_event_time.max(event_time);
                }
                Err(fault) => {
                    self.value.rows.truncate(records.len());
                    self.key.iter_mut().for_each(|key| key.rows.truncate(records.len()));
                    bad.push(BadRecord { record: index, reason: fault.to_string() });
                }
            }
        }
        Ok(Decoded { batch: self.finish(partition, chunk, &records)?, records, bad, max_event_time })
    }

    /// Adds the record's row, and gives its event time.
    #[inline]
    fn read(
        &mut self,
        chunk: &Chunk,
        record: &Record,
        value: Option<&[u8]>,
        horizon: Timestamp,
    ) -> Attempt<Option<Timestamp>> {
        self.value.read(value)?;
        if let Some(key) = &mut self.key {
            key.read(chunk.bytes(record.key)).map_err(|fault| fault.within("_key"))?;
        }
        let Some(event_time) = &self.event_time else { return Ok(None) };
        let micros = match event_time.column {
            Some(column) => self.value.rows.children[column].last_word(),
            None => metadata::timestamp(record),
        };
        match micros.map(Timestamp) {
            Some(time) if time <= horizon => Ok(Some(time)),
            // A tombstone has no columns to hold a time, and was asked for all the same.
            None if value.is_none() => Ok(None),
            None => Err(Fault::new("the event time is null or missing").within(&event_time.name)),
            Some(time) => {
                let cause = format!("the event time {time} is after {horizon}, the batch's time plus max_future");
                Err(Fault::new(cause).within(&event_time.name))
            }
        }
    }

    fn finish(&mut self, partition: &Partition, chunk: &Chunk, records: &[u32]) -> Result<RecordBatch, ArrowError> {
        let values = self.value.finish_columns()?;
        let key = self.key.as_mut().map(Payload::finish_whole).transpose()?;
        let columns = self.outputs.iter().map(|output| match *output {
            Output::Value(column) => Ok(values[column].clone()),
            Output::DecodedKey => Ok(key.clone().expect("a key that is read is decoded")),
            Output::Metadata(part) => metadata::build(part, partition, chunk, records),
            Output::Tombstone => Ok(metadata::tombstones(chunk, records)),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_, _>>()?, &options)
    }
}
