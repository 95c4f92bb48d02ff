//! SQL to stages, and the stateful operators. Nothing here does I/O or knows Kafka.
//!
//! A [`Query`] is a chain of stages with a shuffle between each two. A [`SourceRunner`] runs stage 0 on chunks of
//! decoded records, and a [`ShardRunner`] runs a later stage on the [`Parcel`]s of the one before, with the
//! [`LaneState`] of its shards. The rule that all of it keeps: however input is cut into batches, lanes and chunks, the
//! result is what a batch engine computes from the same rows.

mod batch;
mod emitted;
mod error;
mod functions;
mod input;
mod plan;
mod query;
mod run;
mod shard;
mod sql;
mod state;
mod window;

pub use emitted::{Emitted, Parcel, Rejected};
pub use input::{Functions, QueryInput, Records, SourceTable, Tables};
pub use query::Query;
pub use run::{ShardRunner, SourceRunner};
pub use state::LaneState;
