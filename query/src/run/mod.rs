//! Runners: a stage, compiled once for a slot and run for batch after batch.

mod engine;
mod lookup;
mod pipeline;
mod preaggregate;
mod runner;
mod sender;
mod unnest;

pub use runner::{ShardRunner, SourceRunner};
