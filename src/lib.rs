//! Tranche as a library: add functions and sinks of your own, then hand over to the `tranche` command line, so that
//! your binary is driver and executor.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use tranche::arrow::compute::kernels::numeric::neg;
//! use tranche::arrow::datatypes::DataType;
//! use tranche::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
//!
//! fn main() -> std::process::ExitCode {
//!     let negate = Arc::new(|arguments: &[ColumnarValue]| {
//!         Ok(ColumnarValue::Array(neg(&ColumnarValue::values_to_arrays(arguments)?[0])?))
//!     });
//!     let function = create_udf("negate", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, negate);
//!     tranche::Engine::new().scalar_function(function).main()
//! }
//! ```
//!
//! Only this crate is public API; the `tranche-*` crates behind it may change in any release.

mod api;
mod cli;
mod commands;
mod flags;
mod http;
mod launch;
mod planner;
mod process;
mod spark;

pub use api::engine::Engine;
pub use api::job::{Job, JobBuilder};
pub use api::sink::{Commit, OffsetRange, Sink, SinkSetup, SinkWriter};
/// The attribute for implementing [`Sink`] and [`SinkWriter`].
pub use async_trait::async_trait;
/// The allocator that `tranche` is measured with. Name it as your `#[global_allocator]` for the same speed.
pub use mimalloc::MiMalloc as Allocator;
pub use tranche_common::{Error, ErrorKind, Result};
pub use {arrow, datafusion};
