//! Kafka records to Arrow batches.
//!
//! A record that does not decode is reported and leaves no trace. Whether it is bad depends on its own bytes, the
//! columns that are read and the batch's time, and never on the records around it.

mod binary;
pub(crate) mod column;
mod debezium;
mod decoder;
mod envelope;
mod event_time;
pub(crate) mod fault;
mod field_match;
pub(crate) mod format;
mod format_spec;
pub(crate) mod metadata;
mod number;
mod part;
mod payload;
mod payload_format;
mod source;
mod subjects;
pub(crate) mod time;
mod warnings;
mod writer_schemas;

pub use decoder::{BadRecord, Decoded, Decoder};
pub use source::{ResolveError, SourceFormat};
