//! Formats, sinks and joined tables.

mod block;
pub mod dead_letter;
mod decode;
pub mod encode;
pub mod infer;
pub mod limits;
mod registry;
pub mod schema;
pub mod sink;
pub mod table;

pub use decode::{BadRecord, Decoded, Decoder, SourceFormat};
pub use schema::parse_schema;
