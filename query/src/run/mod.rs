//! Runners: a stage, compiled once for a slot and run for batch after batch.

mod engine;
mod lookup;
mod output;
mod pipeline;
mod shard;
mod source;
mod stage;
mod unnest;

pub use shard::ShardRunner;
pub use source::SourceRunner;
