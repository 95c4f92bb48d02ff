//! Avro records, bare or in a registry's framing. Each is read with its writer's schema into the pinned columns.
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
use super::writers::{Part, WriterSource, Writers};
use crate::registry::{Registered, unframe};

pub(super) enum AvroReader {
    /// Every record was written with the schema file's schema.
    Unframed(Plan),
    Framed {
        writers: Writers<Plan>,
        pinned: Option<Arc<Schema>>,
        is_bare: bool,
    },
}

pub(super) struct Plan {
    writer: Arc<Schema>,
    step: Step,
}

impl Plan {
    fn new(writer: Arc<Schema>, pinned: Option<&Arc<Schema>>, rows: &Column, is_bare: bool) -> Self {
        Self { step: Planner { writer: &writer, pinned }.rows(rows, is_bare), writer }
    }
}

impl AvroReader {
    pub(super) fn new(pinned: Option<Arc<Schema>>, source: Option<WriterSource>, is_bare: bool, rows: &Column) -> Self {
        match source {
            Some(source) => Self::Framed { writers: Writers::new(source), pinned, is_bare },
            None => {
                let schema = pinned.expect("Avro with no registry has a schema file");
                Self::Unframed(Plan::new(schema.clone(), Some(&schema), rows, is_bare))
            }
        }
    }

    pub(super) async fn prepare(&mut self, chunk: &Chunk, part: Part, rows: &Column) -> Result<()> {
        let Self::Framed { writers, pinned, is_bare } = self else { return Ok(()) };
        let plan =
            |writer: &Registered| Ok(Plan::new(Schema::from_registry(writer)?.into(), pinned.as_ref(), rows, *is_bare));
        writers.learn(chunk, part, plan).await
    }

    #[inline]
    pub(super) fn read(&mut self, record: &[u8], rows: &mut Column) -> Attempt {
        match self {
            Self::Unframed(plan) => {
                Datum::read_whole(record, &plan.writer, &plan.step, rows).map_err(|fault| match record {
                    [0, 0, _, _, _, ..] => {
                        fault.hint("it may start with a schema's id, which needs [registry] and the topic's subject")
                    }
                    [b'O', b'b', b'j', 1, ..] => fault.hint("it is a whole Avro file, not one record"),
                    _ => fault,
                })
            }
            Self::Framed { writers, .. } => {
                let Some((id, body)) = unframe(record) else {
                    let cause = format_args!("expected a zero byte and a schema's id, found {}", excerpt(record));
                    return Err(Fault::new(cause).hint("Avro that no registry framed needs schema_file"));
                };
                let plan = writers.plan(id)?;
                Datum::read_whole(body, &plan.writer, &plan.step, rows)
            }
        }
    }
}
