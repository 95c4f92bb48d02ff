//! All that speaks to Kafka's brokers.

mod chunk;
pub mod produce;

pub use chunk::{Chunk, Record, Span};
