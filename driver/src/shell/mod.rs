//! All of the driver's I/O. Nothing here decides anything about a batch.
//!
//! A `driver` passes the checks in `startup`, wins the `election`, and then runs the core in the `event_loop`.

mod driver;
pub(crate) mod election;
pub(crate) mod event_loop;
mod executors;
pub(crate) mod hosts;
pub(crate) mod journal;
pub(crate) mod kafka;
pub(crate) mod outages;
mod progress;
pub(crate) mod services;
pub(crate) mod shared_core;
pub(crate) mod startup;

pub use self::driver::{Driver, DriverOptions, RunUntil};
pub use self::executors::{OrderEncoder, SentDestinations};
pub use self::journal::encode_journal_entry;
pub use self::progress::Monitor;
