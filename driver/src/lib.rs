//! Plans, places and commits batches.
//!
//! - [`core`] decides, with no I/O.
//! - `shell` talks to the journal, Kafka, the sinks and the executors on the core's behalf.
//! - `admin` reads or changes a checkpoint without running its job.
//! - `stored` holds the frozen forms of what the journal keeps.

// `clippy.toml` keeps clocks and randomness out of the core, which turns these lints back on.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod admin;
pub mod core;
mod planner;
mod shell;
mod stored;
#[cfg(test)]
mod tests;

pub use self::admin::{
    CheckOptions, Checked, CommittedState, Move, Offsets, RequiredFiles, Seek, SeekOptions, SeekTarget, check,
    committed_state, offsets, seek, start_at,
};
pub use self::core::{Health, OutputStatus, PartitionStatus, ProgressRecord, StageStatus, Standing, Status};
pub use self::planner::{Planner, PreparedJob, PreparedOutput, TableSource};
// For `examples/planning.rs`.
pub use self::shell::{Driver, DriverOptions, Monitor, RunUntil};
#[doc(hidden)]
pub use self::shell::{OrderEncoder, SentDestinations, encode_journal_entry};
