//! Sinks that a program writes.

pub use tranche_connectors::sink::custom::{Commit, OffsetRange, Sink, SinkSetup, SinkWriter};
