//! SQL to stages, and the stateful operators. Nothing here knows Kafka or the checkpoint, and only a large sort
//! does I/O.
//!
//! A [`Query`] is a graph of stages with a shuffle on each edge. A [`SourceRunner`] runs the stage that reads Kafka on
//! chunks of decoded records, and a [`ShardRunner`] runs any other on the [`Parcel`]s of its inputs, with the
//! [`LaneState`] of its shards. The rule that all of it keeps: however input is cut into batches, lanes and chunks, the
//! result is what a batch engine computes from the same rows.
//!
//! | module | job |
//! |---|---|
//! | `sql` | From text to DataFusion's logical plan, and what can be known of that plan's columns |
//! | `meaning` | The text by which stored state is matched to a query |
//! | `rules` | The queries that are refused |
//! | `operators` | Aggregates, DISTINCT, windows, sessions, joins and OVER, a folder each |
//! | `plan` | Cuts the logical plan into stages at its operators |
//! | `run`, `state` | Run a stage, and hold a lane's state between batches, in memory or in its log |
//! | `state_tables` | Committed state as tables, for `tranche state` |
//!
//! An `async fn` is compiled again in each crate that awaits it, with all the generic code that it reaches, which here
//! is DataFusion's whole SQL planner. So no public function is `async`: each returns a boxed future.

mod batch;
mod emitted;
mod error;
mod exprs;
mod functions;
mod input;
mod meaning;
mod operators;
mod plan;
mod query;
mod rows;
mod rules;
mod run;
mod shard;
mod sql;
mod state;
mod state_tables;
mod window;

pub use datafusion::logical_expr::ScalarUDF;
pub use emitted::{Block, BlockSummary, Emitted, OutputRows, Parcel, Rejected};
pub use functions::listing::{ListedFunction, list_functions};
pub use input::{
    Functions, OutputInput, QueryInput, Records, ShuffledRows, SourceTable, Tables, VERSION_MARK, ViewLines,
};
pub use query::Query;
pub use run::{ShardRun, ShardRunner, SourceRunner};
pub use state::{BlockInfo, BlockReader, LaneState, LogFile, StateLog, StateScan, Traffic};
pub use state_tables::StateTable;
