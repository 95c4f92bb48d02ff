//! Where rows go. Transactional and staged sinks sit behind the same traits, and dead letters use them too.

mod columns;
mod console;
mod contract;
mod discard;
mod kafka;
pub mod postgres;
mod staged;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use tranche_common::job::{self, Job};
use tranche_common::{Error, OutputId, Result};

pub use contract::{LaneWriter, Origin, RejectedRow, Sink};

/// All that a sink is made from.
#[derive(Clone, Debug)]
pub struct SinkContext<'a> {
    pub job: &'a Job,
    pub config: &'a job::Sink,
    pub output: OutputId,
    /// Of the rows that will be written, steering columns included.
    pub schema: SchemaRef,
}

/// Makes a built-in sink, with no I/O. A sink that does not fit the job's mode or columns is a `BadJob`.
pub fn build(context: SinkContext<'_>) -> Result<Arc<dyn Sink>> {
    Ok(match context.config {
        job::Sink::Console { format } => Arc::new(console::Console::new(*format, &context.schema)?),
        job::Sink::Discard => Arc::new(discard::Discard),
        job::Sink::Kafka(config) => Arc::new(kafka::KafkaSink::new(&context, config)?),
        job::Sink::Postgres { url, table, key } => Arc::new(postgres::PostgresSink::new(&context, url, table, key)?),
        job::Sink::Files { path, format, partition_by } => {
            Arc::new(staged::StagedSink::files(&context, path, *format, partition_by)?)
        }
        job::Sink::Delta { path, partition_by } => Arc::new(staged::StagedSink::delta(&context, path, partition_by)?),
        job::Sink::Custom { name, .. } => {
            return Err(Error::bad_job(format!("this program has no sink named `{name}`"))
                .remedy("use a built-in sink, or run the program that registers this one"));
        }
    })
}
