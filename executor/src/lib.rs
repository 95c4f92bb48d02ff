//! An executor: it dials a driver, and runs the lanes that it is given.
//!
//! [`Pipeline`] is a job made ready to run. [`Executor`] runs one for each driver that it meets, on two runtimes: the
//! caller's carries only gRPC and heartbeats, so that no amount of computing makes the executor look dead.

mod damage;
mod executor;
mod lane;
mod monitor;
mod pipeline;
mod preview;
mod session;
mod shuffle;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod workshop;

pub use executor::{Executor, ExecutorOptions};
pub use monitor::{ExecutorStatus, Monitor};
pub use pipeline::{Extensions, Pipeline, SinkFactory};
pub use preview::Preview;
pub use state::verify_state_file;
pub use tables::verify_table_version;
