//! Runners: a stage, compiled once for a slot and run for batch after batch.

mod budget;
mod engine;
mod gathered;
mod lookup;
mod output;
mod pipeline;
mod shard;
mod source;
mod stage;
mod table_input;
mod unnest;

pub(crate) use self::engine::BatchEngine;
pub use shard::{ShardRun, ShardRunner};
pub use source::SourceRunner;
