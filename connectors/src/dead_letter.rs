//! Records that could not be processed, as rows for any sink.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use tranche_common::job::EpochUnit;
use tranche_common::{Offset, Partition};
use tranche_kafka::{Chunk, Record};

use crate::decode::column::Column;
use crate::decode::metadata::{push_headers, push_timestamp};
use crate::schema::{TEXT, headers_type, timestamp_type};

pub fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("source", TEXT, false),
        Field::new("topic", TEXT, true),
        Field::new("partition", DataType::Int32, true),
        Field::new("offset", DataType::Int64, true),
        Field::new("timestamp", timestamp_type(), true),
        Field::new("key", DataType::Binary, true),
        Field::new("value", DataType::Binary, true),
        Field::new("headers", headers_type(), true),
        Field::new("reason", TEXT, false),
    ]))
}

/// Collects rows of [`schema`]. Take them well before [`Self::bytes`] reaches 2 GiB, the most that a batch holds.
pub struct DeadLetters {
    rows: Column,
    bytes: usize,
}

impl Default for DeadLetters {
    fn default() -> Self {
        Self { rows: Column::of_rows(schema().fields().clone(), EpochUnit::Millis), bytes: 0 }
    }
}

impl DeadLetters {
    /// `record` is an index into `chunk.records`.
    pub fn push(&mut self, partition: &Partition, chunk: &Chunk, record: u32, reason: &str) {
        let record = &chunk.records[record as usize];
        let (origin, value) = (Some((partition, record.offset)), chunk.bytes(record.value));
        self.push_row(&partition.source, origin, Some((chunk, record)), value, reason);
    }

    /// Adds a letter for a row whose record is no longer at hand, with as much as is known of it.
    pub fn push_origin(
        &mut self,
        source: &str,
        origin: Option<(&Partition, Offset)>,
        value: Option<&[u8]>,
        reason: &str,
    ) {
        self.push_row(source, origin, None, value, reason);
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Roughly the memory that the rows take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes the rows that have been pushed.
    pub fn finish(&mut self) -> RecordBatch {
        self.bytes = 0;
        self.rows.finish().expect("dead letters are taken before they outgrow a batch").as_struct().into()
    }

    fn push_row(
        &mut self,
        source_name: &str,
        origin: Option<(&Partition, Offset)>,
        record: Option<(&Chunk, &Record)>,
        value_bytes: Option<&[u8]>,
        why: &str,
    ) {
        const FIXED_BYTES: usize = 128;
        let [source, topic, partition, offset, timestamp, key, value, headers, reason] = &mut self.rows.children[..]
        else {
            unreachable!("the columns are those of the schema");
        };
        source.push_str(source_name);
        if let Some((origin, at)) = origin {
            topic.push_str(&origin.topic);
            partition.push_word(origin.index.into());
            offset.push_word(at.0);
        }
        if let Some((chunk, record)) = record {
            push_timestamp(timestamp, record);
            if let Some(bytes) = chunk.bytes(record.key) {
                key.push_binary(bytes);
            }
            push_headers(headers, chunk, record);
            self.bytes += record.key.length.max(0) as usize + record.headers.length.max(0) as usize;
        }
        if let Some(bytes) = value_bytes {
            value.push_binary(bytes);
        }
        // A reason may quote the value, and a dead letter that PostgreSQL refuses would have nowhere to go.
        reason.push_str(&why.replace('\0', "\\0"));
        self.bytes += FIXED_BYTES + value_bytes.map_or(0, <[u8]>::len) + why.len();
        self.rows.end_partial_struct().expect("both NOT NULL columns have a value");
    }
}
