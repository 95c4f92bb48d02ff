//! An executor: it dials a driver, and runs the lanes that it is given.
//!
//! [`Executor`] uses two `tokio` runtimes. The caller's carries only gRPC and heartbeats, so that no amount of
//! computing makes the executor look dead.
//!
//! The modules are a stack, and each imports only from the rows below its own:
//!
//! | modules | job |
//! |---|---|
//! | `executor`, `rehearsal` | The entry points |
//! | `session` | The protocol with one driver |
//! | `lane` | The steps of one attempt |
//! | `job_context` | What stays warm for one job |
//! | `scanner`, `resources` | Fetching and decoding; what all jobs share |
//! | `output` | Sink transactions and dead letters: the exactly-once rules |
//! | `shuffle`, `state`, `table_cache` | Rows between stages, between batches and of joined tables |
//! | the rest | Leaves |
//!
//! Async entry points return a `BoxFuture`, because an `async fn` is compiled again in each crate that polls it.

mod executor;
mod job_context;
mod lane;
mod monitor;
mod output;
mod panics;
mod pool;
mod rehearsal;
mod release;
mod remedies;
mod resources;
mod scanner;
mod session;
mod shuffle;
mod source_chunk;
mod state;
mod stopwatch;
mod table_cache;
#[cfg(test)]
mod tests;

pub use executor::{Executor, ExecutorOptions};
pub use monitor::{ExecutorStatus, Monitor};
pub use rehearsal::{Outcome, Rehearsal, TaskInput};
pub use state::{StateSource, open_state_files, verify_state_file};
pub use table_cache::verify_table_version;
