//! The columns that come from Kafka and not from a record's value.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use tranche_common::Partition;
use tranche_common::job::{EpochUnit, Metadata};
use tranche_kafka::{Chunk, Record};

use super::column::Column;
use crate::schema::{TEXT, headers_type, timestamp_type};

pub(super) fn field(metadata: Metadata) -> Field {
    match metadata {
        Metadata::Topic => Field::new("_topic", TEXT, false),
        Metadata::Partition => Field::new("_partition", DataType::Int32, false),
        Metadata::Offset => Field::new("_offset", DataType::Int64, false),
        Metadata::Timestamp => Field::new("_timestamp", timestamp_type(), true),
        Metadata::TimestampType => Field::new("_timestamp_type", TEXT, false),
        Metadata::Key => Field::new("_key", DataType::Binary, true),
        Metadata::Headers => Field::new("_headers", headers_type(), true),
        Metadata::ChangeTime => Field::new("_change_time", timestamp_type(), true),
    }
}

/// `rows` are indices into `chunk.records`.
pub(super) fn build(
    metadata: Metadata,
    partition: &Partition,
    chunk: &Chunk,
    rows: &[u32],
) -> Result<ArrayRef, ArrowError> {
    let mut column = Column::new(Arc::new(field(metadata)), EpochUnit::Millis);
    column.reserve(rows.len());
    for record in rows.iter().map(|&row| &chunk.records[row as usize]) {
        match metadata {
            Metadata::Topic => column.push_str(&partition.topic),
            Metadata::Partition => column.push_word(partition.index.into()),
            Metadata::Offset => column.push_word(record.offset.0),
            // Where an envelope has no time, the record's stands in.
            Metadata::Timestamp | Metadata::ChangeTime => push_timestamp(&mut column, record),
            Metadata::TimestampType if record.is_log_append_time => column.push_str("LogAppendTime"),
            Metadata::TimestampType => column.push_str("CreateTime"),
            Metadata::Key => match chunk.bytes(record.key) {
                Some(key) => column.push_binary(key),
                None => column.push_null(),
            },
            Metadata::Headers => push_headers(&mut column, chunk, record),
        }
    }
    column.finish()
}

pub(super) fn tombstones(chunk: &Chunk, rows: &[u32]) -> ArrayRef {
    let flags = rows.iter().map(|&row| chunk.records[row as usize].value.range().is_none());
    Arc::new(BooleanArray::new(flags.collect(), None))
}

/// In microseconds. Kafka writes -1 for none, and a producer can write a number that is no time at all.
pub(crate) fn timestamp(record: &Record) -> Option<i64> {
    let micros = record.timestamp_ms.checked_mul(1000).filter(|micros| super::time::MICROS.contains(micros));
    micros.filter(|_| record.timestamp_ms != -1)
}

pub(crate) fn push_timestamp(column: &mut Column, record: &Record) {
    match timestamp(record) {
        Some(micros) => column.push_word(micros),
        None => column.push_null(),
    }
}

pub(crate) fn push_headers(column: &mut Column, chunk: &Chunk, record: &Record) {
    let header = &mut column.children[0];
    for (key, value) in chunk.headers(record) {
        let key = simdutf8::basic::from_utf8(key).map_or_else(|_| String::from_utf8_lossy(key), Cow::Borrowed);
        header.children[0].push_str(&key);
        match value {
            Some(value) => header.children[1].push_binary(value),
            None => header.children[1].push_null(),
        }
        header.end_struct();
    }
    column.end_items();
}
