//! Makes a job file ready to run. Drivers and executors each build their own [`JobRuntime`] from the same text.
//!
//! Async entry points return a `BoxFuture`, because an `async fn` is compiled again in each crate that polls it.

mod extensions;
mod job_runtime;
mod python;
mod queries;
mod tables;

pub use extensions::Extensions;
pub use job_runtime::{JobRuntime, PreparedSource};
pub use python::{Definitions, Interpreter};
pub use tables::decode_table_snapshot;
pub use tranche_connectors::sink::SinkFactory;
pub use tranche_query::{ListedFunction, VERSION_MARK, list_functions};
