//! The real binary against real servers, judged by what other clients see.
//!
//! A test of a fault also shows that the fault fired. None asserts speed, so a busy machine only makes them slower.

mod brokers;
mod changes;
mod chaos;
mod checkpoints;
mod commands;
mod connector_docs;
mod dead_letters;
mod debezium;
mod event_time;
mod examples;
mod failover;
mod fixtures;
mod iceberg;
mod joins;
mod kafka_security;
mod lab;
mod log_changes;
mod manual;
mod mistakes;
#[cfg(target_os = "linux")]
mod network_cuts;
mod on_files;
mod outputs;
mod page;
mod peer_security;
mod placement;
#[cfg(target_os = "linux")]
mod ports;
mod publishing;
mod python;
mod queries;
mod rates;
mod reading_ranges;
mod registry;
mod rust_api;
mod shutdown;
mod signing_in;
mod sinks;
mod sources;
mod staged_sinks;
mod state;
mod three_brokers;
mod unfinished;
mod warnings;
