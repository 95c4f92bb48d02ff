//! Avro records, alone or in a registry's framing. Each is read with its writer's schema into the pinned columns.
//!
//! `arrow-avro` cannot take back a record that fails half way, and so cannot spare that record's neighbours.

mod columns;
mod defaults;
mod parser;
mod plan;
mod scalar_bytes;
mod schema;
mod single_object;
mod wire;

use std::sync::Arc;

use plan::{AvroPlanner, AvroStep};
use schema::Schema;
use tranche_common::Result;
use tranche_common::job::Encoding;
use wire::Datum;

use super::contract::Format;
use super::keys;
use crate::decode::column::Column;
use crate::decode::fault::{DecodeFault, DecodeResult};
use crate::decode::field_match::FieldMatch;
use crate::decode::format_spec::FormatSpec;
use crate::decode::part::RawPayload;
use crate::decode::payload_format::PayloadFormat;
use crate::decode::subjects::{PayloadType, Subjects};
use crate::decode::writer_schemas::WriterSchemas;
use crate::excerpt::excerpt;
use crate::registry::{Registered, SchemaId};

pub(crate) const NAME: &str = "avro";
const SCHEMA_TYPE: &str = "AVRO";

pub(in crate::decode) struct AvroSchema {
    /// From the file or the subject. The job's own column list can stand in for the subject's.
    pinned: Option<Arc<Schema>>,
    is_always_framed: bool,
}

pub(in crate::decode) struct AvroReader {
    format: Arc<PayloadFormat>,
    pinned: Option<Arc<Schema>>,
    /// The schema file's, unless every record is framed.
    unframed: Option<Plan>,
    /// What the schema file's records start with in single-object encoding.
    single_object: [u8; 10],
    writers: Option<WriterSchemas<Plan>>,
}

struct Plan {
    writer: Arc<Schema>,
    step: AvroStep,
    field_match: Arc<FieldMatch>,
}

impl Plan {
    fn new(writer: Arc<Schema>, pinned: Option<&Arc<Schema>>, format: &PayloadFormat, rows: &Column) -> Self {
        let mut planner = AvroPlanner { writer: &writer, pinned, format, field_match: FieldMatch::default() };
        Self { step: planner.rows(rows), field_match: planner.field_match.into(), writer }
    }
}

impl Format for AvroReader {
    const SPEC: FormatSpec =
        FormatSpec { schema_type: Some(SCHEMA_TYPE), ..FormatSpec::new(NAME, keys::require_file_or_registry) };

    type Resolved = AvroSchema;

    async fn resolve(
        encoding: &Encoding,
        declared: Option<PayloadType>,
        subjects: &mut Subjects<'_>,
    ) -> Result<(PayloadType, AvroSchema)> {
        let (schema, rules) = match (&encoding.schema_file, &declared) {
            (Some(path), _) => (Schema::from_file(path)?, None),
            (None, Some(declared)) if subjects.client.is_some() => {
                // Aliases and defaults still come from the subject, if there is one.
                let found = subjects.find(None).await?.filter(|(found, _)| found.schema_type == SCHEMA_TYPE);
                let pinned = found.map(|(found, _)| Schema::from_registry(&found)).transpose()?.map(Arc::new);
                return Ok((declared.clone(), AvroSchema { pinned, is_always_framed: true }));
            }
            (None, _) => {
                let (found, rules) = subjects.require(SCHEMA_TYPE).await?;
                (Schema::from_registry(&found)?, Some(rules))
            }
        };
        // Unframed Avro can start with a zero byte too, so only the subject makes framing certain.
        let is_always_framed = encoding.schema_file.is_none() || subjects.find(schema.full_name()).await?.is_some();
        let whole = declared.map_or_else(|| subjects.derive(rules, |rules| schema.column_type(rules)), Ok)?;
        Ok((whole, AvroSchema { pinned: Some(Arc::new(schema)), is_always_framed }))
    }

    fn new(resolved: &AvroSchema, format: &Arc<PayloadFormat>, _: &[usize], rows: &mut Column) -> Self {
        let AvroSchema { pinned, is_always_framed } = resolved;
        let file = pinned.as_ref().filter(|_| !is_always_framed);
        Self {
            format: format.clone(),
            unframed: file.map(|schema| Plan::new(schema.clone(), Some(schema), format, rows)),
            single_object: file.map(|schema| single_object::header(schema)).unwrap_or_default(),
            pinned: pinned.clone(),
            writers: format.writers.clone().map(WriterSchemas::new),
        }
    }

    async fn prepare<'a>(
        &mut self,
        raw: impl Iterator<Item = RawPayload<'a>>,
        subject: &str,
        rows: &Column,
    ) -> Result<()> {
        let Self { format, pinned, unframed, writers: Some(writers), .. } = self else { return Ok(()) };
        let ids = writers.unknown_ids(raw.filter_map(|raw| Some(framing(raw, unframed.as_ref())?.0)));
        let plan =
            |writer: &Registered| Ok(Plan::new(Schema::from_registry(writer)?.into(), pinned.as_ref(), format, rows));
        writers.learn(ids, subject, plan).await
    }

    #[inline]
    fn read(&mut self, raw: RawPayload<'_>, rows: &mut Column) -> DecodeResult {
        if let Some(writers) = &mut self.writers
            && let Some((id, body)) = framing(raw, self.unframed.as_ref())
        {
            let plan = writers.plan(id)?;
            return Datum::read_whole(body, &plan.writer, &plan.step, rows);
        }
        let (record, has_marker) = (raw.bytes, || raw.bytes.starts_with(&single_object::MARKER));
        let Some(plan) = &self.unframed else {
            let fault =
                DecodeFault::new(format_args!("expected a zero byte and a schema's id, found {}", excerpt(record)));
            let kind = if has_marker() { "Avro's single-object encoding" } else { "Avro that no registry framed" };
            return Err(fault.hint(format_args!("{kind} needs schema_file")));
        };
        let body = record.strip_prefix(&self.single_object).unwrap_or(record);
        Datum::read_whole(body, &plan.writer, &plan.step, rows).map_err(|fault| match body {
            [0, 0, _, _, _, ..] if self.writers.is_none() => {
                fault.hint("it may start with a schema's id, which needs [registry]")
            }
            [b'O', b'b', b'j', 1, ..] => fault.hint("it is a whole Avro file, not one record"),
            _ if has_marker() && body.len() == record.len() => fault
                .hint("it may be in single-object encoding, with the fingerprint of a schema other than schema_file"),
            _ => fault,
        })
    }

    fn field_match(&mut self, raw: RawPayload<'_>, _: &Column) -> Option<Arc<FieldMatch>> {
        match (&mut self.writers, framing(raw, self.unframed.as_ref())) {
            (Some(writers), Some((id, _))) => Some(writers.plan(id).ok()?.field_match.clone()),
            _ => Some(self.unframed.as_ref()?.field_match.clone()),
        }
    }

    fn field_match_of_file(&self) -> Option<&FieldMatch> {
        Some(&self.unframed.as_ref()?.field_match)
    }
}

/// The record's id and body, unless it only looks framed and is a whole record of the schema file.
#[inline]
fn framing<'a>(raw: RawPayload<'a>, unframed: Option<&Plan>) -> Option<(SchemaId, &'a [u8])> {
    match raw.header() {
        Some((id, _)) => Some((id, raw.bytes)),
        None => raw.frame().filter(|_| !unframed.is_some_and(|plan| Datum::is_whole(raw.bytes, &plan.writer))),
    }
}
