//! Reads the keys or the values of records in one format.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::error::ArrowError;
use tranche_common::Result;
use tranche_kafka::Chunk;

use super::avro::AvroReader;
use super::column::Column;
use super::csv::CsvReader;
use super::fault::{Attempt, Fault};
use super::format::{PayloadFormat, Syntax};
use super::json::JsonReader;
use super::protobuf::ProtobufReader;
use super::writers::{Part, Writers, payloads};
use crate::limits::MAX_RECORD_BYTES;
use crate::registry::unframe;

pub(super) struct Payload {
    /// A struct of the columns that are decoded.
    pub(super) rows: Column,
    is_bare: bool,
    reader: Reader,
}

enum Reader {
    Plain,
    /// JSON needs no writer's schema. Its id is only checked to exist.
    Json(JsonReader, Option<Writers<()>>),
    Csv(Box<CsvReader>),
    Avro(AvroReader),
    Protobuf(ProtobufReader),
}

impl Payload {
    /// `decoded` are rising indices into `format.fields`.
    pub(super) fn new(format: &Arc<PayloadFormat>, decoded: &[usize]) -> Self {
        let rows =
            Column::of_rows(decoded.iter().map(|&index| format.fields[index].clone()).collect(), format.epoch_unit);
        let writers = format.writers.clone();
        let reader = match &format.syntax {
            Syntax::Plain => Reader::Plain,
            Syntax::Json => Reader::Json(JsonReader::new(&rows), writers.map(Writers::new)),
            Syntax::Csv { delimiter } => Reader::Csv(Box::new(CsvReader::new(*delimiter, &format.fields, decoded))),
            Syntax::Avro { pinned, is_always_framed } => {
                Reader::Avro(AvroReader::new(pinned.clone(), *is_always_framed, writers, format.is_bare, &rows))
            }
            Syntax::Protobuf(pinned) => Reader::Protobuf(ProtobufReader::new(pinned.clone(), writers, &rows)),
        };
        Self { rows, is_bare: format.is_bare, reader }
    }

    /// Does all the waiting that the chunk needs, so that [`Self::read`] does none.
    pub(super) async fn prepare(&mut self, chunk: &Chunk, part: Part) -> Result<()> {
        self.rows.reserve(chunk.records.len());
        match &mut self.reader {
            Reader::Plain | Reader::Csv(_) | Reader::Json(_, None) => Ok(()),
            Reader::Json(_, Some(writers)) => {
                let ids = writers.unknown_ids(payloads(chunk, part));
                writers.learn(ids, |_| Ok(())).await
            }
            Reader::Avro(reader) => reader.prepare(chunk, part, &self.rows).await,
            Reader::Protobuf(reader) => reader.prepare(chunk, part).await,
        }
    }

    /// Adds one row, which is null if the payload is. After a fault, the caller truncates the rows.
    #[inline]
    pub(super) fn read(&mut self, payload: Option<&[u8]>) -> Attempt {
        let rows = &mut self.rows;
        let Some(bytes) = payload else {
            rows.push_null();
            return Ok(());
        };
        if bytes.len() > MAX_RECORD_BYTES {
            let (size, limit) = (bytes.len(), MAX_RECORD_BYTES >> 20);
            return Err(Fault::new(format_args!("it has {size} bytes, more than the limit of {limit} MiB")));
        }
        match &mut self.reader {
            Reader::Plain => rows.children[0].push_bytes(bytes).map(|()| rows.end_struct()),
            // No JSON text starts with a zero byte, so a frame is recognised with or without a registry.
            Reader::Json(reader, writers) => match (unframe(bytes), writers) {
                (None, _) => reader.read(bytes, rows),
                (Some((id, body)), Some(writers)) => writers.plan(id).and_then(|()| reader.read(body, rows)),
                (Some((_, body)), None) => reader.read(body, rows),
            },
            Reader::Csv(reader) => reader.read(bytes, rows),
            Reader::Avro(reader) => reader.read(bytes, rows),
            Reader::Protobuf(reader) => reader.read(bytes, rows),
        }
    }

    pub(super) fn finish_columns(&mut self) -> Result<Vec<ArrayRef>, ArrowError> {
        Ok(self.rows.finish()?.as_struct().columns().to_vec())
    }

    /// The rows as one column of [`PayloadFormat::whole_type`].
    pub(super) fn finish_whole(&mut self) -> Result<ArrayRef, ArrowError> {
        let rows = self.rows.finish()?;
        Ok(if self.is_bare { rows.as_struct().column(0).clone() } else { rows })
    }
}
