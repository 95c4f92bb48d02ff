//! Reads the keys or the values of records in one format.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use tranche_common::Result;
use tranche_common::job::Encoding;
use tranche_kafka::{Chunk, Record};

use super::column::Column;
use super::fault::{DecodeFault, DecodeResult};
use super::field_match::FieldMatch;
use super::format::{Reader, ResolvedFormat};
use super::part::{Part, RawPayload};
use super::payload_format::PayloadFormat;
use super::subjects::{PayloadType, Subjects};
use crate::limits::MAX_RECORD_BYTES;
use crate::schema::parse_schema;

/// What every [`Payload`] of a source's keys, or of its values, is made from.
pub(super) struct ResolvedPayload {
    pub(super) format: Arc<PayloadFormat>,
    resolved: ResolvedFormat,
}

impl ResolvedPayload {
    /// Works out the columns from the job file, a schema file or a registry.
    pub(super) async fn new(encoding: &Encoding, subjects: &mut Subjects<'_>) -> Result<Self> {
        let declared =
            encoding.schema.as_deref().map(parse_schema).transpose().map_err(|error| error.context("schema"))?;
        let declared = declared.map(|schema| PayloadType::of(DataType::Struct(schema.fields().clone())));
        let (spec, whole, resolved) = ResolvedFormat::resolve(encoding, declared, subjects).await?;
        Ok(Self { format: Arc::new(PayloadFormat::new(spec, whole, encoding, subjects)), resolved })
    }
}

pub(super) struct Payload {
    /// A struct of the columns that are decoded.
    pub(super) rows: Column,
    pub(super) format: Arc<PayloadFormat>,
    reader: Reader,
    /// Whether records of the chunk at hand may name their schema in a header.
    has_id_headers: bool,
}

impl Payload {
    /// `decoded` are rising indices into `format.fields`.
    pub(super) fn new(resolved: &ResolvedPayload, decoded: &[usize]) -> Self {
        Self::of_fields(resolved, decoded, decoded.iter().map(|&index| resolved.format.fields[index].clone()).collect())
    }

    /// A format that names its fields may be given other `fields` than those at `decoded`.
    pub(super) fn of_fields(
        ResolvedPayload { format, resolved }: &ResolvedPayload,
        decoded: &[usize],
        fields: Fields,
    ) -> Self {
        let mut rows = Column::of_rows(fields, format.epoch_unit);
        rows.each_leaf(&mut |column| {
            if let Some(&unit) = format.column_units.get(&column.path) {
                column.set_own_unit(unit);
            }
        });
        let reader = resolved.reader(format, decoded, &mut rows);
        Self { rows, format: format.clone(), reader, has_id_headers: false }
    }

    pub(super) fn of_every_column(resolved: &ResolvedPayload) -> Self {
        Self::new(resolved, &Vec::from_iter(0..resolved.format.fields.len()))
    }

    /// Does all the waiting that the chunk needs, so that [`Self::read`] does none.
    pub(super) async fn prepare(&mut self, topic: &str, chunk: &Chunk) -> Result<()> {
        self.rows.reserve(chunk.records.len());
        let part = self.format.part;
        let heeds_ids = self.format.writers.is_some() || self.format.spec.always_reads_id_headers;
        let has_id_headers = heeds_ids && part.may_have_id_headers(chunk);
        self.has_id_headers = has_id_headers;
        if self.format.writers.is_none() {
            return Ok(());
        }
        let (subject, records) = (part.subject(topic), chunk.records.iter());
        let raw = records.filter_map(move |record| raw(part, has_id_headers, chunk, record).ok()?);
        self.reader.prepare(raw, &subject, &self.rows).await
    }

    /// Adds one row, which is null if the payload is; a value that is a JSON array adds one for each item. After a
    /// fault, the caller truncates the rows.
    #[inline]
    pub(super) fn read(&mut self, part: Part, chunk: &Chunk, record: &Record) -> DecodeResult {
        let rows = &mut self.rows;
        let Some(raw @ RawPayload { bytes, .. }) = raw(part, self.has_id_headers, chunk, record)? else {
            rows.push_null();
            return Ok(());
        };
        if bytes.len() > MAX_RECORD_BYTES {
            let (size, limit) = (bytes.len(), MAX_RECORD_BYTES >> 20);
            return Err(DecodeFault::new(format_args!("it has {size} bytes, more than the limit of {limit} MiB")));
        }
        self.reader.read(raw, rows)
    }

    /// Shows the format the values of a group of the chunk's records. Gives whether [`Self::read_run`] may be called.
    pub(super) fn survey(&mut self, chunk: &Chunk, group: &[Record]) -> bool {
        let range = |record: &Record| record.value.range().filter(|range| range.len() <= MAX_RECORD_BYTES);
        let values = group.iter().map(|record| range(record).unwrap_or_default());
        !self.has_id_headers && self.reader.survey(&chunk.data, values, &self.rows)
    }

    /// Adds a row for each record in a run of the group, up to one that needs [`Self::read`]. Gives how many.
    ///
    /// # Safety
    /// The last [`Self::survey`] must have given true, for this same chunk.
    pub(super) unsafe fn read_run(&mut self, chunk: &Chunk, run: Range<usize>) -> usize {
        // SAFETY: the caller keeps the same rule.
        unsafe { self.reader.read_run(&chunk.data, run, &mut self.rows) }
    }

    /// How the fields of a record of the chunk at hand meet the columns, if its format names them.
    pub(super) fn field_match(&mut self, chunk: &Chunk, record: &Record) -> Option<Arc<FieldMatch>> {
        let raw = raw(self.format.part, self.has_id_headers, chunk, record).ok()??;
        self.reader.field_match(raw, &self.rows)
    }

    /// How the fields of the schema file meet the columns, if every record is read with that file.
    pub(super) fn field_match_of_file(&self) -> Option<&FieldMatch> {
        self.reader.field_match_of_file().filter(|_| self.format.writers.is_none())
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
fn raw<'a>(
    part: Part,
    has_id_headers: bool,
    chunk: &'a Chunk,
    record: &Record,
) -> DecodeResult<Option<RawPayload<'a>>> {
    let Some(bytes) = part.bytes(chunk, record) else { return Ok(None) };
    Ok(Some(RawPayload { bytes, id_header: if has_id_headers { part.id_in_header(chunk, record)? } else { None } }))
}
