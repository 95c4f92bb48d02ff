//! Formats, sinks and joined tables.

mod block;
pub mod dead_letter;
mod decode;
pub mod encode;
mod excerpt;
pub mod infer;
mod job;
pub mod limits;
pub mod postgres;
mod registry;
pub mod sample;
pub mod schema;
pub mod sink;
pub mod table;

pub use decode::{BadRecord, Decoded, Decoder, ResolveError, SourceFormat};
pub use job::{job_keys, parse_job};
pub use schema::parse_schema;
