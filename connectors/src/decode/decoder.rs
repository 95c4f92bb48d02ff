//! A chunk's records to one batch: in runs where their format can, and else one by one.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use futures::future::BoxFuture;
use tranche_common::job::Metadata;
use tranche_common::{Error, Partition, Result, Timestamp};
use tranche_kafka::{Chunk, Record};

use super::column::Column;
use super::debezium::Debezium;
use super::event_time::{EventTime, EventTimes};
use super::fault::{DecodeFault, DecodeResult};
use super::format::GROUP_RECORDS;
use super::part::Part;
use super::payload::Payload;
use super::{metadata, warnings};
use crate::limits::MAX_RECORD_BYTES;

/// The fewest records that a run is asked for.
const LEAST_REACH: usize = 8;

/// What one chunk gave. A tombstone that was skipped, or an empty JSON array, is in neither `records` nor `bad`.
#[derive(Debug)]
pub struct Decoded {
    pub batch: RecordBatch,
    /// Each row's index in `chunk.records`. It never falls, and repeats for the rows of a JSON array.
    pub records: Vec<u32>,
    pub bad: Vec<BadRecord>,
    /// Over the rows of `batch`.
    pub max_event_time: Option<Timestamp>,
    /// The least event time among the last [`tranche_common::TaskReport::RECENT_RECORDS`] records.
    pub recent_event_time: Option<Timestamp>,
    /// Sentences that name the source, a column that is plainly misread, the cause and the remedy. A warning that is
    /// true of a later chunk comes again, in the same words.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecord {
    /// An index into `chunk.records`.
    pub record: u32,
    pub reason: String,
}

/// Made by [`crate::SourceFormat::decoder`]. It learns field orders and writers' schemas, so keep it from batch to
/// batch.
pub struct Decoder {
    schema: SchemaRef,
    outputs: Vec<ColumnSource>,
    value: Payload,
    /// Only if the key has a format and is read.
    key: Option<Payload>,
    keeps_tombstones: bool,
    event_time: Option<EventTime>,
    /// Each record is the one row of its Kafka key.
    is_upsert: bool,
    /// Present if the value's columns are those of Debezium's envelope.
    debezium: Option<Box<Debezium>>,
}

/// Where a column comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ColumnSource {
    /// By its place among the value's columns.
    Value(usize),
    DecodedKey,
    Metadata(Metadata),
    Tombstone,
    /// Only [`Debezium`] gives it.
    Envelope,
}

pub(super) fn unbuilt(partition: &Partition, error: &ArrowError) -> Error {
    Error::bug(format!("cannot build a batch from {partition}: {error}"))
}

impl Decoder {
    pub(super) fn new(
        schema: SchemaRef,
        outputs: Vec<ColumnSource>,
        value: Payload,
        key: Option<Payload>,
        keeps_tombstones: bool,
        event_time: Option<EventTime>,
    ) -> Self {
        Self { schema, outputs, value, key, keeps_tombstones, event_time, is_upsert: false, debezium: None }
    }

    pub(super) fn of_upserts(self) -> Self {
        Self { is_upsert: true, ..self }
    }

    pub(super) fn of_envelopes(self, debezium: Debezium) -> Self {
        Self { debezium: Some(Box::new(debezium)), ..self }
    }

    /// The columns that were asked for, in that order.
    pub fn schema(&self) -> SchemaRef {
        self.debezium.as_ref().map_or(&self.schema, |debezium| &debezium.schema).clone()
    }

    /// Waits only if a record names a schema that must be fetched. An error is never about one record: the same
    /// chunk may be decoded again.
    pub fn decode<'a>(
        &'a mut self,
        partition: &'a Partition,
        chunk: &'a Chunk,
        batch_time: Timestamp,
    ) -> BoxFuture<'a, Result<Decoded>> {
        Box::pin(async move {
            self.value.prepare(&partition.topic, chunk).await?;
            if let Some(key) = &mut self.key {
                key.prepare(&partition.topic, chunk).await?;
            }
            let decoded =
                self.decode_prepared(partition, chunk, batch_time).map_err(|error| unbuilt(partition, &error))?;
            match &mut self.debezium {
                Some(debezium) => debezium.open(decoded, partition, chunk, batch_time).await,
                None => Ok(decoded),
            }
        })
    }

    fn decode_prepared(
        &mut self,
        partition: &Partition,
        chunk: &Chunk,
        batch_time: Timestamp,
    ) -> Result<Decoded, ArrowError> {
        let horizon = self.event_time.as_ref().map_or(Timestamp::MAX, |time| batch_time.plus(time.max_future));
        let (mut records, mut bad, mut warnings) =
            (Vec::with_capacity(chunk.records.len()), Vec::new(), BTreeSet::new());
        let mut times = EventTimes::new(chunk);
        for (first, group) in (0..).step_by(GROUP_RECORDS).zip(chunk.records.chunks(GROUP_RECORDS)) {
            let has_runs = self.value.survey(chunk, group);
            let (mut place, mut reach) = (0, GROUP_RECORDS);
            while place < group.len() {
                if has_runs {
                    let end = group.len().min(place + reach);
                    // SAFETY: the survey of this chunk has just given true.
                    let count = unsafe { self.value.read_run(chunk, place..end) };
                    let count = self.complete_run(
                        chunk,
                        first + place..first + place + count,
                        &mut records,
                        &mut times,
                        horizon,
                    );
                    // What a run has done beyond a bad record is done again, so runs are short where those are common.
                    (place, reach) = (place + count, 2 * count + LEAST_REACH);
                    if place == end {
                        continue;
                    }
                }
                let (index, record) = (first + place, &group[place]);
                place += 1;
                if record.value.range().is_none() && !self.keeps_tombstones {
                    continue;
                }
                match self.read(chunk, record, (index as u32, &mut records), horizon) {
                    Ok(time) => times.note(index, time),
                    Err(fault) => {
                        let reason = self.reject(chunk, record, fault, records.len(), &mut warnings);
                        bad.push(BadRecord { record: index as u32, reason });
                    }
                }
            }
        }
        self.payloads().for_each(|payload| warnings::warn(payload, chunk, &records, &mut warnings));
        if self.is_upsert {
            warnings.extend(warnings::unread_deletes(&mut self.value, chunk));
        }
        let warnings = warnings.iter().map(|warning| format!("source {}: {warning}", partition.source)).collect();
        Ok(Decoded {
            batch: self.finish(partition, chunk, &records)?,
            records,
            bad,
            max_event_time: times.max,
            recent_event_time: times.recent,
            warnings,
        })
    }

    /// Does for a run of records, whose values have their rows, the rest of what [`Self::read`] does. It takes back
    /// the rows from the first bad record on, and gives how many stay.
    fn complete_run(
        &mut self,
        chunk: &Chunk,
        run: Range<usize>,
        records: &mut Vec<u32>,
        times: &mut EventTimes,
        horizon: Timestamp,
    ) -> usize {
        let mut end = run.end;
        if self.is_upsert || self.key.is_some() || self.event_time.is_some() {
            for (index, row) in run.clone().zip(records.len()..) {
                let record = &chunk.records[index];
                if (!self.is_upsert || record.key.range().is_some())
                    && self.read_key(chunk, record).is_ok()
                    && let Ok(time) = self.event_time(record, |column| column.word(row), horizon)
                {
                    times.note(index, time);
                } else {
                    self.payloads().for_each(|payload| payload.rows.truncate(row));
                    end = index;
                    break;
                }
            }
        }
        records.extend(run.start as u32..end as u32);
        end - run.start
    }

    /// Adds the record's rows, and its `index` to `records` for each. Gives its newest event time.
    #[inline]
    fn read(
        &mut self,
        chunk: &Chunk,
        record: &Record,
        (index, records): (u32, &mut Vec<u32>),
        horizon: Timestamp,
    ) -> DecodeResult<Option<Timestamp>> {
        self.value.read(Part::Value, chunk, record)?;
        if self.is_upsert && record.key.range().is_none() {
            return Err(DecodeFault::new(
                "it has no key, and with envelope = \"upsert\" the key says which row it replaces",
            ));
        }
        if self.value.rows.len() != records.len() + 1 {
            if self.is_upsert {
                return Err(DecodeFault::new("it is an array, and with envelope = \"upsert\" a key has one row"));
            }
            let newest = self.read_events(chunk, record, records.len(), horizon)?;
            records.resize(self.value.rows.len(), index);
            return Ok(newest);
        }
        self.read_key(chunk, record)?;
        let time = self.event_time(record, Column::last_word, horizon)?;
        records.push(index);
        Ok(time)
    }

    /// Completes the rows from `first` on, which came from one JSON array.
    #[inline(never)]
    fn read_events(
        &mut self,
        chunk: &Chunk,
        record: &Record,
        first: usize,
        horizon: Timestamp,
    ) -> DecodeResult<Option<Timestamp>> {
        let (rows, mut newest) = (first..self.value.rows.len(), None);
        let is_read = |part| self.outputs.contains(&ColumnSource::Metadata(part));
        let copied =
            [(record.key, self.key.is_some() || is_read(Metadata::Key)), (record.headers, is_read(Metadata::Headers))];
        let copied_bytes: usize =
            copied.iter().filter(|(_, is_read)| *is_read).map(|(span, _)| span.length.max(0) as usize).sum();
        if rows.len() * copied_bytes > MAX_RECORD_BYTES {
            let (count, limit) = (rows.len(), MAX_RECORD_BYTES >> 20);
            return Err(DecodeFault::new(format_args!(
                "its key and headers, copied to {count} rows, pass the limit of {limit} MiB"
            )));
        }
        for row in rows {
            self.read_key(chunk, record)?;
            newest = newest.max(self.event_time(record, |column| column.word(row), horizon)?);
        }
        Ok(newest)
    }

    #[inline(always)]
    fn read_key(&mut self, chunk: &Chunk, record: &Record) -> DecodeResult {
        let Some(key) = &mut self.key else { return Ok(()) };
        key.read(Part::Key, chunk, record).map_err(|fault| fault.within("_key"))
    }

    /// `row` picks the value from a column.
    #[inline(always)]
    fn event_time(
        &self,
        record: &Record,
        row: impl Fn(&Column) -> Option<i64>,
        horizon: Timestamp,
    ) -> DecodeResult<Option<Timestamp>> {
        let Some(event_time) = &self.event_time else { return Ok(None) };
        let micros = match event_time.column {
            Some(column) => row(event_time
                .members
                .iter()
                .fold(&self.value.rows.children[column], |of, &member| &of.children[member])),
            None => metadata::timestamp(record),
        };
        match micros.map(Timestamp) {
            Some(time) if time <= horizon => Ok(Some(time)),
            // A tombstone has no columns to hold a time, and was asked for all the same.
            None if record.value.range().is_none() => Ok(None),
            None => Err(event_time.missing()),
            Some(time) => Err(event_time.too_late(time, horizon)),
        }
    }

    /// Takes back all but the first `rows` rows, and gives the bad record's reason.
    #[cold]
    fn reject(
        &mut self,
        chunk: &Chunk,
        record: &Record,
        mut fault: DecodeFault,
        rows: usize,
        warnings: &mut BTreeSet<String>,
    ) -> String {
        for payload in self.payloads() {
            payload.rows.truncate(rows);
            let causes =
                if fault.is_missing() { warnings::explain_missing(payload, chunk, record) } else { Vec::new() };
            if let Some(cause) = causes.first() {
                fault = fault.hint(cause);
            }
            warnings.extend(causes);
        }
        fault.to_string()
    }

    fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        std::iter::once(&mut self.value).chain(&mut self.key)
    }

    fn finish(&mut self, partition: &Partition, chunk: &Chunk, records: &[u32]) -> Result<RecordBatch, ArrowError> {
        let values = self.value.finish_columns()?;
        let key = self.key.as_mut().map(Payload::finish_whole).transpose()?;
        let columns = self.outputs.iter().map(|output| match *output {
            ColumnSource::Value(column) => Ok(values[column].clone()),
            ColumnSource::DecodedKey => Ok(key.clone().expect("a key that is read is decoded")),
            ColumnSource::Metadata(part) => metadata::build(part, partition, chunk, records),
            ColumnSource::Tombstone => Ok(metadata::tombstones(chunk, records)),
            ColumnSource::Envelope => Err(ArrowError::InvalidArgumentError("an envelope was not opened".to_owned())),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_, _>>()?, &options)
    }
}
