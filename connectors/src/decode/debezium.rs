//! Debezium's envelopes, once decoded, to the changes that they stand for.
//!
//! Of `before`, only the key is used: the rest is often missing.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StructArray,
    TimestampMicrosecondArray, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type, SchemaRef, TimestampMicrosecondType};
use arrow::error::ArrowError;
use tranche_common::job::Metadata;
use tranche_common::{Error, Partition, Result, TaskReport, Timestamp, change};
use tranche_kafka::Chunk;

use super::decoder::{BadRecord, ColumnSource, Decoded, unbuilt};
use super::event_time::EventTime;
use super::fault::{DecodeFault, DecodeResult};
use super::part::Part;
use super::payload::Payload;
use super::{metadata, warnings};
use crate::schema::TEXT;

pub(super) const BEFORE: &str = "before";
pub(super) const AFTER: &str = "after";

pub(super) struct Debezium {
    /// The columns that were asked for.
    pub schema: SchemaRef,
    pub outputs: Vec<ColumnSource>,
    pub primary_key: Vec<String>,
    /// It has the columns of the primary key. Absent if keys cannot be decoded.
    pub key: Option<Payload>,
    pub event_time: Option<EventTime>,
}

/// A row that arrives, or a key that leaves.
#[derive(Clone, Copy)]
struct Change {
    /// The row of its envelope.
    envelope: usize,
    /// Where its primary key is. That of a row which arrives is in [`KeyPlace::After`].
    key: (KeyPlace, usize),
    is_create: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyPlace {
    After,
    Before,
    KafkaKey,
}

/// A chunk's envelopes, by their fields.
struct Envelopes<'a> {
    before: &'a StructArray,
    after: &'a StructArray,
    source: &'a StructArray,
    batch: &'a RecordBatch,
    records: &'a [u32],
    chunk: &'a Chunk,
}

/// The fields that are read of an envelope. Other databases write their positions as text.
pub(super) fn envelope(before: &Fields, after: &Fields) -> Fields {
    let field = |name, data_type| Field::new(name, data_type, true);
    let source = vec![field("ts_ms", DataType::Int64), field("lsn", TEXT), field("txId", TEXT)];
    Fields::from(vec![
        field(BEFORE, DataType::Struct(nullable(before))),
        field(AFTER, DataType::Struct(after.clone())),
        field("source", DataType::Struct(source.into())),
        field("op", TEXT),
        field("ts_ms", DataType::Int64),
    ])
}

pub(super) fn nullable(fields: &Fields) -> Fields {
    fields.iter().map(|field| Field::clone(field).with_nullable(true)).collect()
}

impl Debezium {
    /// `decoded` has the columns of [`envelope`], and a row for each tombstone.
    pub async fn open(
        &mut self,
        mut decoded: Decoded,
        partition: &Partition,
        chunk: &Chunk,
        batch_time: Timestamp,
    ) -> Result<Decoded> {
        if let Some(key) = &mut self.key {
            key.prepare(&partition.topic, chunk).await?;
            decoded.warnings.extend(warnings::unread_key(key, chunk));
        }
        let (batch, records) = (decoded.batch.clone(), std::mem::take(&mut decoded.records));
        let [before, after, source] = [0, 1, 2].map(|column| batch.column(column).as_struct());
        let envelopes = Envelopes { before, after, source, batch: &batch, records: &records, chunk };
        if let Some(row) = (0..records.len()).find(|&row| envelopes.operation(row) == Some("t")) {
            return Err(truncated(partition, &envelopes, row));
        }
        let built = |error| unbuilt(partition, &error);
        let (keys_before, keys_after) = (self.key_columns(before), self.key_columns(after));
        let comparators =
            keys_before.iter().zip(&keys_after).map(|(old, new)| make_comparator(old, new, SortOptions::default()));
        let comparators = comparators.collect::<Result<Vec<_>, _>>().map_err(built)?;
        let (mut changes, first_recent) =
            (Vec::with_capacity(records.len()), chunk.records.len().saturating_sub(TaskReport::RECENT_RECORDS));
        for (row, &record) in records.iter().enumerate() {
            let is_whole = |keys: &[ArrayRef]| keys.iter().all(|key| key.is_valid(row));
            let has_moved = || comparators.iter().any(|compare| compare(row, row).is_ne());
            let keys = Keys { has_before: is_whole(&keys_before), has_after: is_whole(&keys_after) };
            let earlier = changes.len();
            let read =
                self.read(&envelopes, row, (keys, keys.has_before && has_moved()), &mut changes, &mut decoded.warnings);
            match read.and_then(|()| {
                changes[earlier..].last().map_or(Ok(None), |last| self.check_time(&envelopes, last, batch_time))
            }) {
                Ok(time) => {
                    decoded.max_event_time = decoded.max_event_time.max(time);
                    if record as usize >= first_recent {
                        decoded.recent_event_time = decoded.recent_event_time.into_iter().chain(time).min();
                    }
                }
                Err(fault) => {
                    changes.truncate(earlier);
                    decoded.bad.push(BadRecord { record, reason: fault.to_string() });
                }
            }
        }
        decoded.bad.sort_by_key(|bad| bad.record);
        decoded.records = changes.iter().map(|change| records[change.envelope]).collect();
        decoded.batch = self.finish(&envelopes, &changes, partition, &decoded.records).map_err(built)?;
        Ok(decoded)
    }

    fn key_columns(&self, row: &StructArray) -> Vec<ArrayRef> {
        self.primary_key.iter().filter_map(|name| row.column_by_name(name)).cloned().collect()
    }

    fn read(
        &mut self,
        envelopes: &Envelopes,
        row: usize,
        (keys, has_moved): (Keys, bool),
        changes: &mut Vec<Change>,
        warnings: &mut Vec<String>,
    ) -> DecodeResult {
        let change = |key, is_create| Change { envelope: row, key, is_create };
        let in_before = keys.has_before.then_some((KeyPlace::Before, row));
        match envelopes.operation(row) {
            Some("c" | "r" | "u") if !keys.has_after => {
                return Err(DecodeFault::new(format_args!(
                    "`after` has no value for primary_key, {:?}",
                    self.primary_key
                )));
            }
            Some(operation @ ("c" | "r" | "u")) => {
                let has_moved = has_moved && operation == "u";
                changes.extend(in_before.filter(|_| has_moved).map(|key| change(key, false)));
                changes.push(change((KeyPlace::After, row), operation == "c" || has_moved));
            }
            Some("d") => {
                let key = self.read_key(envelopes, row, warnings).or(in_before).ok_or_else(|| {
                    DecodeFault::new(format_args!(
                        "it is a delete, and neither its key nor `before` has primary_key, {:?}",
                        self.primary_key
                    ))
                })?;
                changes.push(change(key, false));
            }
            // A delete comes before its tombstone, unless compaction has removed it.
            None if envelopes.is_tombstone(row) => {
                changes.extend(self.read_key(envelopes, row, warnings).map(|key| change(key, false)))
            }
            // A message that is no change of a row.
            Some("m") => {}
            Some(other) => {
                return Err(DecodeFault::new(format_args!("its `op` is {other:?}, which Debezium does not write")));
            }
            None => {
                return Err(DecodeFault::new(
                    "it has no `op`, so it is not Debezium's change; if a transform has taken the row out of the \
                     envelope, set envelope = \"upsert\"",
                ));
            }
        }
        Ok(())
    }

    /// Absent unless the record's key has the whole primary key.
    fn read_key(&mut self, envelopes: &Envelopes, row: usize, warnings: &mut Vec<String>) -> Option<(KeyPlace, usize)> {
        let record = &envelopes.chunk.records[envelopes.records[row] as usize];
        record.key.range()?;
        if let Some(key) = &mut self.key {
            let place = key.rows.len();
            match key.read(Part::Key, envelopes.chunk, record) {
                Ok(()) => return Some((KeyPlace::KafkaKey, place)),
                Err(_) => key.rows.truncate(place),
            }
        }
        let warning = format!(
            "primary_key, {:?}, cannot be read from the records' keys, so a tombstone deletes nothing, and a delete is \
             applied by its `before`, which has only the table's own key unless REPLICA IDENTITY is FULL; name the \
             table's own key, and write keys in the format of the values",
            self.primary_key
        );
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
        None
    }

    /// The event time of a row that arrives. A delete has one of another clock, which must not move the watermark.
    fn check_time(
        &self,
        envelopes: &Envelopes,
        change: &Change,
        batch_time: Timestamp,
    ) -> DecodeResult<Option<Timestamp>> {
        let Some(event_time) = self.event_time.as_ref().filter(|_| change.key.0 == KeyPlace::After) else {
            return Ok(None);
        };
        let micros = match event_time.column {
            Some(_) => time_in(envelopes.after, event_time, change.envelope),
            None => self.change_time(envelopes, change.envelope),
        };
        let (time, horizon) =
            (micros.map(Timestamp).ok_or_else(|| event_time.missing())?, batch_time.plus(event_time.max_future));
        if time <= horizon { Ok(Some(time)) } else { Err(event_time.too_late(time, horizon)) }
    }

    /// On the clock of the event time, as far as the record tells.
    fn change_time(&self, envelopes: &Envelopes, row: usize) -> Option<i64> {
        match &self.event_time {
            Some(event_time) if event_time.name == "_timestamp" => envelopes.kafka_time(row),
            event_time => {
                let in_before = || time_in(envelopes.before, event_time.as_ref()?, row);
                envelopes.stated_time(row).or_else(in_before).or_else(|| envelopes.kafka_time(row))
            }
        }
    }

    fn finish(
        &mut self,
        envelopes: &Envelopes,
        changes: &[Change],
        partition: &Partition,
        records: &[u32],
    ) -> Result<RecordBatch, ArrowError> {
        let keys = self.key.as_mut().map(Payload::finish_whole).transpose()?;
        let rows = UInt32Array::from_iter_values(changes.iter().map(|change| change.envelope as u32));
        let is_as_decoded = changes.len() == envelopes.records.len()
            && changes.iter().enumerate().all(|(row, change)| change.key == (KeyPlace::After, row));
        let flags = |flag: fn(&Change) -> bool| {
            Arc::new(BooleanArray::new(changes.iter().map(flag).collect(), None)) as ArrayRef
        };
        let numbers = |name| {
            Arc::new(changes.iter().map(|change| envelopes.number(name, change.envelope)).collect::<Int64Array>())
        };
        let times = |time: &dyn Fn(usize) -> Option<i64>, field: &FieldRef| {
            let times: TimestampMicrosecondArray = changes.iter().map(|change| time(change.envelope)).collect();
            Arc::new(times.with_data_type(field.data_type().clone())) as ArrayRef
        };
        let column = |(field, output): (&FieldRef, &ColumnSource)| match (*output, field.name().as_str()) {
            (ColumnSource::Metadata(Metadata::ChangeTime), _) => {
                Ok(times(&|row| envelopes.stated_time(row).or_else(|| envelopes.kafka_time(row)), field))
            }
            (ColumnSource::Metadata(part), _) => metadata::build(part, partition, envelopes.chunk, records),
            (ColumnSource::Envelope, change::IS_DELETE) => Ok(flags(|change| change.key.0 != KeyPlace::After)),
            (ColumnSource::Envelope, change::IS_CREATE) => Ok(flags(|change| change.is_create)),
            (ColumnSource::Envelope, change::POSITION) => Ok(numbers("lsn") as ArrayRef),
            (ColumnSource::Envelope, change::TRANSACTION) => Ok(numbers("txId") as ArrayRef),
            (ColumnSource::Envelope, _) => Ok(times(&|row| self.change_time(envelopes, row), field)),
            (_, name) => {
                let places = [Some(envelopes.after), Some(envelopes.before), keys.as_ref().map(AsArray::as_struct)];
                let own =
                    Vec::from_iter(places.iter().flatten().filter_map(|row| Some(row.column_by_name(name)?.as_ref())));
                match self.primary_key.iter().any(|key| key == name) {
                    _ if is_as_decoded => Ok(own[0].slice(0, changes.len())),
                    true => interleave(
                        &own,
                        &Vec::from_iter(changes.iter().map(|change| (change.key.0 as usize, change.key.1))),
                    ),
                    false => take(own[0], &rows, None),
                }
            }
        };
        let columns = self.schema.fields().iter().zip(&self.outputs).map(column).collect::<Result<_, _>>()?;
        RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(changes.len())),
        )
    }
}

/// Whether `before` and `after` have the whole primary key.
#[derive(Clone, Copy)]
struct Keys {
    has_before: bool,
    has_after: bool,
}

impl Envelopes<'_> {
    fn operation(&self, row: usize) -> Option<&str> {
        let operations = self.batch.column(3).as_string_view();
        operations.is_valid(row).then(|| operations.value(row))
    }

    /// Connect's converter may write a null inside its wrapper.
    fn is_tombstone(&self, row: usize) -> bool {
        let value = self.chunk.bytes(self.chunk.records[self.records[row] as usize].value);
        value.is_none_or(|value| value == b"null" || value.ends_with(br#""payload":null}"#))
    }

    fn number(&self, name: &str, row: usize) -> Option<i64> {
        let texts = self.source.column_by_name(name)?.as_string_view();
        texts.is_valid(row).then(|| texts.value(row).parse().ok())?
    }

    /// When the database made the change, or else when Debezium read it.
    fn stated_time(&self, row: usize) -> Option<i64> {
        let times = [self.source.column(0), self.batch.column(4)].into_iter().find(|times| times.is_valid(row))?;
        times.as_primitive::<Int64Type>().value(row).checked_mul(1000)
    }

    fn kafka_time(&self, row: usize) -> Option<i64> {
        metadata::timestamp(&self.chunk.records[self.records[row] as usize])
    }
}

/// `rows` is `before` or `after`.
fn time_in(rows: &StructArray, event_time: &EventTime, row: usize) -> Option<i64> {
    let column =
        rows.column_by_name(&event_time.name).or_else(|| rows.column_by_name(event_time.name.split('.').next()?))?;
    let times = event_time.members.iter().fold(column, |of, &member| of.as_struct().column(member));
    times.is_valid(row).then(|| times.as_primitive::<TimestampMicrosecondType>().value(row))
}

/// No setting skips it: all the table's rows would stay in the result.
fn truncated(partition: &Partition, envelopes: &Envelopes, row: usize) -> Error {
    let offset = envelopes.chunk.records[envelopes.records[row] as usize].offset;
    Error::fatal(format!(
        "the table of {partition} was truncated at offset {offset}, and its rows cannot be taken back at once"
    ))
    .remedy(
        "start a new job with an empty sink and a `start` just after the TRUNCATE; to empty a table while a job \
             follows it, use DELETE",
    )
}
