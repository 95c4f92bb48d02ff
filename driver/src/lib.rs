//! Plans, places and commits batches. [`core`] decides, with no I/O; the rest of this crate talks to the journal,
//! Kafka, the sinks and the executors on its behalf.

// `clippy.toml` keeps clocks and randomness out of the core, which turns these lints back on.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod admission;
mod commands;
pub mod core;
mod driver;
mod election;
mod executors;
mod input;
mod journal;
mod monitor;
mod needs;
mod planner;
#[cfg(test)]
mod scenarios;
mod seek;
mod shell;
mod sites;
mod stored;
mod waits;

pub use self::commands::{CheckOptions, Checked, Offsets, check, offsets, start_at};
pub use self::core::{Health, PartitionStatus, ProgressRecord, StageStatus, Standing, Status};
pub use self::driver::{Driver, DriverOptions, RunUntil};
pub use self::monitor::Monitor;
pub use self::needs::Needs;
pub use self::planner::{Planner, PreparedJob, TableSource};
pub use self::seek::{Move, Seek, SeekOptions, SeekTarget, seek};
