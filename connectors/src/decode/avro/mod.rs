//! Avro records, alone or in a registry's framing. Each is read with its writer's schema into the pinned columns.
//!
//! `arrow-avro` cannot take back a record that fails half way, and so cannot spare that record's neighbours.

mod columns;
mod plan;
mod schema;
mod wire;

use std::sync::Arc;

use plan::{Planner, Step};
pub(super) use schema::Schema;
use tranche_common::Result;
use tranche_kafka::Chunk;
use wire::Datum;

use super::column::Column;
use super::fault::{Attempt, Fault, excerpt};
use super::writers::{Part, WriterSource, Writers, payloads};
use crate::registry::{Registered, unframe};

pub(super) struct AvroReader {
    pinned: Option<Arc<Schema>>,
    /// The schema file's, unless every record is framed.
    unframed: Option<Plan>,
    writers: Option<Writers<Plan>>,
    is_bare: bool,
}

struct Plan {
    writer: Arc<Schema>,
    step: Step,
}

impl Plan {
    fn new(writer: Arc<Schema>, pinned: Option<&Arc<Schema>>, rows: &Column, is_bare: bool) -> Self {
        Self { step: Planner { writer: &writer, pinned }.rows(rows, is_bare), writer }
    }
}

impl AvroReader {
    pub(super) fn new(
        pinned: Option<Arc<Schema>>,
        is_always_framed: bool,
        source: Option<WriterSource>,
        is_bare: bool,
        rows: &Column,
    ) -> Self {
        let file = pinned.as_ref().filter(|_| !is_always_framed);
        let unframed = file.map(|schema| Plan::new(schema.clone(), Some(schema), rows, is_bare));
        Self { pinned, unframed, writers: source.map(Writers::new), is_bare }
    }

    pub(super) async fn prepare(&mut self, chunk: &Chunk, part: Part, rows: &Column) -> Result<()> {
        let Self { pinned, unframed, writers: Some(writers), is_bare } = self else { return Ok(()) };
        let ids =
            writers.unknown_ids(payloads(chunk, part).filter(|record| framing(record, unframed.as_ref()).is_some()));
        let plan =
            |writer: &Registered| Ok(Plan::new(Schema::from_registry(writer)?.into(), pinned.as_ref(), rows, *is_bare));
        writers.learn(ids, plan).await
    }

    #[inline]
    pub(super) fn read(&mut self, record: &[u8], rows: &mut Column) -> Attempt {
        if let Some(writers) = &mut self.writers
            && let Some((id, body)) = framing(record, self.unframed.as_ref())
        {
            let plan = writers.plan(id)?;
            return Datum::read_whole(body, &plan.writer, &plan.step, rows);
        }
        let Some(plan) = &self.unframed else {
            let cause = format_args!("expected a zero byte and a schema's id, found {}", excerpt(record));
            return Err(Fault::new(cause).hint("Avro that no registry framed needs schema_file"));
        };
        Datum::read_whole(record, &plan.writer, &plan.step, rows).map_err(|fault| match record {
            [0, 0, _, _, _, ..] if self.writers.is_none() => {
                fault.hint("it may start with a schema's id, which needs [registry]")
            }
            [b'O', b'b', b'j', 1, ..] => fault.hint("it is a whole Avro file, not one record"),
            _ => fault,
        })
    }
}

/// The record's id and body, unless it only looks framed and is a whole record of the schema file.
#[inline]
fn framing<'a>(record: &'a [u8], unframed: Option<&Plan>) -> Option<(u32, &'a [u8])> {
    unframe(record).filter(|_| !unframed.is_some_and(|plan| Datum::is_whole(record, &plan.writer)))
}
