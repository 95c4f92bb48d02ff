//! Reads the keys or the values of records in one format.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::error::ArrowError;
use tranche_common::Result;
use tranche_kafka::{Chunk, Record};

use super::avro::AvroReader;
use super::column::Column;
use super::csv::CsvReader;
use super::fault::{Attempt, Fault};
use super::format::{PayloadFormat, Syntax};
use super::json::JsonRecords;
use super::part::{Part, Sent};
use super::protobuf::ProtobufReader;
use super::survey::Survey;
use crate::limits::MAX_RECORD_BYTES;

pub(super) struct Payload {
    /// A struct of the columns that are decoded.
    pub(super) rows: Column,
    pub(super) format: Arc<PayloadFormat>,
    reader: Reader,
    /// Of the chunk at hand.
    has_id_headers: bool,
}

enum Reader {
    Plain,
    Integer(usize),
    Json(Box<JsonRecords>),
    Csv(Box<CsvReader>),
    Avro(Box<AvroReader>),
    Protobuf(Box<ProtobufReader>),
}

impl Payload {
    /// `decoded` are rising indices into `format.fields`.
    pub(super) fn new(format: &Arc<PayloadFormat>, decoded: &[usize]) -> Self {
        let mut rows =
            Column::of_rows(decoded.iter().map(|&index| format.fields[index].clone()).collect(), format.epoch_unit);
        rows.each_leaf(&mut |column| {
            if let Some(&unit) = format.column_units.get(&column.path) {
                column.set_own_unit(unit);
            }
        });
        let reader = match &format.syntax {
            Syntax::Plain => Reader::Plain,
            Syntax::Integer(width) => Reader::Integer(*width),
            Syntax::Json => Reader::Json(JsonRecords::new(format, &mut rows).into()),
            Syntax::Csv { delimiter } => Reader::Csv(CsvReader::new(*delimiter, &format.fields, decoded).into()),
            Syntax::Avro { pinned, is_always_framed } => {
                Reader::Avro(AvroReader::new(format, pinned.clone(), *is_always_framed, &rows).into())
            }
            Syntax::Protobuf(pinned) => {
                Reader::Protobuf(ProtobufReader::new(pinned.clone(), format.writers.clone(), &rows).into())
            }
        };
        Self { rows, format: format.clone(), reader, has_id_headers: false }
    }

    pub(super) fn of_every_column(format: &Arc<PayloadFormat>) -> Self {
        Self::new(format, &Vec::from_iter(0..format.fields.len()))
    }

    /// Does all the waiting that the chunk needs, so that [`Self::read`] does none.
    pub(super) async fn prepare(&mut self, topic: &str, chunk: &Chunk) -> Result<()> {
        self.rows.reserve(chunk.records.len());
        let part = self.format.part;
        // With no registry, a header still says which message of a schema file a record is.
        let heeds_ids = self.format.writers.is_some() || matches!(self.reader, Reader::Protobuf(_));
        let has_id_headers = heeds_ids && part.may_have_id_headers(chunk);
        self.has_id_headers = has_id_headers;
        if self.format.writers.is_none() {
            return Ok(());
        }
        let (subject, records) = (part.subject(topic), chunk.records.iter());
        let sent = records.filter_map(move |record| sent(part, has_id_headers, chunk, record).ok()?);
        match &mut self.reader {
            Reader::Plain | Reader::Integer(_) | Reader::Csv(_) => Ok(()),
            Reader::Json(reader) => reader.prepare(sent, &subject).await,
            Reader::Avro(reader) => reader.prepare(sent, &subject, &self.rows).await,
            Reader::Protobuf(reader) => reader.prepare(sent, &subject).await,
        }
    }

    /// Adds one row, which is null if the payload is; a value that is a JSON array adds one for each item. After a
    /// fault, the caller truncates the rows.
    #[inline]
    pub(super) fn read(&mut self, part: Part, chunk: &Chunk, record: &Record) -> Attempt {
        let rows = &mut self.rows;
        let Some(sent @ Sent { bytes, .. }) = sent(part, self.has_id_headers, chunk, record)? else {
            rows.push_null();
            return Ok(());
        };
        if bytes.len() > MAX_RECORD_BYTES {
            let (size, limit) = (bytes.len(), MAX_RECORD_BYTES >> 20);
            return Err(Fault::new(format_args!("it has {size} bytes, more than the limit of {limit} MiB")));
        }
        match &mut self.reader {
            Reader::Plain => rows.children[0].push_bytes(bytes).map(|()| rows.end_struct()),
            Reader::Integer(width) => {
                rows.children[0].push_integer(integer(bytes, *width)?).map(|()| rows.end_struct())
            }
            Reader::Json(reader) => reader.read(sent, rows),
            Reader::Csv(reader) => reader.read(bytes, rows),
            Reader::Avro(reader) => reader.read(sent, rows),
            Reader::Protobuf(reader) => reader.read(sent, rows),
        }
    }

    /// How the fields of a record of the chunk at hand meet the columns, if its format names them.
    pub(super) fn survey(&mut self, chunk: &Chunk, record: &Record) -> Option<Arc<Survey>> {
        let sent = sent(self.format.part, self.has_id_headers, chunk, record).ok()??;
        match &mut self.reader {
            Reader::Plain | Reader::Integer(_) | Reader::Csv(_) => None,
            Reader::Json(_) => JsonRecords::survey(sent, &self.rows).map(Arc::new),
            Reader::Avro(reader) => reader.survey(sent),
            Reader::Protobuf(reader) => reader.survey(sent, &self.rows),
        }
    }

    /// The same for the schema file, if every record is read with it.
    pub(super) fn survey_of_file(&self) -> Option<&Survey> {
        match &self.reader {
            _ if self.format.writers.is_some() => None,
            Reader::Avro(reader) => reader.survey_of_file(),
            Reader::Protobuf(reader) => reader.survey_of_file(),
            _ => None,
        }
    }

    pub(super) fn finish_columns(&mut self) -> Result<Vec<ArrayRef>, ArrowError> {
        Ok(self.rows.finish()?.as_struct().columns().to_vec())
    }

    /// The rows as one column of [`PayloadFormat::whole_type`].
    pub(super) fn finish_whole(&mut self) -> Result<ArrayRef, ArrowError> {
        let rows = self.rows.finish()?;
        Ok(if self.format.is_bare { rows.as_struct().column(0).clone() } else { rows })
    }
}

#[inline(always)]
fn sent<'a>(part: Part, has_id_headers: bool, chunk: &'a Chunk, record: &Record) -> Attempt<Option<Sent<'a>>> {
    let Some(bytes) = part.bytes(chunk, record) else { return Ok(None) };
    Ok(Some(Sent { bytes, header: if has_id_headers { part.id_in_header(chunk, record)? } else { None } }))
}

fn integer(bytes: &[u8], width: usize) -> Attempt<i64> {
    if bytes.len() == width {
        return Ok(bytes.iter().fold(i64::from(bytes[0] as i8 >> 7), |sum, &byte| sum << 8 | i64::from(byte)));
    }
    let other = match bytes.len() {
        8 => "long",
        4 => "int",
        _ => "text",
    };
    let fault = Fault::new(format_args!("expected an integer of {width} bytes, found {} bytes", bytes.len()));
    Err(fault.hint(format_args!("it may need key = {{ format = \"{other}\" }}")))
}
