//! Avro records, alone or in a registry's framing. Each is read with its writer's schema into the pinned columns.
//!
//! `arrow-avro` cannot take back a record that fails half way, and so cannot spare that record's neighbours.

mod columns;
mod defaults;
mod parser;
mod plan;
mod schema;
mod single_object;
mod wire;

use std::sync::Arc;

use plan::{Planner, Step};
pub(super) use schema::Schema;
use tranche_common::Result;
use wire::Datum;

use super::column::Column;
use super::fault::{Attempt, Fault, excerpt};
use super::format::PayloadFormat;
use super::part::Sent;
use super::survey::Survey;
use super::writers::Writers;
use crate::registry::{Registered, SchemaId};

pub(super) struct AvroReader {
    format: Arc<PayloadFormat>,
    pinned: Option<Arc<Schema>>,
    /// The schema file's, unless every record is framed.
    unframed: Option<Plan>,
    /// What the schema file's records start with in single-object encoding.
    single_object: [u8; 10],
    writers: Option<Writers<Plan>>,
}

struct Plan {
    writer: Arc<Schema>,
    step: Step,
    survey: Arc<Survey>,
}

impl Plan {
    fn new(writer: Arc<Schema>, pinned: Option<&Arc<Schema>>, format: &PayloadFormat, rows: &Column) -> Self {
        let mut planner = Planner { writer: &writer, pinned, format, survey: Survey::default() };
        Self { step: planner.rows(rows), survey: planner.survey.into(), writer }
    }
}

impl AvroReader {
    pub(super) fn new(
        format: &Arc<PayloadFormat>,
        pinned: Option<Arc<Schema>>,
        is_always_framed: bool,
        rows: &Column,
    ) -> Self {
        let file = pinned.as_ref().filter(|_| !is_always_framed);
        Self {
            format: format.clone(),
            unframed: file.map(|schema| Plan::new(schema.clone(), Some(schema), format, rows)),
            single_object: file.map(|schema| single_object::header(schema)).unwrap_or_default(),
            pinned,
            writers: format.writers.clone().map(Writers::new),
        }
    }

    pub(super) async fn prepare<'a>(
        &mut self,
        sent: impl Iterator<Item = Sent<'a>>,
        subject: &str,
        rows: &Column,
    ) -> Result<()> {
        let Self { format, pinned, unframed, writers: Some(writers), .. } = self else { return Ok(()) };
        let ids = writers.unknown_ids(sent.filter_map(|sent| Some(framing(sent, unframed.as_ref())?.0)));
        let plan =
            |writer: &Registered| Ok(Plan::new(Schema::from_registry(writer)?.into(), pinned.as_ref(), format, rows));
        writers.learn(ids, subject, plan).await
    }

    #[inline]
    pub(super) fn read(&mut self, sent: Sent<'_>, rows: &mut Column) -> Attempt {
        if let Some(writers) = &mut self.writers
            && let Some((id, body)) = framing(sent, self.unframed.as_ref())
        {
            let plan = writers.plan(id)?;
            return Datum::read_whole(body, &plan.writer, &plan.step, rows);
        }
        let (record, has_marker) = (sent.bytes, || sent.bytes.starts_with(&single_object::MARKER));
        let Some(plan) = &self.unframed else {
            let fault = Fault::new(format_args!("expected a zero byte and a schema's id, found {}", excerpt(record)));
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

    pub(super) fn survey(&mut self, sent: Sent<'_>) -> Option<Arc<Survey>> {
        match (&mut self.writers, framing(sent, self.unframed.as_ref())) {
            (Some(writers), Some((id, _))) => Some(writers.plan(id).ok()?.survey.clone()),
            _ => Some(self.unframed.as_ref()?.survey.clone()),
        }
    }

    pub(super) fn survey_of_file(&self) -> Option<&Survey> {
        Some(&self.unframed.as_ref()?.survey)
    }
}

/// The record's id and body, unless it only looks framed and is a whole record of the schema file.
#[inline]
fn framing<'a>(sent: Sent<'a>, unframed: Option<&Plan>) -> Option<(SchemaId, &'a [u8])> {
    match sent.header {
        Some((id, _)) => Some((id, sent.bytes)),
        None => sent.frame().filter(|_| !unframed.is_some_and(|plan| Datum::is_whole(sent.bytes, &plan.writer))),
    }
}
